"""One function over many items: in order, a bounded number at a time, each failing alone."""

from __future__ import annotations

import asyncio
import functools
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, TypeVar

from onetwo_py.core import sampling
from onetwo_py.core.errors import MapError, OneTwoError
from onetwo_py.core.executing import Executable, cancel_and_wait, resolve, spawn
from onetwo_py.core.progress import Progress
from onetwo_py.core.streaming import Iteration
from onetwo_py.core.tracing import describe

Item = TypeVar("Item")
OnError = Literal["raise", "keep"]

_CONCURRENCY = 64
_LOOKAHEAD = 32
"""How many times the concurrency `imap` may run ahead of a slow item."""


@dataclass(frozen=True, slots=True)
class Failure:
    """Stands in the place of an item that failed."""

    index: int
    item: Any
    error: BaseException


class Engine(Protocol):
    """Somewhere else to run the items, such as a cluster."""

    @property
    def concurrency(self) -> int:
        """How many items keep it busy."""

    def start(self, fn: Callable[[Any], Any]) -> AbstractAsyncContextManager[Callable[[Any], Any]]:
        """For the length of a job, a stand-in for `fn`. It is called in each item's own branch."""


@dataclass(frozen=True, slots=True)
class _Job:
    fn: Callable[[Any], Any]
    items: Iterable[Any]
    concurrency: int | None
    on_error: OnError
    progress: bool | None
    engine: Engine | None

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"The function comes first, then the items, but got {self.fn!r:.80}.")
        if self.on_error not in ("raise", "keep"):
            raise ValueError(f"on_error is 'raise' or 'keep', not {self.on_error!r}.")
        if self.concurrency is not None and self.concurrency < 1:
            raise ValueError(f"concurrency must be at least 1, not {self.concurrency}.")


class _Window:
    """The items that have started and have not been handed over yet."""

    def __init__(self, job: _Job, call: Callable[[Any], Any], bar: Progress, *, lazy: bool) -> None:
        self._call, self._bar = call, bar
        self._pending = enumerate(job.items)
        self._limit = job.concurrency or (job.engine.concurrency if job.engine else _CONCURRENCY)
        self._size = self._limit * _LOOKAHEAD if lazy else float("inf")
        self._fork = sampling.Fork(job.items if isinstance(job.items, list | tuple) else ())
        self._branch = sampling.branch.get()
        self._tasks: deque[asyncio.Task[Any]] = deque()
        self._running = 0
        self._changed = asyncio.Event()
        self.open = True
        """Whether more items may start."""
        self.error: BaseException | None = None
        """What ends the whole job."""

    async def next_batch(self) -> list[Any]:
        """The next results in order, or none at the end."""
        while True:
            self._fill()
            batch = []
            while self._tasks and self._tasks[0].done():
                batch.append(self._tasks.popleft().result())
            if batch or not self._tasks:
                return batch
            self._changed.clear()
            await self._changed.wait()

    def _fill(self) -> None:
        while self.open and self._running < self._limit and len(self._tasks) < self._size:
            try:
                index, item = next(self._pending)
            except Exception as error:  # The items end or break; those started still finish.
                self.open = False
                self.error = self.error if isinstance(error, StopIteration) else error
            else:
                self._running += 1
                branch = self._branch.child(self._fork, index, item)
                self._tasks.append(spawn(self._run(index, item), branch))

    async def _run(self, index: int, item: Any) -> Any:
        try:
            if self.error and getattr(self.error, "fatal", False):
                return Failure(index, item, self.error)
            with self._bar:
                return await resolve(self._call(item))
        except asyncio.CancelledError as stop:  # As in a preview: the others go on.
            self.error = self.error or stop
            return Failure(index, item, stop)
        except Exception as error:
            # Items in flight are left to finish: they are paid for, and new requests fail alike.
            if isinstance(error, OneTwoError) and error.fatal:
                self.open, self.error = False, self.error or error
            return Failure(index, item, error)
        finally:
            self._running -= 1
            self._changed.set()

    async def close(self) -> None:
        await cancel_and_wait(self._tasks)


async def _batches(job: _Job, *, lazy: bool) -> AsyncGenerator[list[Any], None]:
    """Yields results while there is no reason to raise, and puts the rest on what it raises."""
    kept: list[Any] = []
    async with job.engine.start(job.fn) if job.engine else nullcontext(job.fn) as call:
        bar = Progress(job.items, job.progress)
        window = _Window(job, call, bar, lazy=lazy)
        try:
            while batch := await window.next_batch():
                good = 0
                if lazy and not kept:
                    stops = (i for i, r in enumerate(batch) if _stops(r, job, window))
                    good = next(stops, len(batch))
                    window.open &= good == len(batch)
                kept += batch[good:]
                if good:
                    yield batch[:good]
        finally:
            bar.close()
            await window.close()
    if isinstance(window.error, OneTwoError):
        window.error.results = kept
    if window.error:
        raise window.error
    failures = [result for result in kept if isinstance(result, Failure)]
    if failures and job.on_error == "raise":
        first = failures[0]
        raise MapError(
            f"{len(failures):,} of {bar.done:,} items failed; the first was item {first.index}, "
            f"with {describe(first.error)}\nThe others are in this error's .results. "
            "With on_error='keep', a Failure stands in for each and nothing is raised.",
            kept,
        ) from first.error
    yield kept


def _stops(result: object, job: _Job, window: _Window) -> bool:
    return isinstance(result, Failure) and (job.on_error == "raise" or window.error is not None)


def map(
    fn: Callable[[Item], Awaitable[Any] | Any],
    items: Iterable[Item],
    *,
    concurrency: int | None = None,
    on_error: OnError = "raise",
    progress: bool | None = None,
    engine: Engine | None = None,
) -> Executable[list[Any]]:
    """`fn` on every item, as a list in order. `fn` is sync, async, or gives an executable.

    If items fail, the rest finish and then `MapError` carries `.results`; with `on_error="keep"`
    a `Failure` stands in for each. A bad key, a spent quota or a spent budget stops the job.

    >>> ot.run(ot.map(llm.instruct, questions, concurrency=16))
    """
    job = _Job(fn, items, concurrency, on_error, progress, engine)
    job = replace(job, items=list(items))

    async def map() -> list[Any]:
        async with aclosing(_batches(job, lazy=False)) as batches:
            return await anext(batches)

    return Executable(map)


def imap(
    fn: Callable[[Item], Awaitable[Any] | Any],
    items: Iterable[Item],
    *,
    concurrency: int | None = None,
    on_error: OnError = "raise",
    progress: bool | None = None,
    engine: Engine | None = None,
) -> Iteration[Any]:
    """Like `map`, but for `for` or `async for`, in flat memory.

    On reaching a failed item it starts no more, and lets those that have started finish.
    `MapError.results` then runs from the failed item on.
    """
    job = _Job(fn, items, concurrency, on_error, progress, engine)
    return Iteration(functools.partial(_batches, job, lazy=True))
