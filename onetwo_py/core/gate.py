"""A queue for something scarce that tasks on any thread or loop share."""

from __future__ import annotations

import asyncio
import math
import threading
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from onetwo_py.core.loops import Loop, stalled

Admit = Callable[[int], float]
"""Given how many are inside: 0 to let the caller in, else the seconds until it may ask again."""

UNTIL_ONE_LEAVES = math.inf


class Gate:
    """Lets callers in one by one, in order of arrival on each loop. `lock` guards `admit`."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._inside: dict[Loop, int] = {}
        self._queues: WeakValueDictionary[Loop, asyncio.Lock] = WeakValueDictionary()
        self._sleepers: dict[asyncio.Event, Loop] = {}

    async def enter(self, admit: Admit) -> Loop:
        """Waits until `admit` agrees. Pass what this returns to `leave`."""
        loop = asyncio.get_running_loop()
        with self.lock:
            if loop not in self._queues and not self._try(admit, loop):
                return loop
            queue = self._queues.setdefault(loop, asyncio.Lock())
        async with queue:
            while True:
                woken = asyncio.Event()
                with self.lock:
                    if not (delay := self._try(admit, loop)):
                        return loop
                    self._sleepers[woken] = loop
                timer = loop.call_later(min(delay, 60), woken.set)
                try:
                    await woken.wait()
                finally:
                    timer.cancel()
                    with self.lock:
                        self._sleepers.pop(woken, None)

    def leave(self, loop: Loop) -> None:
        with self.lock:
            self._inside[loop] -= 1
            if not self._inside[loop]:
                del self._inside[loop]
            while self._sleepers:
                woken, home = self._sleepers.popitem()
                if home is asyncio._get_running_loop():
                    woken.set()
                else:
                    with suppress(RuntimeError):  # Its loop was closed under it.
                        home.call_soon_threadsafe(woken.set)

    def _try(self, admit: Admit, loop: Loop) -> float:
        # Those who are waiting for this very caller cannot leave, so it borrows their places.
        inside = sum(self._inside.values())
        for other in stalled.get():
            inside -= self._inside.get(other, 0)
        delay = admit(inside)
        if not delay:
            self._inside[loop] = self._inside.get(loop, 0) + 1
        return delay
