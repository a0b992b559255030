"""Calls in both directions between the driver and one worker, carried in batches."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Coroutine
from contextvars import Context
from typing import Any, TypeVar

from onetwo_py.core.executing import resolve
from onetwo_py.distributed.packing import Packer

T = TypeVar("T")
Packet = tuple[str, int, bytes]
"""A method's name, or one of the three words below; the number of the call; and its payload."""

_RETURNED, _RAISED, _CANCELLED = "return", "raise", "cancel!"
_LINGER_SECONDS = 0.001  # A Ray call costs about as much, so it pays to let a batch fill.


class LinkLost(Exception):
    """The other end is gone."""


def detach(work: Coroutine[Any, Any, T], context: Context | None = None) -> asyncio.Task[T]:
    """Starts a task that is no branch of the user's program, and so shifts none of its samples."""
    return asyncio.get_running_loop().create_task(work, context=context or Context())


class Link:
    """One end, on one loop. The other end's call of "x" runs `handler.on_x`."""

    def __init__(self, handler: object, packer: Packer) -> None:
        self.packer = packer
        self.closed = False
        self._handler = handler
        self._numbers = itertools.count(1)
        self._outbox: list[Packet] = []
        self._stirred = asyncio.Event()
        self._waiting: dict[int, asyncio.Future[tuple[str, Any] | None]] = {}
        self._serving: dict[int, asyncio.Task[None]] = {}

    async def call(self, method: str, *args: object) -> Any:
        """What the other end gives or raises. Cancelling this cancels it there."""
        if self.closed:
            raise LinkLost
        number = next(self._numbers)
        self._post(method, number, args)
        self._waiting[number] = answered = asyncio.get_running_loop().create_future()
        try:
            outcome = await answered
        except asyncio.CancelledError:
            self._post(_CANCELLED, number, None)
            raise
        finally:
            self._waiting.pop(number, None)
        if outcome is None:
            raise LinkLost
        word, value = outcome
        if word == _RAISED:
            raise value
        return value

    def tell(self, method: str, *args: object) -> None:
        """Calls a sync method, in its turn among the others, and waits for nothing."""
        self._post(method, 0, args)

    async def take(self) -> list[Packet]:
        """The packets to carry over, once there are some. There are none after `close`."""
        await self._stirred.wait()
        await asyncio.sleep(_LINGER_SECONDS)
        if not self.closed:
            self._stirred.clear()
        packets, self._outbox = self._outbox, []
        return packets

    def give(self, packets: list[Packet]) -> None:
        """Acts on what the other end's `take` gave."""
        for word, number, data in () if self.closed else packets:
            try:
                value = self.packer.unpack(data)
            except Exception as error:
                if word not in (_RETURNED, _RAISED):
                    self._post(_RAISED, number, error)
                    continue
                word, value = _RAISED, error
            if word in (_RETURNED, _RAISED):
                if (answered := self._waiting.get(number)) and not answered.done():
                    answered.set_result((word, value))
            elif word == _CANCELLED:
                if task := self._serving.pop(number, None):
                    task.cancel()
            elif number:
                self._serving[number] = detach(self._serve(word, number, value))
            else:
                getattr(self._handler, f"on_{word}")(*value)

    def close(self) -> None:
        self.closed, self._outbox = True, []
        self._stirred.set()
        for answered in self._waiting.values():
            if not answered.done():
                answered.set_result(None)
        while self._serving:
            self._serving.popitem()[1].cancel()

    async def _serve(self, method: str, number: int, args: tuple[Any, ...]) -> None:
        try:
            result = await resolve(getattr(self._handler, f"on_{method}")(*args))
            self._post(_RETURNED, number, result)
        except BaseException as error:
            if number in self._serving:  # Otherwise it was cancelled, and nobody is waiting.
                self._post_error(number, error)
        finally:
            self._serving.pop(number, None)

    def _post_error(self, number: int, error: BaseException) -> None:
        try:
            self._post(_RAISED, number, error)
        except TypeError as refusal:
            self._post(_RAISED, number, RuntimeError(f"{error!r:.500}. {refusal}"))

    def _post(self, word: str, number: int, value: object) -> None:
        if not self.closed:
            self._outbox.append((word, number, self.packer.pack(value)))
            self._stirred.set()
