"""How fast a backend sends: the limits that its user set, and the one that it learns from 429s."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Any

from onetwo_py.core.content import Usage
from onetwo_py.core.errors import RateLimitError
from onetwo_py.core.gate import UNTIL_ONE_LEAVES, Gate
from onetwo_py.core.loops import Loop
from onetwo_py.core.request import Request

_MAX_CONCURRENCY = 256
# Past this many in flight, new requests start a little apart, so that a first 429 costs few.
_BURST, _RAMP_SECONDS = 32, 0.004
_FIRST_PAUSE, _SHORTEST_PAUSE, _PAUSE_GROWTH, _MAX_FRUITLESS_PAUSES = 0.25, 0.01, 1.4, 15


@dataclass(frozen=True, slots=True)
class Permit:
    """Leave to send one request."""

    loop: Loop
    tokens: int
    round: int


class _Bucket:
    """Allows `rate` units a second, of which `size` may be saved up."""

    def __init__(self, rate: float, size: float) -> None:
        self.rate, self.size = rate, size
        self.level, self._time = size, time.monotonic()

    def wait(self, amount: float, now: float) -> float:
        self.level = min(self.size, self.level + (now - self._time) * self.rate)
        self._time = now
        return max(min(amount, self.size) - self.level, 0) / self.rate


class _Pace:
    """The server's limit, as far as its refusals show it.

    Time is cut into rounds. A refusal ends the round with a pause for all; what the server took
    in that round, over its length, is the rate for the next, which then speeds up until refused.
    """

    def __init__(self) -> None:
        self.round = 0
        self.taken = self.accepted = self.fruitless = 0
        self.began = time.monotonic()
        self.paused_at = self.resumes = self.longest_pause = 0.0
        self.rate = math.inf
        self.bucket: _Bucket | None = None

    def wait(self, now: float) -> float:
        if now < self.resumes:
            return self.resumes - now
        if self.paused_at:
            self._resume(now)
        elif now - self.began > 120:  # The distant past says little: keep about a minute of it.
            self.taken = int(self.taken * 60 / (now - self.began))
            self.began = now - 60
        if self.bucket is None:
            return 0
        doublings = (self.accepted / 45) ** 2 + (now - self.began) / 30
        if doublings > 10:
            self.bucket = None
            return 0
        self.bucket.rate = self.rate * 2**doublings
        return self.bucket.wait(1, now)

    def _resume(self, now: float) -> None:
        measured = 0.95 * self.taken / (self.resumes - self.began)
        self.rate = max(measured, 0.5 / self.longest_pause)
        self.bucket = _Bucket(self.rate, max(self.rate * (self.resumes - self.paused_at), 1.5))
        self.round += 1
        self.taken = self.accepted = 0
        self.began, self.paused_at = now, 0.0

    def refuse(self, now: float, asked: float | None, sent_in_round: int) -> None:
        if sent_in_round == self.round:
            self.taken -= 1
            if not self.paused_at:
                self.paused_at = now
                self.fruitless += 1
        base = _FIRST_PAUSE if asked is None else min(max(asked, _SHORTEST_PAUSE), _FIRST_PAUSE)
        pause = max(asked or 0, base * _PAUSE_GROWTH ** max(self.fruitless - 1, 0))
        self.longest_pause = max(self.longest_pause, pause)
        self.resumes = max(self.resumes, now + pause)


class Limiter:
    """One backend's limits, which hold across threads, loops and runs."""

    def __init__(
        self,
        max_concurrency: int | None = None,
        requests_per_minute: float | None = None,
        tokens_per_minute: float | None = None,
    ) -> None:
        self._settings = max_concurrency, requests_per_minute, tokens_per_minute
        if any(limit is not None and limit <= 0 for limit in self._settings):
            raise ValueError(
                f"A limit must be above zero, or None for none, but got {self._settings}."
            )
        self._concurrency = max_concurrency or _MAX_CONCURRENCY
        self._burst = max_concurrency or _BURST
        # Providers enforce a minute's limit over seconds too, so neither is spent in one go.
        self._requests = _Bucket(requests_per_minute / 60, 1) if requests_per_minute else None
        per_second = (tokens_per_minute or 0) / 60
        self._tokens = _Bucket(per_second, per_second) if per_second else None
        self._gate = Gate()
        self._pace = _Pace()
        self._last_start = self._refused_since = 0.0
        self._gave_up: RateLimitError | None = None

    async def acquire(self, request: Request) -> Permit:
        """Waits until `request` may be sent."""
        tokens = 0
        if self._tokens:
            tokens = request.estimate_input_tokens() + request.options.get("max_tokens", 0)
        gave_up_before = self._gave_up

        def admit(in_flight: int) -> float:
            if self._gave_up and self._gave_up is not gave_up_before:
                raise self._gave_up.with_traceback(None)
            if in_flight >= self._concurrency:
                return UNTIL_ONE_LEAVES
            now = time.monotonic()
            delay = self._pace.wait(now)
            if in_flight >= self._burst:
                delay = max(delay, self._last_start + _RAMP_SECONDS - now)
            draws = [(self._requests, 1), (self._tokens, tokens), (self._pace.bucket, 1)]
            for bucket, amount in draws:
                if bucket:
                    delay = max(delay, bucket.wait(amount, now))
            if delay > 0:
                return delay
            for bucket, amount in draws:
                if bucket:
                    bucket.level -= amount
            if not (in_flight or self._pace.bucket) and now - self._last_start > 5:
                self._pace.began, self._pace.taken = now, 0  # Idle time is no measure of the limit.
            self._last_start = now
            self._pace.taken += 1
            return 0

        return Permit(await self._gate.enter(admit), tokens, self._pace.round)

    def accepted(self, permit: Permit, usage: Usage) -> None:
        with self._gate.lock:
            self._pace.accepted += 1
            self._pace.fruitless = 0
            if self._tokens and usage.total_tokens:
                self._tokens.level += permit.tokens - usage.total_tokens

    def rejected(self, permit: Permit, error: RateLimitError, *, patience: float | None) -> None:
        """Slows everything down, or raises once nothing has got through for too long."""
        with self._gate.lock:
            now, pace = time.monotonic(), self._pace
            if not pace.fruitless:
                self._refused_since = now
            if self._tokens:
                self._tokens.level += permit.tokens
            pace.refuse(now, error.retry_after, permit.round)
            waited = pace.resumes - self._refused_since
            if pace.fruitless <= _MAX_FRUITLESS_PAUSES and waited <= (patience or math.inf):
                return
            self._pace = _Pace()
            self._gave_up = RateLimitError(
                f"The rate limit did not lift in {now - self._refused_since:.0f} seconds. "
                f"Check the account's limits, or try later. The server said: {error}",
                status=error.status,
                retry_after=error.retry_after,
            )
            self._gave_up.fatal = True
            raise self._gave_up from error

    def release(self, permit: Permit) -> None:
        self._gate.leave(permit.loop)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._settings
