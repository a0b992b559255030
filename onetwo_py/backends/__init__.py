"""Backends: the request path that they share, and the providers. Each loads on first use."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onetwo_py.backends.base import Backend
    from onetwo_py.backends.fake import EchoBackend, FakeBackend
    from onetwo_py.backends.gemini import GeminiBackend
    from onetwo_py.backends.local import LocalBackend
    from onetwo_py.backends.openai import OpenAIBackend

__all__ = [
    "Backend",
    "EchoBackend",
    "FakeBackend",
    "GeminiBackend",
    "LocalBackend",
    "OpenAIBackend",
]

_MODULES = {"Backend": "base", "EchoBackend": "fake"}
_PROVIDERS = {
    "openai": "OpenAIBackend",
    "gemini": "GeminiBackend",
    "local": "LocalBackend",
    "echo": "EchoBackend",
}


def _load(name: str) -> Any:
    module = _MODULES.get(name, name.removesuffix("Backend").lower())
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _load(name)


def backend(name: str, /, **settings: Any) -> Backend:
    """A backend from "openai:MODEL", "gemini:MODEL", "local:MODEL", "local" or "echo".

    Packages add providers under the entry point group `onetwo_py.backends`.

    >>> ot.backend("openai:gpt-6.2-sol", cache="run.db").register()
    """
    from onetwo_py.core.errors import NotConfiguredError, suggest

    provider, _, model = name.strip().partition(":")
    provider = provider.lower()
    if provider in _PROVIDERS:
        make = _load(_PROVIDERS[provider])
    else:
        from importlib.metadata import entry_points

        plugins = entry_points(group="onetwo_py.backends")
        if provider not in plugins.names:
            known = [*_PROVIDERS, *plugins.names]
            raise NotConfiguredError(
                f"{name!r} names no provider: write PROVIDER:MODEL. {suggest(provider, known)}"
            )
        make = plugins[provider].load()
    if not model and provider in ("openai", "gemini"):
        raise NotConfiguredError(f"Name a model, as in '{provider}:MODEL'. There is no default.")
    made: Backend = make(model, **settings) if model else make(**settings)
    return made
