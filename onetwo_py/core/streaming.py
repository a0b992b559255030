"""The one stream of events that a run gives off while it works."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from onetwo_py.core import loops, sampling, tracing
from onetwo_py.core.content import ToolCall, ToolResult
from onetwo_py.core.executing import cancel_and_wait, check_awaitable, spawn

T = TypeVar("T")
Item = TypeVar("Item")


def _current_span() -> tracing.Trace | None:
    return span.trace if (span := tracing.current.get()) else None


@dataclass(frozen=True, slots=True)
class TextEvent:
    """A piece of an answer. `span` tells apart the calls that run at once."""

    kind: ClassVar[str] = "text"
    text: str
    span: tracing.Trace | None = field(default_factory=_current_span, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class ThinkingEvent:
    """A piece of a model's reasoning."""

    kind: ClassVar[str] = "thinking"
    text: str
    span: tracing.Trace | None = field(default_factory=_current_span, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class ToolCallEvent:
    """A whole call that the model asked for."""

    kind: ClassVar[str] = "tool_call"
    call: ToolCall


@dataclass(frozen=True, slots=True)
class ToolResultEvent:
    """What a tool gave."""

    kind: ClassVar[str] = "tool_result"
    result: ToolResult


@dataclass(frozen=True, slots=True)
class SpanEvent:
    """A span has started, or has `ended`."""

    kind: ClassVar[str] = "span"
    span: tracing.Trace
    ended: bool


Event = TextEvent | ThinkingEvent | ToolCallEvent | ToolResultEvent | SpanEvent
Sink = Callable[[Event], None]

sink: ContextVar[Sink | None] = ContextVar("sink", default=None)


def emit(event: Event) -> None:
    """Sends `event` to whoever is streaming this run."""
    if (listener := sink.get()) is not None:
        listener(event)


class Redirect:
    """A block whose events go to another sink, or with `None` to nobody."""

    __slots__ = ("_sink", "_token")

    def __init__(self, to: Sink | None) -> None:
        self._sink = to

    def __enter__(self) -> None:
        self._token = sink.set(self._sink)

    def __exit__(self, *exception: object) -> None:
        sink.reset(self._token)


class Iteration(Generic[Item]):
    """Work whose items arrive over time, for `for` and `async for`. Leaving the loop stops it."""

    def __init__(self, batches: Callable[[], AsyncGenerator[list[Item], None]]) -> None:
        self._batches = batches
        self._sync: Iterator[Item] | None = None
        self._async: AsyncGenerator[Item, None] | None = None

    def __iter__(self) -> Iterator[Item]:
        # After `next`, a loop goes on from there. Otherwise the loop alone holds the work.
        return self._sync or loops.iterate_sync(self._batches())

    def __next__(self) -> Item:
        self._sync = iter(self)
        return next(self._sync)

    def __aiter__(self) -> AsyncIterator[Item]:
        return self._async or _flatten(self._batches())

    async def __anext__(self) -> Item:
        self._async = self._async or _flatten(self._batches())
        return await anext(self._async)

    def close(self) -> None:
        """Stops work that was started with `next`."""
        self._sync = None

    async def aclose(self) -> None:
        """Stops work that was started with `anext`."""
        if self._async:
            await self._async.aclose()


async def _flatten(batches: AsyncGenerator[list[Item], None]) -> AsyncGenerator[Item, None]:
    async with aclosing(batches):
        async for batch in batches:
            for item in batch:
                yield item


class Stream(Iteration[Item], Generic[Item, T]):
    """What `stream` and `events` give. It runs once; `.result` is there afterwards."""

    def __init__(self, e: Awaitable[T], *, text_only: bool) -> None:
        self._run = _Run(e, text_only)
        super().__init__(self._run.batches)

    @property
    def result(self) -> T:
        task = self._run.task
        if task is None or not task.done() or task.cancelled():
            raise RuntimeError("The stream has not finished. Loop to its end, then read .result.")
        return task.result()


class _Run(Generic[T]):
    def __init__(self, e: Awaitable[T], text_only: bool) -> None:
        self._e, self._text_only = e, text_only
        self._items: list[Any] = []
        self._arrived = asyncio.Event()
        self._gave_text = False
        self.task: asyncio.Task[T] | None = None

    async def batches(self) -> AsyncGenerator[list[Any], None]:
        if self.task:
            raise RuntimeError("A stream runs once. Read its .result, or start another.")
        self._loop = asyncio.get_running_loop()
        source = sampling.arguments_of(self._e)
        self.task = spawn(self._work(), sampling.branch.get().child(sampling.OPEN_FORK, 0, source))
        self.task.add_done_callback(lambda _: self._arrived.set())
        try:
            while self._items or not self.task.done():
                await self._arrived.wait()
                self._arrived.clear()
                if batch := self._items[:]:
                    del self._items[: len(batch)]
                    yield batch
            self.task.result()
        finally:
            await cancel_and_wait([self.task])

    async def _work(self) -> T:
        sink.set(self._put)
        if self._text_only:
            result = await self._e
        else:
            with tracing.Span("events", watcher=self._watch) as span:
                result = span.gives(await self._e)
        if not self._gave_text and result and isinstance(result, str):
            self._put(TextEvent(result))
        return result

    def _put(self, event: Event) -> None:
        if type(event) is TextEvent:
            self._gave_text = True
            self._items.append(event.text if self._text_only else event)
        elif self._text_only:
            return
        else:
            self._items.append(event)
        if asyncio._get_running_loop() is self._loop:
            self._arrived.set()
        else:
            self._loop.call_soon_threadsafe(self._arrived.set)

    @contextmanager
    def _watch(self, span: tracing.Trace) -> Iterator[None]:
        self._put(SpanEvent(span, ended=False))
        yield
        self._put(SpanEvent(span, ended=True))


def stream(e: Awaitable[T]) -> Stream[str, T]:
    """Runs `e`, and gives the text of its replies piece by piece.

    >>> for piece in ot.stream(llm.instruct("Tell a story.")):
    ...     print(piece, end="")
    """
    check_awaitable(e, "ot.stream")
    return Stream(e, text_only=True)


def events(e: Awaitable[T]) -> Stream[Event, T]:
    """Runs `e`, and gives its text, thinking, tool calls, tool results and spans as they come."""
    check_awaitable(e, "ot.events")
    return Stream(e, text_only=False)
