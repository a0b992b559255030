"""Backends with no model behind them, for tests and for looking at prompts."""

from __future__ import annotations

import math
import re
import zlib
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, Unpack

from onetwo_py.backends.base import TOOL_OPTIONS, Backend, Common, Piece
from onetwo_py.builtins import llm
from onetwo_py.builtins.options import OPTIONS
from onetwo_py.core.content import Content, Reply, ToolCall, Usage
from onetwo_py.core.dispatch import as_reply
from onetwo_py.core.errors import NotConfiguredError
from onetwo_py.core.executing import resolve
from onetwo_py.core.request import Request, Requests, estimate_tokens
from onetwo_py.core.streaming import ThinkingEvent

Scripted = str | Reply | ToolCall | list[ToolCall] | BaseException | type[BaseException]

_DIMENSIONS = 256


class FakeBackend(Backend):
    """Answers from a list, in order, or from a function of the `Request`. It keeps `.requests`.

    Texts that share words get embeddings that are close. Token counts are estimates.

    >>> FakeBackend(["Paris", ToolCall("weather", {"city": "Paris"})]).register()
    """

    serves = frozenset({"generate_text", "chat"})
    options = OPTIONS | TOOL_OPTIONS | {"schema"}
    prompted = frozenset()
    endpoint = "fake"
    embed_batch_size = 256
    default_timeout = None

    def __init__(
        self, replies: Iterable[Scripted] | Callable[[Request], Any] = (), **common: Unpack[Common]
    ) -> None:
        super().__init__("fake", embed_model="fake", **common)
        self.requests = Requests()
        self._answer = replies if callable(replies) else self._run_out
        self._script: deque[Scripted] = deque()
        if not callable(replies):
            self.add(*([replies] if isinstance(replies, str | Reply | ToolCall) else replies))

    def add(self, *replies: Scripted) -> None:
        """Adds to the end of the script."""
        self._script += replies

    def _run_out(self, request: Request) -> Any:
        raise NotConfiguredError(
            f"FakeBackend has run out of replies, at request {len(self.requests)}. "
            f"Add one for:\n{request.prompt}"
        )

    async def send(self, request: Request) -> Reply:
        self.requests.append(request)
        asked = request.estimate_input_tokens()
        if request.builtin == "embed":
            return Reply(value=[_embed(str(item)) for item in request.input], usage=Usage(asked))
        answer = self._script.popleft() if self._script else await resolve(self._answer(request))
        if type(answer) is str:
            return Reply(answer, usage=Usage(asked, estimate_tokens(answer), 1))
        reply = as_reply(answer, request.builtin)
        if reply.usage.total_tokens:
            return reply
        return reply.with_usage(Usage(asked, estimate_tokens(reply.message.content), 1))

    async def stream(self, request: Request) -> AsyncIterator[Piece]:
        reply = await self.send(request)
        if reply.thinking:
            yield ThinkingEvent(reply.thinking)
        for word in re.findall(r"\s*\S+|\s+", reply.text):
            yield word
        yield reply

    def count_tokens(self, content: Content) -> int:
        return estimate_tokens(content)


def _embed(text: str) -> list[float]:
    vector = [0.0] * _DIMENSIONS
    for word in re.findall(r"\w+", text.casefold()) or [text]:
        vector[zlib.crc32(word.encode(errors="replace")) % _DIMENSIONS] += 1
    length = math.hypot(*vector)
    return [value / length for value in vector]


class EchoBackend(Backend):
    """Makes every generating builtin give back its prompt, as the defaults format it."""

    def __init__(self, model: str = "echo", **common: Unpack[Common]) -> None:
        super().__init__(model, **common)

    def register(self) -> None:
        super().register()
        llm.generate_text.configure(llm.echo_generate_text)
