"""The Responses API. Nothing is stored at OpenAI, so reasoning travels with the history."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onetwo_py.backends.hosted import errors, wire
from onetwo_py.backends.hosted.wire import Answered, Json
from onetwo_py.backends.openai import shared
from onetwo_py.backends.openai.servers import Server
from onetwo_py.builtins.options import TOOL_MODES
from onetwo_py.core.content import Chunk, Message, Part, Reply, Thinking, TokenLogprob, ToolCall
from onetwo_py.core.errors import UnsupportedError
from onetwo_py.core.request import Request
from onetwo_py.core.streaming import ThinkingEvent

_FIELDS = {"temperature": "temperature", "top_p": "top_p", "max_tokens": "max_output_tokens"}
_LEAST_CAP = 16
_THINKING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


def write(request: Request, server: Server) -> Json:
    options = request.options
    if server.strict and options.get("max_tokens", _LEAST_CAP) < _LEAST_CAP:
        raise UnsupportedError(
            f"The Responses API needs max_tokens >= {_LEAST_CAP}. Raise it, or use api='chat'."
        )
    body = write_count(request, server) | {"store": False} | wire.renamed(options, _FIELDS)
    if request.stream:
        body["stream"] = True
    if effort := options.get("reasoning_effort"):
        body["reasoning"] = {"effort": effort}
    if options.get("logprobs"):
        body["include"] = ["message.output_text.logprobs"]
    if tools := request.tools:
        body["tools"] = [{"type": "function", **shared.function(t, strict=True)} for t in tools]
    if choice := options.get("tool_choice"):
        body["tool_choice"] = (
            choice if choice in TOOL_MODES else {"type": "function", "name": choice}
        )
    if (schema := request.schema) is not None:
        body["text"] = {"format": {"type": "json_schema", **shared.answer(schema)}}
    return body


def write_count(request: Request, server: Server) -> Json:
    items: list[Json] = []
    for message, answered in wire.turns(request.messages):
        if type(message.content) is str:
            if message.content or message.role != "assistant":
                items.append({"role": message.role, "content": message.content})
        elif chunks := shared.chunks_with_media(message):
            items.append({"role": message.role, "content": [_part(chunk) for chunk in chunks]})
        elif message.role == "assistant":
            items += _replay(message, answered, server.name)
        else:
            items.append({"role": message.role, "content": message.text})
    return {"model": request.model, "input": items}


def _part(chunk: Chunk) -> Json:
    if chunk.is_text:
        return {"type": "input_text", "text": chunk.content}
    if chunk.content_type.startswith("image/"):
        return {"type": "input_image", "image_url": shared.data_url(chunk), "detail": "auto"}
    return {"type": "input_file", **shared.pdf(chunk)}


def _replay(message: Message, answered: Answered, provider: str) -> Iterator[Json]:
    """An earlier turn's items, then its calls' results.

    A reasoning item and the ids after it are refused without each other, and a history may have
    been edited, so they go back together or not at all.
    """
    calls = iter(answered)
    waiting: list[Json] = []
    reasoned = False
    for part in message.parts:
        own = wire.own(part, provider)
        if "reasoning" in own:
            waiting.append(own["reasoning"])
            continue
        if isinstance(part, Thinking) and "phase" not in own:
            continue
        if "id" in own and waiting:
            yield from waiting
            reasoned = True
        waiting = []
        item = {"id": own["id"]} if reasoned and "id" in own else {}
        if isinstance(part, ToolCall):
            call = {"call_id": next(calls)[0].id, "name": part.name}
            yield item | {"type": "function_call", **call, "arguments": shared.arguments(part)}
            continue
        text = part.text if isinstance(part, Thinking) else part.content
        content: list[Json] = [{"type": "output_text", "text": text, "annotations": []}]
        item |= (
            {"type": "message", "status": "completed", "content": content}
            if item
            else {"content": text}
        )
        yield {"role": "assistant", **item} | ({"phase": own["phase"]} if "phase" in own else {})
    for answer, result in answered:
        yield {"type": "function_call_output", "call_id": answer.id, "output": result.content}


class ResponseReader(shared.OpenAIReader):
    def __init__(self, request: Request, server: Server) -> None:
        super().__init__(request, server)
        self._items: list[Json] = []
        self._aside = False
        # Other servers may call a reply completed when they cut it at the cap.
        self._cap = None if server.strict else request.options.get("max_tokens")
        self._thought_in: object = None

    def read(self, event: Json) -> Sequence[str | ThinkingEvent]:
        kind = event.get("type")
        if kind == "response.output_text.delta":
            text = wire.text_of(event["delta"])
            return (ThinkingEvent(text) if self._aside else text,)
        if kind in _THINKING:
            place = event.get("item_id"), event.get("summary_index", event.get("content_index"))
            before, self._thought_in = self._thought_in, place
            new_paragraph = isinstance(before, tuple) and before[0] == place[0] and before != place
            return (ThinkingEvent("\n\n" * new_paragraph + event["delta"]),)
        if kind == "response.output_item.added":
            self._aside = self._is_aside(event["item"])
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind == "error":
            raise errors.refusal(None, event, {})
        elif kind in _ENDINGS:
            self._end(event["response"])
        elif not self.request.stream or "output" in event:
            self._end(event)
        return ()

    def _is_aside(self, item: Json) -> bool:
        """Commentary is the answer's text only where it can be the words before a tool call."""
        may_call = self.request.tools and self.request.schema is None
        return item.get("phase") == "commentary" and not may_call

    def _end(self, response: Json) -> None:
        status = response.get("status") or "completed"
        if status not in ("completed", "incomplete"):
            raise errors.refusal(None, response.get("error") or f"The response is {status}.", {})
        self._items = response["output"] or self._items
        usage = response.get("usage") or {}
        self.usage = wire.usage(usage.get("input_tokens"), usage.get("output_tokens"))
        self.finish = (response.get("incomplete_details") or {}).get("reason") or status
        if self.finish == "completed" and self._cap and self.usage.output_tokens >= self._cap:
            self.finish = "max_output_tokens"

    def reply(self) -> Reply:
        if self.finish == "content_filter":
            raise errors.blocked("reply", "its content filter stopped it")
        reasoned = any(item.get("encrypted_content") for item in self._items)
        logprobs: list[TokenLogprob] = []
        parts = [self._read_item(item, reasoned, logprobs) for item in self._items]
        reply = Reply(
            message=Message("assistant", parts),
            finish_reason="stop" if self.finish == "completed" else "length",
            usage=self.usage,
            logprobs=logprobs,
        )
        if self.finish not in ("completed", "max_output_tokens"):
            raise errors.cut_short(self.finish, reply)
        return reply

    def _read_item(self, item: Json, reasoned: bool, logprobs: list[TokenLogprob]) -> Part | str:
        own = {key: item[key] for key in ("id", "phase")[not reasoned :] if item.get(key)}
        opaque = {self.provider: own} if own else None
        if item["type"] == "function_call":
            name, call_id = wire.text_of(item["name"]), wire.text_of(item.get("call_id") or "")
            return ToolCall(name, item.get("arguments") or "", call_id, opaque)
        if item["type"] == "reasoning":
            text = "\n\n".join(p["text"] for p in item.get("summary") or item.get("content") or ())
            kept = {
                key: value for key, value in item.items() if value is not None and key != "status"
            }
            sealed = {self.provider: {"reasoning": kept}} if item.get("encrypted_content") else None
            return Thinking(text, sealed) if text or sealed else ""
        if item["type"] != "message":
            return ""  # The trace of a tool that the provider ran itself.
        for part in item["content"]:
            if part["type"] == "refusal":
                raise errors.blocked("prompt", part["refusal"])
        text = "".join(part["text"] for part in item["content"])
        if self._is_aside(item):
            return Thinking(text, opaque)
        logprobs += shared.logprobs(row for p in item["content"] for row in p.get("logprobs") or ())
        return Chunk(text, opaque=opaque) if text else ""


class CountReader(shared.OpenAIReader, wire.ValueReader):
    def value(self, response: Json) -> int:
        return int(response["input_tokens"])
