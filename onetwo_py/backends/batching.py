"""Joining concurrent `embed` requests into batches, in which a bad input still fails alone."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

from onetwo_py.core.content import Reply, Usage
from onetwo_py.core.errors import BackendError, RateLimitError
from onetwo_py.core.request import Request

if TYPE_CHECKING:
    from onetwo_py.backends.base import Backend

Send = Callable[[Request], Awaitable[Reply]]


@dataclass(frozen=True, slots=True)
class _Entry:
    request: Request
    tokens: int
    reply: asyncio.Future[Reply]


@dataclass(slots=True)
class _Batch:
    entries: list[_Entry] = field(default_factory=list)
    tokens: int = 0
    waiting: int = 0
    task: asyncio.Task[None] | None = None


class Batcher:
    """Gathers the requests that one loop makes at about the same moment."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._filling: dict[asyncio.AbstractEventLoop, _Batch] = {}

    async def embed(self, request: Request, send: Send) -> Reply:
        """The reply to a request for one vector."""
        loop = asyncio.get_running_loop()
        entry = _Entry(request, request.estimate_input_tokens(), loop.create_future())
        batch = self._filling.get(loop)
        if (
            batch is None
            or len(batch.entries) >= self._backend.embed_batch_size
            or batch.tokens + entry.tokens > self._backend.embed_batch_tokens
        ):
            batch = self._filling[loop] = _Batch()
        batch.entries.append(entry)
        batch.tokens += entry.tokens
        batch.waiting += 1
        # Only now, since an eager task would find the batch empty and end.
        batch.task = batch.task or loop.create_task(self._fill_and_send(batch, send))
        try:
            return await entry.reply
        finally:
            batch.waiting -= 1
            if not batch.waiting:
                self._seal(batch)
                batch.task.cancel()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._backend,)

    def _seal(self, batch: _Batch) -> None:
        if self._filling.get(loop := asyncio.get_running_loop()) is batch:
            del self._filling[loop]

    async def _fill_and_send(self, batch: _Batch, send: Send) -> None:
        size = 0
        while size < len(batch.entries):  # For as long as more keep coming.
            size = len(batch.entries)
            await asyncio.sleep(0)
        self._seal(batch)
        await self._send(batch.entries, send)

    async def _send(self, entries: list[_Entry], send: Send) -> None:
        entries = [entry for entry in entries if not entry.reply.done()]
        if not entries:
            return
        try:
            request = entries[0].request
            if len(entries) > 1:
                inputs = [entry.request.input[0] for entry in entries]
                request = self._backend.build(replace(request, input=inputs, body=None))
            shares = _share(await send(request), entries)
        except BaseException as error:
            if len(entries) > 1 and _may_be_one_input(error):
                half = len(entries) // 2
                await self._send(entries[:half], send)
                await self._send(entries[half:], send)
                return
            for entry in entries:
                if isinstance(error, asyncio.CancelledError):
                    entry.reply.cancel()
                elif not entry.reply.done():
                    entry.reply.set_exception(error)
        else:
            for entry, reply in zip(entries, shares, strict=True):
                if not entry.reply.done():
                    entry.reply.set_result(reply)


def _may_be_one_input(error: BaseException) -> bool:
    if not isinstance(error, BackendError):
        return isinstance(error, Exception) and not getattr(error, "fatal", False)
    outage = error.retryable and error.status != 500  # Some servers answer 500 to a long input.
    return not (error.fatal or outage or isinstance(error, RateLimitError) or error.status == 404)


def _share(reply: Reply, entries: list[_Entry]) -> list[Reply]:
    """A reply for each input, with its share of the tokens."""
    if len(reply.value) != len(entries):
        raise BackendError(f"Asked for {len(entries)} embeddings, but got {len(reply.value)}.")
    sizes = list(accumulate((entry.tokens for entry in entries), initial=0))
    marks = [reply.usage.input_tokens * size // sizes[-1] for size in sizes]
    return [
        Reply(value=vector, usage=Usage(end - start, 0, 1))
        for vector, (start, end) in zip(reply.value, pairwise(marks), strict=True)
    ]
