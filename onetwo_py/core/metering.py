"""Counting what requests use, and stopping before they use too much."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Self

from onetwo_py.core.content import NO_USAGE, Reply, Usage
from onetwo_py.core.errors import BudgetExceededError
from onetwo_py.core.gate import UNTIL_ONE_LEAVES, Gate
from onetwo_py.core.request import TEXT_BUILTINS, Request

meters: ContextVar[tuple[Meter, ...]] = ContextVar("meters", default=())
_shadowed: ContextVar[Any] = ContextVar("shadowed meters", default=None)
"""A stack of what to restore, kept per context since threads may share a meter."""


class Meter:
    """Adds up the requests made inside its `with` block, in any branch."""

    def __init__(self) -> None:
        self.usage: Usage = NO_USAGE
        self.truncated = 0
        """How many replies a token limit cut short."""
        self._lock = threading.Lock()

    async def reserve(self, request: Request) -> Callable[[], None] | None:
        """Called before a request is paid for. What it returns is called once that is recorded."""
        return None

    def record(self, reply: Reply) -> None:
        with self._lock:
            self.usage += reply.usage
            self.truncated += reply.finish_reason in ("length", "context")

    def __enter__(self) -> Self:
        outer = meters.get()
        _shadowed.set((outer, _shadowed.get()))
        meters.set(outer if self in outer else (*outer, self))
        return self

    def __exit__(self, *exception: object) -> None:
        outer, rest = _shadowed.get()
        meters.set(outer)
        _shadowed.set(rest)


class Budget(Meter):
    """The most that runs may spend, all together. Replays are free.

    A request is sent only if its estimated input and its `max_tokens` still fit. With no
    `max_tokens`, the longest reply so far stands in, and a longer one can overshoot.

    >>> ot.run(experiment(), budget=ot.Budget(requests=100, tokens=50_000))
    """

    def __init__(self, requests: int | None = None, tokens: int | None = None) -> None:
        super().__init__()
        if min(requests or 0, tokens or 0) < 0:
            raise ValueError(f"A budget cannot be negative: requests={requests}, tokens={tokens}.")
        self.requests, self.tokens = requests, tokens
        self._gate = Gate()
        self._held_requests = self._held_tokens = 0
        self._longest_reply: int | None = None

    def __repr__(self) -> str:
        return f"<Budget(requests={self.requests}, tokens={self.tokens}): {self.usage}>"

    def record(self, reply: Reply) -> None:
        super().record(reply)
        if reply.value is None and (reply.usage.total_tokens or reply.text):
            self._longest_reply = max(self._longest_reply or 0, reply.usage.output_tokens)

    async def reserve(self, request: Request) -> Callable[[], None]:
        input_tokens = request.estimate_input_tokens() if self.tokens is not None else 0
        cap = request.options.get("max_tokens") if request.builtin in TEXT_BUILTINS else 0
        held = 0

        def admit(in_flight: int) -> float:
            nonlocal held
            output_tokens = self._longest_reply if cap is None else cap
            held = input_tokens + (output_tokens or 0)
            if self._passed_by(1, held):
                raise BudgetExceededError(
                    f"The next request (about {held:,} tokens) would pass {self!r}. "
                    "Raise the budget or lower max_tokens; what a cache holds replays free."
                    if self.tokens is not None
                    else f"The next request would pass {self!r}. Raise the budget to go on."
                )
            # Those in flight may cost less than was held for them, so wait and see.
            unknown = self.tokens is not None and output_tokens is None
            crowded = self._passed_by(self._held_requests + 1, self._held_tokens + held)
            if in_flight and (unknown or crowded):
                return UNTIL_ONE_LEAVES
            self._held_requests += 1
            self._held_tokens += held
            return 0

        def release() -> None:
            with self._gate.lock:
                self._held_requests -= 1
                self._held_tokens -= held
                self._gate.leave(loop)

        loop = await self._gate.enter(admit)
        return release

    def _passed_by(self, requests: int, tokens: int) -> bool:
        spent = self.usage
        return (self.requests is not None and spent.spent_requests + requests > self.requests) or (
            self.tokens is not None and spent.spent_tokens + tokens > self.tokens
        )
