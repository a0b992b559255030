"""Threads for sync tools: as many as are needed, and none that delays the exit.

An executor would queue a tool behind those that are waiting for it, and join a stuck one at exit.
"""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any

from onetwo_py.core.metering import Meter
from onetwo_py.core.request import Request

_Outcome = tuple[Any, BaseException | None]

_MAX_IDLE = 16
_idle: list[SimpleQueue[_Job]] = []
"""The inboxes of the threads that wait for work."""


class _Job(Meter):
    """One call. A thread cannot be stopped, but once nobody waits for it, its requests can."""

    def __init__(self, fn: Callable[[], Any]) -> None:
        super().__init__()
        self._fn, self._context = fn, copy_context()
        self.outcome: asyncio.Future[_Outcome] = asyncio.Future()

    async def reserve(self, request: Request) -> None:
        if self.outcome.cancelled():
            raise asyncio.CancelledError("The tool that makes this request was given up on.")

    def run(self) -> None:
        outcome: _Outcome
        try:
            self._context.run(self.__enter__)
            outcome = self._context.run(self._fn), None
        except BaseException as error:
            outcome = None, error
        with suppress(RuntimeError):  # The loop has closed since.
            self.outcome.get_loop().call_soon_threadsafe(self._deliver, outcome)

    def _deliver(self, outcome: _Outcome) -> None:
        if not self.outcome.cancelled():
            self.outcome.set_result(outcome)


def _serve(inbox: SimpleQueue[_Job]) -> None:
    while True:
        inbox.get().run()
        if len(_idle) >= _MAX_IDLE:
            return
        _idle.append(inbox)


async def in_thread(fn: Callable[[], Any]) -> Any:
    """Runs `fn` at once on another thread, with this task's configuration and trace."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="onetwo-tool", daemon=True).start()
    inbox.put(job := _Job(fn))
    value, error = await job.outcome
    if error is not None:
        raise error
    return value


if hasattr(os, "register_at_fork"):  # A child has the inboxes, and none of their threads.
    os.register_at_fork(after_in_child=_idle.clear)
