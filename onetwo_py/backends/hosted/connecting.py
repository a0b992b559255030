"""Which transport to connect with, and a loop for the clients that cannot have one each."""

from __future__ import annotations

import asyncio
import importlib.util
import os
import threading
from collections.abc import Awaitable
from typing import Any, TypeVar

T = TypeVar("T")

_homes: dict[int, asyncio.AbstractEventLoop] = {}
_lock = threading.Lock()


def has_aiohttp() -> bool:
    """Whether the SDKs can use it. Another package may well have installed an old one."""
    if importlib.util.find_spec("aiohttp") is None:
        return False
    from aiohttp import __version__

    return tuple(map(int, __version__.split(".")[:2])) >= (3, 14)


async def release(response: Any, chunks: Any) -> None:
    """Closes an httpx response, and the generator that was reading it."""
    await response.aclose()
    if not chunks.ag_running:
        await chunks.aclose()


def here(work: Awaitable[T]) -> Awaitable[T]:
    return work


async def at_home(work: Awaitable[T]) -> T:
    """Awaits `work` on one lasting loop, since a user's connection pool is tied to one."""

    async def run() -> T:
        return await work

    with _lock:
        if (home := _homes.get(os.getpid())) is None:
            home = _homes[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=home.run_forever, name="onetwo-client", daemon=True).start()
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run(), home))
