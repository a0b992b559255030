"""Recording what a run did, as a tree of spans. Nothing is kept unless somebody listens."""

from __future__ import annotations

import functools
import inspect
import os
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from onetwo_py.core.content import NO_USAGE, Reply, Usage
from onetwo_py.core.executing import Executable, name_of
from onetwo_py.core.request import Request, Requests
from onetwo_py.core.snapshots import snapshot

if TYPE_CHECKING:
    from onetwo_py.core.files import StrPath
    from onetwo_py.core.trace_diff import Diff

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(slots=True, repr=False)
class Trace:
    """One span of a run, with the spans inside it. Times are seconds since the epoch.

    A span that made a request has its `request`, its `reply`, and why each retry was needed.
    One that ran a tool has the `call_id` of the model's call.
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
    call_id: str | None = None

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

    def save(self, path: StrPath) -> None:
        """Writes a page that needs no other file (`.html`), or JSON for `Trace.load` (`.json`)."""
        from onetwo_py.core import files, trace_store
        from onetwo_py.core.views.html import trace_page

        name = os.fspath(path).lower()
        if name.endswith((".html", ".htm")):
            files.write_atomically(path, trace_page(self))
        elif name.endswith(".json"):
            trace_store.save(self, path)
        else:
            raise ValueError(f"Cannot tell what to write to {path}. End it with .html or .json.")

    @staticmethod
    def load(path: StrPath) -> Trace:
        """Reads a trace saved as JSON. An object that was not plain data comes back as its repr."""
        from onetwo_py.core import trace_store

        return trace_store.load(path)

    def diff(self, other: Trace) -> Diff:
        """The requests and replies that changed from this run to `other`.

        >>> print(ot.Trace.load("yesterday.json").diff(trace))
        """
        from onetwo_py.core.trace_diff import diff

        if not isinstance(other, Trace):
            raise TypeError(f"diff takes a Trace, not {other!r:.80}. For a file, use Trace.load.")
        return diff(self, other)

    def __str__(self) -> str:
        from onetwo_py.core.views.text import write_trace

        return write_trace(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from onetwo_py.core.views.html import show_trace

        return show_trace(self)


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
        call_id: str | None = None,
    ) -> None:
        recorded = {key: snapshot(value) for key, value in inputs.items()} if inputs else {}
        self.trace = Trace(name, recorded, call_id=call_id)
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
        if (reply := self.trace.reply) and reply.value is not None:  # The caller gets this list.
            self.trace.reply = replace(reply, value=snapshot(reply.value))
        current.reset(self._token)
        if self._exits:
            self._exits.close()


def describe(error: BaseException) -> str:
    """An error on one line: its type and its message."""
    import traceback

    line = traceback.format_exception_only(error)[0].strip()
    return type(error).__name__ + "".join(line.partition(": ")[1:])


def _withdraw(child: Trace) -> None:
    """Takes a span that has just ended out of the current one."""
    siblings = parent.trace.children if (parent := current.get()) else []
    for index in reversed(range(len(siblings))):
        if siblings[index] is child:
            del siblings[index]
            return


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
        if not span.trace.children:
            _withdraw(span.trace)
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
