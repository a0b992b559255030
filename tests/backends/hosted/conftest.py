"""A stand-in for each hosted API, and both HTTP transports."""

import functools
import sys

import pytest

from tests.standins import GeminiStandIn, OpenAIStandIn

APIS = {
    "responses": lambda: OpenAIStandIn("openai"),
    "chat": lambda: OpenAIStandIn("vllm"),
    "completions": lambda: OpenAIStandIn("vllm"),
    "gemini": GeminiStandIn,
}


def _serve(api):
    with APIS[api]() as server:
        if api != "gemini":
            server.backend = functools.partial(server.backend, api=api)
        server.api = api
        server.backend().register()
        yield server


@pytest.fixture(params=APIS)
def server(request):
    """Each API in turn, with its backend registered."""
    yield from _serve(request.param)


@pytest.fixture(params=["responses", "chat", "gemini"])
def chat_server(request):
    """Each API that has roles, tools and schemas."""
    yield from _serve(request.param)


@pytest.fixture(params=["chat", "gemini"])
def sdk_server(request):
    """One API for each SDK."""
    yield from _serve(request.param)


@pytest.fixture
def openai():
    yield from _serve("responses")


@pytest.fixture
def vllm():
    yield from _serve("chat")


@pytest.fixture
def gemini():
    yield from _serve("gemini")


@pytest.fixture(params=["aiohttp", "httpx"])
def transport(request, monkeypatch):
    """Each transport in turn: a base install has no aiohttp."""
    import google.genai  # noqa: F401  It looks for aiohttp once, as it is imported.

    if request.param == "httpx":
        monkeypatch.setitem(sys.modules, "aiohttp", None)
    return request.param
