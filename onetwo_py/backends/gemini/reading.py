"""Replies from Gemini's JSON."""

from __future__ import annotations

import base64
from collections.abc import Sequence

from onetwo_py.backends.gemini.writing import PROVIDER
from onetwo_py.backends.hosted import errors, wire
from onetwo_py.backends.hosted.wire import Json
from onetwo_py.core.content import Chunk, Message, Part, Reply, Thinking, TokenLogprob, ToolCall
from onetwo_py.core.errors import BackendError
from onetwo_py.core.request import Request
from onetwo_py.core.streaming import ThinkingEvent

_FINISHED = {"STOP": "stop", "MAX_TOKENS": "length", "CONTINUATION": "length"}
_BLOCKED = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"),
    *("MODEL_ARMOR", "ESCALATION", "PUP_LIMITED_DISABLED", "IMAGE_"),
)
# The SDK writes a stream's bytes in the other base64 alphabet than the service does.
_STANDARD_BASE64 = str.maketrans("-_", "+/")


class ContentReader(wire.Reader):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._parts: list[Json] = []
        self._logprobs: list[TokenLogprob] = []
        self._why = ""

    def read(self, event: Json) -> Sequence[str | ThinkingEvent]:
        if usage := event.get("usageMetadata"):  # In a stream these are running totals.
            read, tools = usage.get("promptTokenCount"), usage.get("toolUsePromptTokenCount")
            said, thought = usage.get("candidatesTokenCount"), usage.get("thoughtsTokenCount")
            self.usage = wire.usage((read or 0) + (tools or 0), (said or 0) + (thought or 0))
        if reason := (event.get("promptFeedback") or {}).get("blockReason"):
            raise errors.blocked("prompt", reason)
        if self.request.stream and not event.get("candidates"):
            return ()
        candidate = wire.the_only(event["candidates"])
        self.finish = candidate.get("finishReason") or self.finish
        self._why = candidate.get("finishMessage") or self._why
        for row in (candidate.get("logprobsResult") or {}).get("chosenCandidates") or ():
            self._logprobs.append(TokenLogprob(row["token"], row.get("logProbability", 0.0)))
        pieces: list[str | ThinkingEvent] = []
        for part in (candidate.get("content") or {}).get("parts") or ():
            if (text := part.get("text")) is not None:
                pieces.append(
                    ThinkingEvent(wire.text_of(text)) if part.get("thought") else wire.text_of(text)
                )
                self._add_text(text, bool(part.get("thought")), part.get("thoughtSignature"))
            elif part.get("functionCall") or part.get("inlineData"):
                self._parts.append(part)
            elif signature := part.get("thoughtSignature"):
                self._add_text("", False, signature)
        return pieces

    def _add_text(self, text: str, thought: bool, signature: str | None) -> None:
        """Joins a stream's pieces into the parts of a whole reply, where a signature ends one."""
        last = self._parts[-1] if self._parts else {}
        if "pieces" in last and last["thought"] == thought and not last["thoughtSignature"]:
            last["pieces"].append(text)
            last["thoughtSignature"] = signature
        elif text or signature:
            self._parts.append(
                {"pieces": [text], "thought": thought, "thoughtSignature": signature}
            )

    def reply(self) -> Reply:
        finish = self.finish or "STOP"
        if finish.startswith(_BLOCKED):
            raise errors.blocked("reply", f"{finish} {self._why}")
        if finish not in _FINISHED:
            why = f"{finish} {self._why}".strip()
            raise BackendError(f"failed to finish its reply ({why}). Run it again, or reword it.")
        reply = Reply(
            message=Message("assistant", [_part(part) for part in self._parts]),
            finish_reason=_FINISHED[finish],
            usage=self.usage,
            logprobs=self._logprobs,
        )
        if finish == "CONTINUATION":
            raise errors.cut_short(finish, reply)
        return reply


def _part(part: Json) -> Part:
    own, call = {}, part.get("functionCall")
    if signature := part.get("thoughtSignature"):
        own["signature"] = signature.translate(_STANDARD_BASE64)
    if call and call.get("id"):
        own["id"] = wire.text_of(call["id"])
    opaque = {PROVIDER: own} if own else None
    if call:
        return ToolCall(
            wire.text_of(call["name"]), call.get("args") or {}, own.get("id", ""), opaque
        )
    if media := part.get("inlineData"):
        return Chunk(base64.urlsafe_b64decode(media["data"]), media["mimeType"], opaque)
    text = "".join(part["pieces"])
    return Thinking(text, opaque) if part["thought"] else Chunk(text, opaque=opaque)


class VectorReader(wire.ValueReader):
    def value(self, response: Json) -> list[list[float]]:
        return [list(embedding["values"]) for embedding in response["embeddings"]]


class CountReader(wire.ValueReader):
    def value(self, response: Json) -> int:
        return int(response["totalTokens"])
