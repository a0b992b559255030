"""Recording what a run did, as a tree of spans. Nothing is kept unless somebody listens."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any, TypeVar, cast, overload

from onetwo_py.core.content import NO_USAGE, Reply, Usage
from onetwo_py.core.executing import Executable, name_of
from onetwo_py.core.request import Request, Requests
from onetwo_py.core.serial import Serializable

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_MAX_SNAPSHOT_DEPTH = 20
_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})


@dataclass(slots=True, repr=False)
class Trace:
    """One span of a run, with the spans inside it. Times are seconds since the epoch.

    A span that made a request has its `request`, its `reply`, and why each retry was needed.
    """

    name: str
    inputs: dict[str, Any] = field(default_factory=dict)
    output: Any = None
    error: str | None = None
    start: float = 0.0
    end: float = 0.0
    children: list[Trace] = field(default_factory=list)
    request: Request | None = None
    reply: Reply | None = None
    retries: tuple[str, ...] = ()

    @property
    def duration(self) -> float:
        return max(self.end - self.start, 0.0)

    def walk(self) -> Iterator[Trace]:
        """This span and all inside it, each before its children."""
        stack = [self]
        while stack:
            yield (span := stack.pop())
            stack += reversed(span.children)

    @property
    def requests(self) -> Requests:
        """Every request made in this span, in the order of the tree."""
        return Requests(span.request for span in self.walk() if span.request)

    @property
    def usage(self) -> Usage:
        return sum((span.reply.usage for span in self.walk() if span.reply), NO_USAGE)

    def __str__(self) -> str:
        from onetwo_py.core.views.text import write_trace

        return write_trace(self)

    __repr__ = __str__


Watcher = Callable[[Trace], AbstractContextManager[object]]
"""Entered when a span starts, and left when it is complete."""

watchers: list[Watcher] = []
"""Those who see every span in the process, such as an exporter."""

current: ContextVar[Span | None] = ContextVar("span", default=None)


def listening() -> bool:
    """Whether a span opened now would be seen. Check it before gathering a span's inputs."""
    return current.get() is not None or bool(watchers)


class Span:
    """Records a block as a span: `with Span(name, inputs) as span: return span.gives(result)`.

    With `keep`, the spans inside it are kept as its children. `watcher` sees those spans.
    """

    __slots__ = ("_exits", "_keep", "_token", "_watchers", "trace")

    def __init__(
        self,
        name: str,
        inputs: Mapping[str, Any] | None = None,
        *,
        keep: bool = False,
        watcher: Watcher | None = None,
    ) -> None:
        self.trace = Trace(name, {key: snapshot(value) for key, value in (inputs or {}).items()})
        self._keep = keep
        self._watchers: tuple[Watcher, ...] = (watcher,) if watcher else ()
        self._exits: ExitStack | None = None

    def gives(self, output: T) -> T:
        """Records the output, and hands it on."""
        self.trace.output = snapshot(output)
        return output

    def adopt(self, child: Trace) -> None:
        """Adds a span that ran inside this one, here or in another process."""
        if self._keep:
            self.trace.children.append(child)

    def __enter__(self) -> Span:
        self.trace.start = time.time()
        inherited: tuple[Watcher, ...] = ()
        if parent := current.get():
            parent.adopt(self.trace)
            self._keep |= parent._keep
            inherited = parent._watchers
            self._watchers += inherited
        self._token = current.set(self)
        if watchers or inherited:
            self._exits = ExitStack()
            for watcher in (*watchers, *inherited):
                self._exits.enter_context(watcher(self.trace))
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.trace.end = time.time()
        if error is not None:
            self.trace.error = describe(error)
        current.reset(self._token)
        if self._exits:
            self._exits.close()


def describe(error: BaseException) -> str:
    """An error on one line: its type and its message."""
    import traceback

    line = traceback.format_exception_only(error)[0].strip()
    return type(error).__name__ + "".join(line.partition(": ")[1:])


def snapshot(value: Any, depth: int = _MAX_SNAPSHOT_DEPTH, seen: Any = None) -> Any:
    """A copy of data that later changes do not reach. Other objects are kept as they are."""
    kind = type(value)
    if kind in _IMMUTABLE or isinstance(value, Serializable):
        return value
    if kind in (list, tuple, dict):
        seen = {} if seen is None else seen
        if id(value) not in seen and depth:
            seen[id(value)] = "..."  # What a container shows where it holds itself.
            if kind is dict:
                seen[id(value)] = {k: snapshot(v, depth - 1, seen) for k, v in list(value.items())}
            else:
                seen[id(value)] = kind([snapshot(item, depth - 1, seen) for item in value])
        return seen.get(id(value), "...")
    is_record = dataclasses.is_dataclass(kind) or hasattr(kind, "model_fields")
    if is_record or isinstance(value, list | dict | set | bytearray):
        with suppress(Exception):  # It may hold a lock or a socket; then it is kept as it is.
            return copy.deepcopy(value)
    return value


@overload
def trace(fn: F, /) -> F: ...
@overload
def trace(*, name: str) -> Callable[[F], F]: ...
def trace(fn: Any = None, /, *, name: str | None = None) -> Any:
    """Makes each call of a function or method a span, when the run is traced.

    >>> @ot.trace
    ... async def solve(question): ...
    """
    if fn is None:
        return functools.partial(trace, name=name)
    title = name or name_of(fn)
    signature = inspect.signature(fn)

    def open_span(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Span:
        try:
            inputs = signature.bind(*args, **kwargs).arguments
        except TypeError:  # The call itself is about to say what is wrong with them.
            inputs = {}
        return Span(title, {k: v for k, v in inputs.items() if k not in ("self", "cls")})

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        if not listening():
            return await fn(*args, **kwargs)
        with open_span(args, kwargs) as span:
            return span.gives(await fn(*args, **kwargs))

    def call(*args: Any, **kwargs: Any) -> Any:
        if not listening():
            return deferred(fn(*args, **kwargs), args, kwargs)
        with open_span(args, kwargs) as span:
            result = fn(*args, **kwargs)
            if not isinstance(result, Executable):
                return span.gives(result)
        if (parent := current.get()) and not span.trace.children:
            parent.trace.children[:] = [c for c in parent.trace.children if c is not span.trace]
        return deferred(result, args, kwargs)

    def deferred(result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The span of a function that gives an executable is the run of that executable."""
        if not isinstance(result, Executable):
            return result

        async def execute(e: Executable[Any]) -> Any:
            if not listening():
                return await e
            with open_span(args, kwargs) as span:
                return span.gives(await e)

        return Executable(execute, result)

    return functools.wraps(fn)(call_async if inspect.iscoroutinefunction(fn) else call)


def traced(e: Awaitable[T], name: str = "run") -> Executable[tuple[T, Trace]]:
    """`e` with its trace, for async code. If it fails, the exception carries `.trace`."""

    async def traced(e: Awaitable[T]) -> tuple[T, Trace]:
        span = Span(name, keep=True)
        try:
            with span:
                result = span.gives(await e)
        except BaseException as error:
            with suppress(AttributeError):  # A frozen exception takes no attribute.
                cast(Any, error).trace = span.trace
            raise
        return result, span.trace

    return Executable(traced, e)
