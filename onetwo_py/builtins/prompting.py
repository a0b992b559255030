"""Tools and schemas for a model that has neither: described in the prompt, read from its text."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from onetwo_py.builtins.replies import with_text
from onetwo_py.core.content import Chunk, Message, Reply, ToolCall, ToolSpec
from onetwo_py.core.messages import content_of

CALL_START, CALL_END = "<tool_call>", "</tool_call>"

_TOOLS = f"""\
You can call these functions:
<tools>{{tools}}</tools>

To call functions, answer in exactly this form:
{CALL_START}[{{{{"name": "function_name", "arguments": {{{{"argument": "value"}}}}}}}}]{CALL_END}
{{rule}}"""
_RULES = {
    "auto": "If no function is needed, answer in plain words.",
    "required": "You must call a function now.",
}
_AFTER_RESULTS = "Use this to answer the question in plain words."
_SCHEMA = "Answer with JSON alone, following this JSON schema:\n{schema}"

_DECODER = json.JSONDecoder(strict=False)
_SPACE = re.compile(r"\s*")
_NAME = re.compile(r'"name"\s*:\s*"([^"\\]*)"')


def _dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def describe_tools(
    messages: list[Message], tools: Sequence[ToolSpec], choice: str
) -> list[Message]:
    """`messages` with no tool parts: the offer, the calls and their results are all text."""
    plain: list[Message] = []
    for index, message in enumerate(messages):
        if message.role != "tool":
            plain.append(_write_calls(message) if message.tool_calls else message)
            continue
        lines = [
            f"The function {result.name} {'failed' if result.is_error else 'returned'}: "
            f"{result.content}"
            for result in message.tool_results
        ] or [f"The function returned: {message.text}"]
        if index and messages[index - 1].role == "tool":
            lines.insert(0, plain.pop().text.removesuffix(f"\n{_AFTER_RESULTS}"))
        plain.append(Message("user", "\n".join([*lines, _AFTER_RESULTS])))
    if not tools or choice == "none":
        return plain
    offer = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in tools
    ]
    rule = _RULES.get(choice, f"You must call {choice} now.")
    return _add_to_system(plain, _TOOLS.format(tools=_dump(offer), rule=rule))


def _write_calls(message: Message) -> Message:
    calls = [{"name": call.name, "arguments": call.arguments} for call in message.tool_calls]
    return Message(message.role, [content_of(message), CALL_START, _dump(calls), CALL_END])


def describe_schema(messages: list[Message], schema: Mapping[str, Any]) -> list[Message]:
    """`messages` with a request for JSON that follows `schema`."""
    return _add_to_system(messages, _SCHEMA.format(schema=_dump(schema)))


def _add_to_system(messages: list[Message], text: str) -> list[Message]:
    if messages and messages[0].role == "system":
        return [Message("system", [*messages[0].parts, Chunk(f"\n\n{text}")]), *messages[1:]]
    return [Message("system", text), *messages]


def read_calls(reply: Reply) -> Reply:
    """Takes the tagged calls out of the text. One that cannot be read keeps its raw text."""
    text, position = reply.text, 0
    words: list[str] = []
    calls: list[ToolCall] = []
    while (start := text.find(CALL_START, position)) >= 0:
        words.append(text[position:start])
        found, position = _read_tag(text, start + len(CALL_START))
        calls += found
    if not words:
        return reply
    spoken = with_text(reply, "".join([*words, text[position:]]).rstrip())
    return replace(spoken, message=Message("assistant", [*spoken.message.parts, *calls]))


def _read_tag(text: str, start: int) -> tuple[list[ToolCall], int]:
    """The calls in the tag whose content begins at `start`, and where the tag ends."""
    opening = _SPACE.match(text, start)
    assert opening  # It matches the empty string.
    try:
        # Decoding first lets an argument hold the closing tag as text.
        data, end = _DECODER.raw_decode(text, opening.end())
    except (ValueError, RecursionError):
        data, end = None, start
    close = text.find(CALL_END, end)
    close, after = (len(text), len(text)) if close < 0 else (close, close + len(CALL_END))
    items = data if isinstance(data, list) else [data]
    readable = all(isinstance(item, dict) and isinstance(item.get("name"), str) for item in items)
    if readable and not text[end:close].strip():
        return [ToolCall(item["name"], item.get("arguments", {})) for item in items], after
    raw = text[start:close].strip()
    named = _NAME.search(raw)
    return [ToolCall(named[1] if named else "unknown", CALL_START + raw)], after
