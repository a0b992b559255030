"""What every request goes through, to a backend or a plain function: preview, cache, budget."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from onetwo_py.core import tracing
from onetwo_py.core.content import Reply, ToolCall, Usage
from onetwo_py.core.errors import TruncatedError
from onetwo_py.core.metering import meters
from onetwo_py.core.request import TEXT_BUILTINS, Request, Requests

if TYPE_CHECKING:
    from onetwo_py.core.caching import Cache

Send = Callable[[], Awaitable[Reply]]

_ONE_REQUEST = Usage(requests=1)


def as_reply(answer: Any, builtin: str) -> Reply:
    """The reply that a function's or a script's answer stands for. An exception is raised."""
    if isinstance(answer, Reply):
        return answer
    if isinstance(answer, BaseException) or (
        isinstance(answer, type) and issubclass(answer, BaseException)
    ):
        raise answer
    if builtin not in TEXT_BUILTINS and builtin != "instruct":
        return Reply(value=answer, usage=_ONE_REQUEST)
    if isinstance(answer, str):
        return Reply(answer, usage=_ONE_REQUEST)
    calls = answer if isinstance(answer, list | tuple) else [answer]
    if calls and all(isinstance(call, ToolCall) for call in calls):
        return Reply(tool_calls=calls)
    raise TypeError(
        f"An implementation of `{builtin}` must give a str or a Reply, but gave {answer!r:.80}."
    )


class Preview:
    """Collects requests in place of sending them."""

    def __init__(self, replies: Iterable[Any]) -> None:
        self.requests = Requests()
        self.stopped = False
        self._replies = deque(replies)

    def answer(self, request: Request) -> Reply:
        self.requests.append(request)
        if self._replies:
            return as_reply(self._replies.popleft(), request.builtin)
        # A cancellation ends this branch alone, and `except Exception` does not catch it.
        self.stopped = True
        raise asyncio.CancelledError("The preview has no reply for this request.")


previewing: ContextVar[Preview | None] = ContextVar("preview", default=None)
"""Set inside `ot.preview`, where code should leave no lasting change."""

_open: ContextVar[_Bill | None] = ContextVar("bill", default=None)


def watched() -> bool:
    """Whether anything would notice a request. If not, a plain function is simply called."""
    return bool(meters.get() or previewing.get() or tracing.listening())


class _Bill:
    """One request's entry in the trace and on the meters."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.meters = meters.get()
        self._span = span.trace if (span := tracing.current.get()) else None
        self._releases: list[Callable[[], None]] = []
        if self._span:
            self._span.request = request

    async def reserve(self) -> None:
        for meter in self.meters:
            if release := await meter.reserve(self._request):
                self._releases.append(release)

    def settle(self, reply: Reply | None) -> None:
        if reply:
            for meter in self.meters:
                meter.record(reply)
            if self._span:
                self._span.reply = reply
        while self._releases:
            self._releases.pop()()

    def withdraw(self) -> None:
        """The function made a request of its own, so it was a layer and no request itself."""
        if self._span:
            self._span.request = None
        self._span, self.meters = None, ()
        self.settle(None)


def _counted(reply: Reply) -> Reply:
    if reply.usage.requests == 1:
        return reply
    return reply.with_usage(Usage(reply.usage.input_tokens, reply.usage.output_tokens, 1))


async def dispatch(request: Request, send: Send, cache: Cache | None = None) -> Reply:
    """Answers `request` from the preview, else the cache, else `send`, and accounts for it."""
    if preview := previewing.get():
        return preview.answer(request)
    if outer := _open.get():
        outer.withdraw()
    bill = _Bill(request)
    reply: Reply | None = None

    async def pay() -> Reply:
        nonlocal reply
        if bill.meters:
            await bill.reserve()
        try:
            reply = _counted(await send())
        except BaseException as error:
            partial = error.reply if isinstance(error, TruncatedError) else None
            reply = _counted(partial or Reply(finish_reason="error"))
            raise
        return reply

    token = _open.set(bill)
    try:
        reply = await (cache.through(request, pay) if cache is not None else pay())
        return reply
    finally:
        _open.reset(token)
        bill.settle(reply)
