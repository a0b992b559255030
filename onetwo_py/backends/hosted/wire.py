"""The steps of writing a request and reading a reply that are the same for every provider."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from onetwo_py.core.content import Chunk, Message, Reply, ToolCall, ToolResult, Usage
from onetwo_py.core.errors import UnsupportedError
from onetwo_py.core.request import Request
from onetwo_py.core.streaming import ThinkingEvent

Json = dict[str, Any]
Answered = Sequence[tuple[ToolCall, ToolResult]]

_NUMBERS = {"temperature": float, "top_p": float, "max_tokens": int, "top_k": int, "seed": int}
_UNCOUNTED = Usage(0, 0, 1)


class Reader:
    """Puts one reply together. A whole response is read as a stream of one event."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.usage = _UNCOUNTED
        self.finish: str | None = None

    def read(self, event: Json) -> Sequence[str | ThinkingEvent]:
        """Takes in an event, and gives the pieces of text and thinking that it held."""
        raise NotImplementedError

    def reply(self) -> Reply:
        """The reply, once every event is read."""
        raise NotImplementedError


class ValueReader(Reader):
    """For a response that holds scores, vectors or a count."""

    def value(self, response: Json) -> Any:
        raise NotImplementedError

    def read(self, event: Json) -> Sequence[str]:
        spent = event.get("usage") or {}
        self.usage = usage(spent.get("prompt_tokens"), spent.get("completion_tokens"))
        self._value = self.value(event)
        return ()

    def reply(self) -> Reply:
        return Reply(value=self._value, usage=self.usage)


def the_only(candidates: list[Json]) -> Json:
    """The one reply. `extra` could have asked for more, which would be paid for and dropped."""
    if len(candidates) > 1 or candidates[0].get("index"):
        raise UnsupportedError("A request gives one reply. For more, use llm.generate_texts.")
    return candidates[0]


def usage(read: int | None, written: int | None = 0) -> Usage:
    return Usage(int(read or 0), int(written or 0), 1)


def text_of(value: object) -> str:
    """A field of a reply that must be text."""
    if not isinstance(value, str):
        raise TypeError(value)
    return value


def _plain(value: object) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"A request holds only JSON data, so it cannot hold {value!r:.80}.")


dump = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_plain).encode


def renamed(options: Mapping[str, Any], fields: Mapping[str, str]) -> Json:
    """Those options that are set and named in `fields`, under the provider's names."""
    return {
        fields[name]: _number(name, value) if name in _NUMBERS else value
        for name, value in options.items()
        if name in fields
    }


def _number(name: str, value: Any) -> Any:
    """A plain number, since a sweep over a NumPy array gives ones that JSON cannot write."""
    number = _NUMBERS[name](value) if hasattr(value, "__float__") else None
    if number != value:
        kind = "a number" if _NUMBERS[name] is float else "a whole number"
        raise ValueError(f"{name} is {kind}, not {value!r}.")
    return number


def with_extra(body: Json, extra: Mapping[str, Any]) -> Json:
    """`body` with the caller's own fields. Objects merge, and `None` takes a field out."""
    merged = dict(body)
    for name, value in extra.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, Mapping) and isinstance(body.get(name), dict):
            merged[name] = with_extra(body[name], value)
        else:
            merged[name] = json.loads(dump(value))
    return merged


def base64_of(chunk: Chunk) -> str:
    if isinstance(chunk.content, str):
        raise TypeError(
            f"A {chunk.content_type} Chunk holds the file's bytes, but this holds a str. "
            "Use Chunk.from_file(path)."
        )
    return base64.b64encode(chunk.content).decode()


def arguments_of(call: ToolCall) -> Mapping[str, Any]:
    """The arguments as an object, so that a history with a garbled call can still be sent."""
    return {"unreadable": call.arguments} if isinstance(call.arguments, str) else call.arguments


def own(part: Any, provider: str) -> Mapping[str, Any]:
    """What `provider` attached to this part of an earlier reply."""
    fields: Mapping[str, Any] = part.opaque.get(provider, {}) if part.opaque else {}
    return fields


def prefix_of(messages: list[Message]) -> str:
    """The assistant's unfinished turn that `messages` end in, if any."""
    last = messages[-1]
    return last.text if last.role == "assistant" and not last.tool_calls else ""


def turns(messages: list[Message]) -> Iterator[tuple[Message, Answered]]:
    """Each turn that is not a tool's, with its calls and their results in the order of the calls.

    Calls that were written with no id get one, and take the results that name no call, in order.
    """
    index = 0
    while index < len(messages):
        message = messages[index]
        index += 1
        if message.role == "tool":
            raise ValueError(f"Message {index} is a tool's result, but no call comes before it.")
        if type(message.content) is str or not (calls := message.tool_calls):
            yield message, ()
            continue
        place, results = index, []
        while index < len(messages) and messages[index].role == "tool":
            results += _results(messages[index])
            index += 1
        yield message, _pair(calls, results, place)


def _results(message: Message) -> list[ToolResult]:
    if any(isinstance(part, Chunk) and not part.is_text for part in message.parts):
        raise UnsupportedError("A tool's result is text. Send media in a user's turn after it.")
    return message.tool_results or [ToolResult("", message.text)]


def _pair(calls: list[ToolCall], results: list[ToolResult], place: int) -> Answered:
    pairs = []
    for number, call in enumerate(calls):
        found = [result for key in (call.id, "") for result in results if result.call_id == key]
        if not found:
            raise ValueError(
                f"Message {place} calls {call.name!r}, but no result follows it. "
                "Add Message('tool', ToolResult(call.id, text)) for each call."
            )
        results.remove(found[0])
        pairs.append((call if call.id else replace(call, id=f"call_{place}_{number}"), found[0]))
    if results:
        raise ValueError(f"Message {place} has no call that {results[0]!r:.120} could answer.")
    return pairs
