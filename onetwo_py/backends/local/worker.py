"""The threads on which models load and run, so that no event loop waits for one."""

from __future__ import annotations

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_EXIT_SECONDS = 5

_workers: dict[Hashable, Worker[Any]] = {}
_exiting = threading.Event()
_thread = threading.local()


class Abandoned(BaseException):
    """Nobody waits for this work any longer."""


def checkpoint(*_: object) -> None:
    """Ends the current work if it is no longer wanted. Models call it before each layer."""
    if _exiting.is_set() or all(future.done() for future in _thread.serving):
        raise Abandoned


@contextmanager
def serving(futures: list[Future[Any]]) -> Iterator[None]:
    """Work for `futures`, which fail if it does. It ends early once they are all cancelled."""
    outer, _thread.serving = getattr(_thread, "serving", None), futures
    try:
        yield
    except Abandoned:
        for future in futures:
            future.cancel()
    except BaseException as error:
        for future in futures:
            with suppress(InvalidStateError):
                future.set_exception(error)
    finally:
        _thread.serving = outer


def fulfil(future: Future[T], result: T) -> None:
    with suppress(InvalidStateError):  # Futures stay pending, so they can be cancelled to the last.
        future.set_result(result)


class Worker(Generic[T]):
    """Loads one thing on first use, and works on it for any thread or loop, a job at a time."""

    def __init__(self, load: Callable[[], T]) -> None:
        self.loaded: T | None = None
        self._load = load
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._starting, self._loading = threading.Lock(), threading.Lock()
        self._thread = threading.Thread(target=self._work, name="onetwo-local", daemon=True)

    @staticmethod
    def of(load: Callable[..., R], *arguments: Hashable) -> Worker[R]:
        """This process's one worker for `load(*arguments)`."""
        key = load, arguments
        return _workers.get(key) or _workers.setdefault(key, Worker(lambda: load(*arguments)))

    def get(self) -> T:
        """The thing, loaded on the calling thread if need be. A failed load is tried again."""
        if self.loaded is None:
            with self._loading:
                self.loaded = self.loaded or self._load()
        return self.loaded

    async def run(self, work: Callable[[T], R]) -> R:
        """The result of `work`, given the thing."""
        result: R = await self.start(lambda thing, future: fulfil(future, work(thing)))
        return result

    async def start(self, begin: Callable[[T, Future[Any]], None]) -> Any:
        """Like `run`, for work that fulfils its future in some `later` job."""
        future: Future[Any] = Future()

        def job() -> None:
            with serving([future]):
                checkpoint()
                begin(self.get(), future)

        self.later(job)
        try:
            return await asyncio.wrap_future(future)
        finally:
            future.cancel()

    def later(self, job: Callable[[], None]) -> None:
        """Queues a job that raises nothing."""
        with self._starting:
            if self._thread.ident is None:
                self._thread.start()
        self._jobs.put(job)

    def _work(self) -> None:
        while (job := self._jobs.get()) and not _exiting.is_set():
            job()
            del job

    def stop(self) -> None:
        self._jobs.put(None)
        if self._thread.is_alive():
            self._thread.join(_EXIT_SECONDS)


@atexit.register
def _stop_all() -> None:
    # A thread that is still inside torch when the interpreter ends aborts the process.
    _exiting.set()
    for worker in list(_workers.values()):
        worker.stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.clear)  # Their threads are left in the parent.
