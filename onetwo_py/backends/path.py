"""The one request path: preview, cache, budget, batch, limiter, retry, provider."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from onetwo_py.backends.batching import Batcher
from onetwo_py.backends.limiter import Limiter
from onetwo_py.builtins import replies
from onetwo_py.core import sampling, streaming, tracing
from onetwo_py.core.content import Reply
from onetwo_py.core.dispatch import as_reply, dispatch
from onetwo_py.core.errors import BackendError, RateLimitError
from onetwo_py.core.request import TEXT_BUILTINS, Request

if TYPE_CHECKING:
    from onetwo_py.backends.base import Backend
    from onetwo_py.core.caching import Cache

Attempt = Callable[[Request], Awaitable[Reply]]

MAX_RETRY_AFTER = 120
"""A server that asks for a longer wait, in seconds, is taken to have said no."""


class RequestPath:
    """All that stands between a built request and a backend's provider."""

    def __init__(
        self,
        backend: Backend,
        *,
        cache: Cache | None,
        limiter: Limiter,
        max_retries: int,
        timeout: float | None,
    ) -> None:
        if max_retries < 0 or (timeout is not None and timeout <= 0):
            raise ValueError(f"Cannot work with max_retries={max_retries} and timeout={timeout}.")
        self.cache, self.limiter = cache, limiter
        self.max_retries, self.timeout = max_retries, timeout
        self._backend = backend
        self._batcher = Batcher(backend)

    def serve(
        self, request: Request, *, cache: Cache | None = None, attempt: Attempt | None = None
    ) -> Awaitable[Reply]:
        """Answers `request`. `cache` and `attempt` stand in for the backend's own."""

        def send(request: Request = request) -> Awaitable[Reply]:
            return self._persist(request, attempt or self.attempt)

        first = (lambda: self._batcher.embed(request, send)) if request.builtin == "embed" else send
        return dispatch(request, first, self.cache if cache is None else cache)

    async def _persist(self, request: Request, attempt: Attempt) -> Reply:
        branch = sampling.branch.get()
        try:
            return await self._limited(request, attempt)
        except BackendError as error:
            if not _worth_retrying(error) or not self.max_retries:
                raise
            failure = error
        finally:
            sampling.branch.set(branch)  # An SDK's own tasks are no part of the program.
        return await self._retry(request, attempt, failure)

    async def _retry(self, request: Request, attempt: Attempt, first: BackendError) -> Reply:
        """Takes over after the first failure, so that a request that works pays nothing for it."""
        import tenacity

        def wait(state: Any) -> float:
            error = state.outcome.exception()
            _note_retry(error)
            backoff = min(0.25 * 2.0**state.attempt_number, 30) * random.Random().uniform(0.5, 1)
            return backoff if error.retry_after is None else float(error.retry_after)

        async for trial in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(_worth_retrying),
            stop=tenacity.stop_after_attempt(self.max_retries + 1),
            wait=wait,
            reraise=True,
        ):
            with trial:
                if trial.retry_state.attempt_number == 1:
                    raise first
                reply = await self._limited(request, attempt)
        return reply

    async def _limited(self, request: Request, attempt: Attempt) -> Reply:
        """One try, with as much waiting for the rate limit as that takes."""
        permit = None
        while True:
            permit = await self.limiter.acquire(request, permit)
            try:
                reply = await attempt(request)
                self.limiter.accepted(permit, reply.usage)
                return reply
            except RateLimitError as error:
                if (error.retry_after or 0) > MAX_RETRY_AFTER:
                    raise
                self.limiter.rejected(permit, error, patience=self.timeout)
                _note_retry(error)
                asked = error.retry_after
            finally:
                self.limiter.release(permit)
            await asyncio.sleep(asked or 0)

    async def attempt(self, request: Request) -> Reply:
        """Asks the provider once, within the timeout, and finishes its reply."""
        try:
            if request.stream:
                answer = await self._stream(request)
            elif self.timeout is None:
                answer = await self._backend.send(request)
            else:
                async with asyncio.timeout(self.timeout):
                    answer = await self._backend.send(request)
        except TimeoutError as error:
            raise self._timed_out() from error
        reply = as_reply(answer, request.builtin)
        if request.builtin not in TEXT_BUILTINS:
            return reply
        reply = replies.separate_thinking(reply)
        if stops := request.options.get("stop"):
            reply = replies.cut_at_stop(reply, stops)
        return replies.check_complete(reply, request.options)

    async def _stream(self, request: Request) -> Any:
        """Passes the pieces on. The timeout is for silence, and what was shown is not repeated."""
        sink = streaming.sink.get() or (lambda event: None)
        clock = asyncio.get_running_loop().time
        texts: list[str] = []
        delivered = False
        pieces: Any = self._backend.stream(request)
        try:
            async with asyncio.timeout(self.timeout) as deadline, aclosing(pieces):
                answer, extend_at = None, 0.0
                async for piece in pieces:
                    if isinstance(piece, Reply):
                        answer = piece
                    elif piece:
                        delivered = True
                        if isinstance(piece, str):
                            texts.append(piece)
                            piece = streaming.TextEvent(piece)
                        sink(piece)
                    if self.timeout and (now := clock()) > extend_at:
                        extend_at = now + self.timeout / 10
                        deadline.reschedule(extend_at + self.timeout)
        except (BackendError, TimeoutError) as error:
            if not delivered or (
                not isinstance(error, TimeoutError | RateLimitError) and not error.retryable
            ):
                raise
            raise BackendError(
                f"The stream broke after {sum(map(len, texts)):,} characters, and was not repeated "
                f"since they had been shown. Run it again. Cause: {tracing.describe(error)}"
            ) from error
        return answer or "".join(texts)

    def _timed_out(self) -> BackendError:
        return BackendError(
            f"{self._backend!r} gave no answer within timeout={self.timeout} seconds. "
            "Raise the timeout, or lower max_concurrency if the server queues requests.",
            retryable=True,
        )


def _worth_retrying(error: BaseException) -> bool:
    return (
        isinstance(error, BackendError)
        and error.retryable
        and not (error.fatal or isinstance(error, RateLimitError))
        and (error.retry_after or 0) <= MAX_RETRY_AFTER
    )


def _note_retry(error: BaseException) -> None:
    if span := tracing.current.get():
        span.trace.retries += (tracing.describe(error),)
