"""What Chat Completions and Completions share: their sampling fields, and a reply in `choices`."""

from __future__ import annotations

from collections.abc import Sequence

from onetwo_py.backends.hosted import errors, wire
from onetwo_py.backends.hosted.wire import Json
from onetwo_py.backends.openai import shared
from onetwo_py.backends.openai.servers import Server
from onetwo_py.core.content import Message, Part, Reply, TokenLogprob
from onetwo_py.core.errors import BackendError
from onetwo_py.core.request import Request
from onetwo_py.core.streaming import ThinkingEvent

_FIELDS = {name: name for name in ("temperature", "top_p", "top_k", "seed", "reasoning_effort")}
_CUT = {"length": "length", "max_tokens": "length", "model_length": "context"}
_FAILED = ("error", "abort", "insufficient_system_resource")


def sampling(request: Request, server: Server, cap_field: str) -> Json:
    options = request.options
    fields = wire.renamed(options, {**_FIELDS, "max_tokens": cap_field}) if options else {}
    if "stop" in options and server.max_stops:
        fields["stop"] = options["stop"][: server.max_stops]
    if request.stream:
        fields |= {"stream": True, "stream_options": {"include_usage": True}}
    return fields


class ChoiceReader(shared.OpenAIReader):
    def __init__(self, request: Request, server: Server) -> None:
        super().__init__(request, server)
        self.text: list[str] = []
        self._logprobs: list[TokenLogprob] = []

    def read(self, event: Json) -> Sequence[str | ThinkingEvent]:
        if usage := event.get("usage"):
            self.usage = wire.usage(usage.get("prompt_tokens"), usage.get("completion_tokens"))
        if self.request.stream and not event.get("choices"):
            return ()
        choice = wire.the_only(event["choices"])
        if choice.get("error"):
            raise errors.refusal(None, choice, {})
        if logprobs := choice.get("logprobs"):
            self._logprobs += shared.logprobs(logprobs.get("content") or ())
            pairs = zip(
                logprobs.get("tokens") or (), logprobs.get("token_logprobs") or (), strict=True
            )
            self._logprobs += [TokenLogprob(token, logprob) for token, logprob in pairs]
        self.finish = choice.get("finish_reason") or self.finish
        return self.read_choice(choice)

    def read_choice(self, choice: Json) -> Sequence[str | ThinkingEvent]:
        raise NotImplementedError

    def parts(self) -> list[Part | str]:
        return ["".join(self.text)]

    def reply(self) -> Reply:
        if self.finish == "content_filter":
            raise errors.blocked("reply", "its content filter stopped it")
        if self.finish in _FAILED:
            raise BackendError(f"gave up on the reply ({self.finish}). Try again.", retryable=True)
        parts = self.parts()
        return Reply(
            message=Message("assistant", parts[0] if len(parts) == 1 else parts),
            finish_reason=_CUT.get(self.finish or "", "stop"),
            usage=self.usage,
            logprobs=self._logprobs,
        )
