"""The Chat Completions API, which is what compatible servers share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onetwo_py.backends.hosted import errors, wire
from onetwo_py.backends.hosted.wire import Json
from onetwo_py.backends.openai import shared
from onetwo_py.backends.openai.choices import ChoiceReader, sampling
from onetwo_py.backends.openai.servers import Server
from onetwo_py.builtins.options import TOOL_MODES
from onetwo_py.core.content import Chunk, Message, Part, Thinking, ToolCall
from onetwo_py.core.request import Request
from onetwo_py.core.streaming import ThinkingEvent

_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3"}


def write(request: Request, server: Server) -> Json:
    options, messages = request.options, request.messages
    body = {"model": request.model, "messages": _messages(messages, server), **server.chat_fields}
    body |= sampling(request, server, server.cap_field)
    if options.get("logprobs"):
        body["logprobs"] = True
    if server.prefix_fields and wire.prefix_of(messages):
        body |= server.prefix_fields
    if tools := request.tools:
        functions = (shared.function(tool, strict=server.strict) for tool in tools)
        body["tools"] = [{"type": "function", "function": function} for function in functions]
    if choice := options.get("tool_choice"):
        named = {"type": "function", "function": {"name": choice}}
        body["tool_choice"] = choice if choice in TOOL_MODES else named
    if (schema := request.schema) is not None:
        body["response_format"] = {"type": "json_schema", "json_schema": shared.answer(schema)}
    return body


def _messages(messages: list[Message], server: Server) -> list[Json]:
    written: list[Json] = []
    for message, answered in wire.turns(messages):
        content = message.content
        if type(content) is not str:
            content = _content(message)
        if not answered:
            if content or message.role != "assistant":
                written.append({"role": message.role, "content": content})
            continue
        calls = [_call(call, server) for call, _ in answered]
        turn = {"role": "assistant", "content": content or None, "tool_calls": calls}
        for part in message.parts:
            if isinstance(part, Thinking):  # Some servers need it back while tools are in use.
                own = wire.own(part, server.name)
                turn |= {own["field"]: part.text} if "field" in own else {}
                turn |= {"reasoning_details": own["details"]} if "details" in own else {}
        written.append(turn)
        written += [
            {"role": "tool", "tool_call_id": call.id, "content": result.content}
            for call, result in answered
        ]
    return written


def _content(message: Message) -> Any:
    chunks = shared.chunks_with_media(message)
    return [_part(chunk) for chunk in chunks] if chunks else message.text


def _part(chunk: Chunk) -> Json:
    if chunk.is_text:
        return {"type": "text", "text": chunk.content}
    if chunk.content_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": shared.data_url(chunk)}}
    if kind := _AUDIO_FORMATS.get(chunk.content_type):
        audio = {"data": wire.base64_of(chunk), "format": kind}
        return {"type": "input_audio", "input_audio": audio}
    return {"type": "file", "file": shared.pdf(chunk)}


def _call(call: ToolCall, server: Server) -> Json:
    function = {"name": call.name, "arguments": shared.arguments(call)}
    extra = wire.own(call, server.name).get("fields", {})
    return {"id": call.id, "type": "function", "function": function, **extra}


class ChatReader(ChoiceReader):
    def __init__(self, request: Request, server: Server) -> None:
        super().__init__(request, server)
        self._repeats_prefix = server.repeats_prefix and not request.stream
        self._thinking: list[str] = []
        self._refusal: list[str] = []
        self._reasoning: Json = {}
        self._calls: list[Json] = []
        self._by_index: dict[Any, Json] = {}

    def read_choice(self, choice: Json) -> Sequence[str | ThinkingEvent]:
        delta = choice.get("delta") or choice.get("message") or {}
        text = delta.get("content") or ""
        if len(delta) == 1 and type(text) is str and text and not self._repeats_prefix:
            self.text.append(text)
            return (text,)
        pieces: list[str | ThinkingEvent] = []
        for field in ("reasoning", "reasoning_content"):
            if thinking := delta.get(field):
                self._reasoning["field"] = field
                self._thinking.append(wire.text_of(thinking))
                pieces.append(ThinkingEvent(thinking))
                break
        if details := delta.get("reasoning_details"):
            self._reasoning.setdefault("details", []).extend(details)
        if refusal := delta.get("refusal"):
            self._refusal.append(refusal)
        for call in delta.get("tool_calls") or ():
            self._read_call(call, whole="message" in choice)
        if isinstance(text, list):
            text = "".join(part["text"] for part in text if part["type"] == "text")
        if self._repeats_prefix:
            text = text.removeprefix(wire.prefix_of(self.request.messages))
        self.text.append(wire.text_of(text))
        return [*pieces, text]

    def _read_call(self, delta: Json, *, whole: bool) -> None:
        function, index = delta.get("function") or {}, delta.get("index")
        call = None if whole else self._by_index.get(index)
        # Some servers give every call the same index or none, and some repeat a call's name.
        if call and delta.get("id") and call["id"]:
            is_new = delta["id"] != call["id"]
        else:
            is_new = bool(call and index is None and function.get("name") and call["name"])
        if call is None or is_new:
            call = self._by_index[index] = {"id": "", "name": "", "arguments": [], "fields": {}}
            self._calls.append(call)
        call["id"] = call["id"] or wire.text_of(delta.get("id") or "")
        call["name"] = call["name"] or wire.text_of(function.get("name") or "")
        if arguments := function.get("arguments"):
            call["arguments"].append(arguments if type(arguments) is str else wire.dump(arguments))
        if extra := delta.get("extra_content"):  # Where Gemini's endpoint puts a signature.
            call["fields"]["extra_content"] = extra

    def parts(self) -> list[Part | str]:
        if self._refusal:
            raise errors.blocked("prompt", "".join(self._refusal))
        parts: list[Part | str] = super().parts()
        if self._reasoning:
            parts.insert(0, Thinking("".join(self._thinking), self._kept(self._reasoning)))
        for call in self._calls:
            opaque = self._kept({"fields": call["fields"]}) if call["fields"] else None
            parts.append(ToolCall(call["name"], "".join(call["arguments"]), call["id"], opaque))
        return parts

    def _kept(self, fields: Json) -> Mapping[str, Any] | None:
        return {self.provider: fields} if self._calls else None
