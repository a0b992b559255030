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
# Past this many in flight, requests start a little apart, so that a first 429 costs few.
# Replies raise the number.
_BURST, _RAMP_SECONDS = 32, 0.004
# Pauses with no reply between them grow, and add up to over a minute before a limit is final.
_FIRST_PAUSE, _SHORTEST_PAUSE, _PAUSE_GROWTH, _MAX_FRUITLESS_PAUSES = 0.25, 0.01, 1.4, 15
_RUN, _LONG_WAIT = 6, 2.0
_LOWER, _RAISE, _RAISE_PER_SECOND, _NO_LIMIT = 0.03, 0.001, 0.05, 20_000
_IDLE_SECONDS, _MEMORY_SECONDS = 5, 60


@dataclass(frozen=True, slots=True)
class Permit:
    """Leave to send one request."""

    loop: Loop
    tokens: int
    round: int
    gave_up: RateLimitError | None
    """The last time that the limiter had given up, before this request began to wait."""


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

    A first refusal, a run of them, or a long wait pauses everybody, and what the server has taken
    so far sets the rate. From there each refusal lowers the rate a little and each reply raises
    it, ever faster, so that it settles where a few in a hundred are refused.
    """

    def __init__(self) -> None:
        self.bucket: _Bucket | None = None
        self.round = 0
        """How many pauses have begun. A refusal from before the last one is old news."""
        self.fruitless = 0
        """How many pauses have begun since the last reply."""
        self.resumes = 0.0
        self._paused = False
        self._since = self._last_sent = self._last_refusal = time.monotonic()
        self._taken = self._refusals = self._replies = 0
        self._longest_wait = 0.0

    def wait(self, now: float) -> float:
        if now < self.resumes:
            return self.resumes - now
        if self._paused:
            self._paused = False
            measured = self._taken / max(self.resumes - self._since, 1)
            self.bucket = _Bucket(min(measured, self.bucket.rate) if self.bucket else measured, 2)
            self._scale(1)
        return 0

    def sent(self, now: float) -> None:
        if now - max(self._last_sent, self.resumes) > _IDLE_SECONDS and not self.fruitless:
            self._since, self._taken = now, 0
        elif now - self._since > 2 * _MEMORY_SECONDS:
            self._taken = int(self._taken * _MEMORY_SECONDS / (now - self._since))
            self._since = now - _MEMORY_SECONDS
        self._last_sent = now
        self._taken += 1

    def accept(self, now: float) -> None:
        self.fruitless = self._refusals = 0
        if self.bucket and not self._paused:
            self._replies += 1
            calm = min(now - self._last_refusal, self._replies / 10)
            step = min(_RAISE, _RAISE_PER_SECOND / self.bucket.rate)
            self._scale(1 + step + min(_RAISE_PER_SECOND * calm**2 / self.bucket.rate, 0.5))
            if self.bucket.rate > _NO_LIMIT:
                self.bucket = None

    def refuse(self, now: float, asked: float | None, sent_in_round: int) -> None:
        self._taken -= 1
        first = _FIRST_PAUSE if asked is None else min(max(asked, _SHORTEST_PAUSE), _FIRST_PAUSE)
        pause = max(asked or 0, first * _PAUSE_GROWTH**self.fruitless)
        self._longest_wait = max(self._longest_wait, pause)
        if sent_in_round != self.round:
            self.resumes = max(self.resumes, now + (asked or 0)) if self._paused else self.resumes
            return
        self._refusals += 1
        self._replies, self._last_refusal = 0, now
        if self.bucket and self._refusals < _RUN and pause <= _LONG_WAIT and not self.fruitless:
            # Refusals that come at random do not yield to a lower rate, so there is a floor.
            if self.bucket.rate * (now - self._since) > 0.7 * self._taken:
                self._scale(1 - _LOWER)
        else:
            self._paused, self.resumes = True, now + pause
            self.round += 1
            self.fruitless += 1

    def _scale(self, factor: float) -> None:
        if self.bucket:  # By the server's own word, this much is not too fast.
            self.bucket.rate = max(self.bucket.rate * factor, 0.4 / self._longest_wait)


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
        self._burst: float = max_concurrency or _BURST
        # Providers enforce a minute's limit over seconds too, so neither is spent in one go.
        self._requests = _Bucket(requests_per_minute / 60, 1) if requests_per_minute else None
        per_second = (tokens_per_minute or 0) / 60
        self._tokens = _Bucket(per_second, per_second) if per_second else None
        self._gate = Gate()
        self._pace = _Pace()
        self._last_start = self._refused_since = 0.0
        self._gave_up: RateLimitError | None = None

    async def acquire(self, request: Request, refused: Permit | None = None) -> Permit:
        """Waits until `request` may be sent, or sent again after it was `refused`."""
        tokens = 0
        if self._tokens:
            tokens = request.estimate_input_tokens() + request.options.get("max_tokens", 0)
        gave_up_before = refused.gave_up if refused else self._gave_up

        def admit(in_flight: int) -> float:
            if self._gave_up and self._gave_up is not gave_up_before:
                raise self._gave_up.with_traceback(None)
            if in_flight >= self._concurrency:
                return UNTIL_ONE_LEAVES
            now = time.monotonic()
            delay = self._pace.wait(now)
            if in_flight >= self._burst and not self._pace.bucket:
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
            self._last_start = now
            self._pace.sent(now)
            return 0

        return Permit(await self._gate.enter(admit), tokens, self._pace.round, gave_up_before)

    def accepted(self, permit: Permit, usage: Usage) -> None:
        with self._gate.lock:
            self._pace.accept(time.monotonic())
            self._burst += 0.25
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
