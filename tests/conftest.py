"""Every test starts with nothing registered, no key and no chosen model."""

import os

import pytest

from onetwo_py.core import registry

os.environ.setdefault("OMP_NUM_THREADS", "1")
for name in list(os.environ):
    if name.startswith(("OPENAI_", "GOOGLE_", "GEMINI_", "ONETWO_MODEL")):
        del os.environ[name]

pytest_plugins = ["pytester"]


@pytest.fixture(autouse=True)
def _own_configuration():
    with registry.isolated():
        yield
