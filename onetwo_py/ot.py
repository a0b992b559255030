"""The everyday names in one place: `from onetwo_py import ot`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from onetwo_py.backends import backend
from onetwo_py.builtins.slots import builtin
from onetwo_py.core.content import (
    Chunk,
    ChunkList,
    Message,
    Reply,
    Thinking,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
)
from onetwo_py.core.executing import (
    Executable,
    make_executable,
    parallel,
    repeat,
    with_backend,
    with_registry,
)
from onetwo_py.core.metering import Budget, Meter
from onetwo_py.core.registry import RegistryContext, copy_registry
from onetwo_py.core.request import Request
from onetwo_py.core.running import preview, run
from onetwo_py.core.streaming import events, stream
from onetwo_py.core.tracing import Trace, trace, traced

if TYPE_CHECKING:
    from onetwo_py.core.caching import Cache
    from onetwo_py.core.mapping import Failure, imap, map
    from onetwo_py.evaluation import compare, evaluate
else:
    _ON_FIRST_USE = {
        "Cache": "core.caching",
        **dict.fromkeys(["Failure", "imap", "map"], "core.mapping"),
        **dict.fromkeys(["compare", "evaluate"], "evaluation"),
    }

    def __getattr__(name: str) -> Any:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"onetwo_py.{_ON_FIRST_USE[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Budget", "Cache", "Chunk", "ChunkList", "Executable", "Failure", "Message", "Meter",
    "RegistryContext", "Reply", "Request", "Thinking", "ToolCall", "ToolResult", "ToolSpec",
    "Trace", "Usage", "backend", "builtin", "compare", "copy_registry", "evaluate", "events",
    "imap", "make_executable", "map", "parallel", "preview", "repeat", "run", "stream", "trace",
    "traced", "with_backend", "with_registry",
]  # fmt: skip
