"""One tool call: checking what the model asked for, running it, and writing what it gave."""

from __future__ import annotations

import asyncio
import inspect
import json
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping, Set
from contextlib import nullcontext
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from typing import Any

from onetwo_py.agents.threads import in_thread
from onetwo_py.agents.tools import Tool, ToolRegistry
from onetwo_py.core import streaming, tracing
from onetwo_py.core.content import Chunk, ChunkList, Message, Reply, ToolCall
from onetwo_py.core.errors import CacheMissError, OneTwoError
from onetwo_py.core.executing import resolve
from onetwo_py.core.registry import RegistryContext


class ToolError(OneTwoError):
    """A call named no tool, had bad arguments, was refused or ran out of time."""


@dataclass(frozen=True, slots=True)
class ReadyCall:
    """A tool with validated `arguments`. Call it, with nothing, to call the function."""

    tool: Tool[..., Any]
    arguments: Mapping[str, Any]
    id: str = field(repr=False, compare=False)
    _bound: tuple[tuple[Any, ...], dict[str, Any]] = field(repr=False, compare=False)

    @property
    def name(self) -> str:
        return self.tool.name

    def __call__(self) -> Any:
        args, kwargs = self._bound
        return self.tool.fn(*args, **kwargs)

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v!r}' for k, v in self.arguments.items())})"


def prepare(call: ToolCall, tools: ToolRegistry) -> ReadyCall:
    """The call with real values for arguments, or a `ToolError` that the model can act on."""
    from onetwo_py.builtins.schemas import Invalid

    if call.name not in tools:
        known = ", ".join(tool.name for tool in tools) or "none"
        raise ToolError(f"There is no tool named {call.name!r}. The tools are: {known}.")
    tool = tools[call.name]
    try:
        args, kwargs = tool.signature.bind(call.arguments)
    except Invalid as error:
        raise ToolError(f"The arguments of {call.name} are not valid:\n{error}") from error
    positional = inspect.signature(tool.fn).bind_partial(*args).arguments if args else {}
    return ReadyCall(tool, {**positional, **kwargs}, call.id, (args, kwargs))


async def execute(call: ReadyCall) -> Any:
    """Runs the call as a span, within its timeout. What it generates is not streamed."""
    span = tracing.Span(call.name, call.arguments, call_id=call.id) if tracing.listening() else None
    with span or nullcontext(), RegistryContext(), streaming.Redirect(None):
        try:
            async with asyncio.timeout(call.tool.timeout) as deadline:
                if inspect.iscoroutinefunction(call.tool.fn):
                    value = await resolve(call())
                else:
                    value = await resolve(await in_thread(lambda: _drained(call())))
                if isinstance(value, AsyncGenerator):
                    value = [item async for item in value]
        except TimeoutError as error:
            if not deadline.expired():
                raise
            raise ToolError(
                f"{call.name} gave no result within {call.tool.timeout:g} seconds. "
                "It may still have taken effect."
            ) from error
        return span.gives(value) if span else value


def _drained(value: Any) -> Any:
    return list(value) if isinstance(value, Generator) else value


def must_stop(error: BaseException) -> bool:
    """Whether `error` is about the run as a whole, so that the model could not mend it."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(must_stop, error.exceptions))
    return isinstance(error, CacheMissError) or (isinstance(error, OneTwoError) and error.fatal)


def write(value: Any) -> tuple[str, list[Chunk]]:
    """A tool's value as the model reads it: the text, and any media, which results cannot hold."""
    if isinstance(value, str) and not isinstance(value, Enum):
        return value, []
    if isinstance(value, Chunk | ChunkList):
        return str(value), [chunk for chunk in ChunkList(value) if not chunk.is_text]
    if isinstance(value, list | tuple) and any(isinstance(item, Chunk) for item in value):
        texts, media = zip(*map(write, value), strict=True)
        return "\n".join(texts), [chunk for chunks in media for chunk in chunks]
    if isinstance(value, Reply | Message):
        return value.text, []
    if hasattr(value, "to_csv"):
        return _plain(value), []
    try:
        return json.dumps(value, ensure_ascii=False, default=_plain), []
    except (TypeError, ValueError, RecursionError):  # It has keys that JSON lacks, or holds itself.
        return repr(value), []


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if isinstance(value, Enum):
        return value.value
    if is_dataclass(value):  # A field that is kept out of a repr is often a secret.
        return {f.name: getattr(value, f.name) for f in fields(value) if f.repr}
    if hasattr(value, "to_csv"):  # A table's `str` leaves rows out, as an array's does.
        return value.to_csv()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):  # In one order, so that a rerun finds its request in the cache.
        return sorted(value, key=repr)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
