"""Event loops for sync callers, and resources that belong to one loop.

Loops are pooled and never run unattended, so connections outlive a run and tasks do not.
"""

from __future__ import annotations

import asyncio
import atexit
import functools
import os
import threading
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from typing import Any, Generic, TypeVar, cast

from onetwo_py.core import sampling
from onetwo_py.core.interrupts import Interrupts

T = TypeVar("T")
Loop = asyncio.AbstractEventLoop

_GRACE_SECONDS = 0.8
_MAX_IDLE = 32

stalled: ContextVar[frozenset[Loop]] = ContextVar("stalled", default=frozenset())
"""The loops that cannot move until the current run returns. Waiting for one is a deadlock."""

_idle: list[Loop] = []
_inherited: list[Loop] = []
_had_tasks: set[Loop] = set()
"""Looking for leftover tasks is slow, so it is done only where there may be some."""


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.iterating: set[Loop] = set()


_thread = _ThisThread()


def run_sync(work: Callable[[], Awaitable[T]]) -> T:
    """Waits for `work()`, from any thread, whether or not a loop is running there."""
    loop = _borrow()
    try:
        return _drive(loop, work)
    finally:
        _give_back(loop)


def iterate_sync(batches: AsyncGenerator[list[T], None]) -> Iterator[T]:
    """The items of `batches`, for a plain `for`. The work pauses while the caller has one."""
    loop = _borrow()
    try:
        while (batch := _drive(loop, lambda: anext(batches, None))) is not None:
            iterating = _thread.iterating
            iterating.add(loop)
            try:
                yield from batch
            finally:
                iterating.discard(loop)
    finally:
        if not cast(Any, batches).ag_running:
            _drive(loop, batches.aclose)
        _give_back(loop)


def _drive(loop: Loop, work: Callable[[], Awaitable[T]]) -> T:
    outer = asyncio._get_running_loop()
    context = copy_context()
    if outer or _thread.iterating:
        waiting = stalled.get().union(_thread.iterating, [outer] if outer else [])
        context.run(stalled.set, waiting)

    async def then_stop() -> T:
        try:
            return await work()
        finally:
            loop.stop()

    with Interrupts(loop) as interrupts:
        task = asyncio.Task(then_stop(), loop=loop, context=context)
        try:
            while not task.done():
                _spin(loop)
                interrupts.check()
        except BaseException:
            _cancel_all(loop)
            if task.done() and not task.cancelled():
                task.exception()  # The interrupt is raised below, so asyncio need not log it.
            raise
        result = task.result()
        del task  # Freeing it runs a callback, in which an unguarded Ctrl-C would be dropped.
    return result


def _spin(loop: Loop) -> None:
    """Runs `loop` until it is stopped: here if this thread is free, else on another."""
    if asyncio._get_running_loop() is None:
        return loop.run_forever()
    raised: list[BaseException] = []
    finished = threading.Event()

    def spin() -> None:
        try:
            loop.run_forever()
        except BaseException as error:
            raised.append(error)
        finally:
            finished.set()

    try:
        threading.Thread(target=spin, name="onetwo-run", daemon=True).start()
        while not finished.wait(0.1):  # A bounded wait lets Ctrl-C through on every platform.
            pass
    except BaseException:
        loop.call_soon_threadsafe(_interrupt, loop)
        finished.wait(_GRACE_SECONDS)
        raise
    if raised:
        raise raised[0]


def _interrupt(loop: Loop) -> None:
    for task in asyncio.all_tasks(loop):
        task.cancel()


def _cancel_all(loop: Loop) -> None:
    """Cancels the tasks that are left, and gives them a moment to tidy up."""
    if loop.is_running() or not (tasks := asyncio.all_tasks(loop)):
        return
    _interrupt(loop)
    waiter = asyncio.Task(asyncio.wait(tasks, timeout=_GRACE_SECONDS), loop=loop)
    waiter.add_done_callback(lambda _: loop.stop())
    while not waiter.done():
        _spin(loop)


def _start_task(loop: Loop, coro: Any, *, context: Context | None = None, **kwargs: Any) -> Any:
    """Makes each task that users start, as `asyncio.gather` does, a branch of its own."""
    _had_tasks.add(loop)
    if context is None:
        parent = sampling.branch.get()
        child = parent.child(sampling.OPEN_FORK, parent.tasks, sampling.arguments_of(coro))
        sampling.branch.set(parent._replace(tasks=parent.tasks + 1))
        context = copy_context()
        context.run(sampling.branch.set, child)
    return asyncio.Task(coro, loop=loop, context=context, **kwargs)


def _borrow() -> Loop:
    with suppress(IndexError):
        return _idle.pop()
    _look_after_pool()
    loop = asyncio.new_event_loop()
    loop.set_task_factory(_start_task)
    return loop


def _give_back(loop: Loop) -> None:
    if loop.is_running():  # Interrupted inside blocking code, which has the loop's thread.
        return
    if loop in _had_tasks:
        _cancel_all(loop)
        _had_tasks.discard(loop)
        if asyncio.all_tasks(loop):  # They ignore cancellation, and must not resume in a later run.
            return _close(loop)
    if len(_idle) < _MAX_IDLE:
        _idle.append(loop)
    else:
        _close(loop)


def _close(loop: Loop) -> None:
    async def shut_down() -> None:
        await loop.shutdown_asyncgens()
        if closing := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(closing, timeout=_GRACE_SECONDS)

    _drive(loop, shut_down)
    loop.close()
    _had_tasks.discard(loop)


@functools.cache
def _look_after_pool() -> None:
    @atexit.register
    def close_all() -> None:
        while _idle:
            _close(_idle.pop())

    def disown() -> None:
        # A forked child shares these loops' sockets: it must neither use nor close them.
        _inherited.extend(_idle)
        _idle.clear()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=disown)


class LoopLocal(Generic[T]):
    """One value for each event loop, such as an HTTP client, closed when the loop shuts down.

    `close` must not refer to the owner of this object, or the owner would never be collected.
    """

    def __init__(self, close: Callable[[T], Awaitable[object]]) -> None:
        self._close = close
        self._held: dict[Loop, tuple[T, AsyncGenerator[None, None]]] = {}
        weakref.finalize(self, self._held.clear).atexit = False

    async def get(self, make: Callable[[], T]) -> T:
        """The running loop's value, made on first use."""
        loop = asyncio.get_running_loop()
        if loop not in self._held:
            value = make()
            holder = self._hold(self._held, loop, functools.partial(self._close, value))
            self._held[loop] = value, holder
            await anext(holder)
        return self._held[loop][0]

    @staticmethod
    async def _hold(
        held: dict[Loop, Any], loop: Loop, close: Callable[[], Awaitable[object]]
    ) -> AsyncGenerator[None, None]:
        # A loop closes its open generators when it shuts down, and offers no other hook.
        try:
            yield
        finally:
            held.pop(loop, None)
            await close()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._close,)
