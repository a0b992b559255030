"""Keeping Ctrl-C out of asyncio's own bookkeeping, where it would lose a task or a wake-up."""

from __future__ import annotations

# The functions of `signal` wrap these, and look each handler up in an enum: half the cost of a run.
import _signal as signal  # type: ignore[import-not-found]
import asyncio
import threading
from types import FrameType
from typing import Any

_DELICATE = ("asyncio.", "_weakrefset", "onetwo_py.core.loops", __name__)


class Interrupts:
    """In its block, Ctrl-C raises at once in users' code, and elsewhere stops `loop` first.

    A handler that somebody else has set is left alone. A second Ctrl-C always raises.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._previous: Any = None
        self._pending = self._inside = False

    def __enter__(self) -> Interrupts:
        if threading.current_thread() is threading.main_thread():
            handler = signal.getsignal(signal.SIGINT)
            if handler is signal.default_int_handler or isinstance(handler, Interrupts):
                self._previous = handler
                signal.signal(signal.SIGINT, self)
        self._inside = True
        return self

    def __call__(self, number: int, frame: FrameType | None) -> None:
        module = frame.f_globals.get("__name__", "") if frame else ""
        if self._inside and (self._pending or not module.startswith(_DELICATE)):
            self._pending = False
            raise KeyboardInterrupt
        self._pending = True
        self._loop.call_soon_threadsafe(self._loop.stop)

    def check(self) -> None:
        """Raises an interrupt that was put off."""
        if self._pending:
            self._pending = False
            raise KeyboardInterrupt

    def __exit__(self, *exception: object) -> None:
        self._inside = False
        if (previous := self._previous) and signal.getsignal(signal.SIGINT) is self:
            signal.signal(signal.SIGINT, previous)
        self.check()
