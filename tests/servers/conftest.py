import pytest

from . import install, running


@pytest.fixture(scope="session")
def chat_url():
    install.install()
    with running.llama_chat() as url:
        yield url


@pytest.fixture(scope="session")
def embeddings_url():
    install.install()
    with running.llama_embeddings() as url:
        yield url


@pytest.fixture(scope="session")
def gemini_url(chat_url):
    with running.gemini_proxy(chat_url) as url:
        yield url
