"""Tools and schemas for a model that has neither: described in the prompt, read from its text."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from onetwo_py.builtins.replies import with_text
from onetwo_py.core.content import Chunk, Message, Reply, ToolCall, ToolResult, ToolSpec
from onetwo_py.core.messages import content_of

CALL_START, CALL_END = "<tool_call>", "</tool_call>"

_TOOLS = "You have access to the following tools:\n<tools>{tools}</tools>\n\n{rule}, {form}"
_RULES = {
    "auto": "If no tool fits the question, answer in plain words. If one does",
    "required": "To use a tool, as you now have to",
}
_FORM = (
    f"you MUST start your answer with {CALL_START} and write only this:\n"
    f'{CALL_START}{{"name": "function_name", "arguments": {{"argument": "value"}}}}{CALL_END}'
)
# Small models hardly ever follow the form until they have seen themselves write it.
_REHEARSAL = (
    "Before we start: how will you reply when I ask something that a tool can look up or do?"
)
_AFTER_RESULTS = "Now answer my question in plain language, without mentioning the tool."
_AFTER_ERRORS = "Correct the call if you can. If not, answer my question in plain words."
_SCHEMA = "Answer with JSON alone, following this JSON schema:\n{schema}\nThat is: {sketch}"
_SKETCH = "Answer with JSON alone, in this form:\n{sketch}"
_GUIDANCE = re.compile(
    r'"(description|examples|default|pattern|\w+imum|\w+Length|uniqueItems|allOf)"'
)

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
    for are_results, run in groupby(messages, key=lambda message: message.role == "tool"):
        if are_results:
            plain.append(_write_results(list(run)))
        else:
            plain += [_write_calls(message) if message.tool_calls else message for message in run]
    if not tools or choice == "none":
        return plain
    offer = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in tools
    ]
    rule = _RULES.get(choice, f"To use {choice}, as you now have to")
    system, *turns = _add_to_system(plain, _TOOLS.format(tools=_dump(offer), rule=rule, form=_FORM))
    if not any(turn.role == "user" for turn in turns):
        return [system, *turns]
    tool = next((tool for tool in tools if tool.name == choice), tools[0])
    sample = ToolCall(tool.name, dict.fromkeys(tool.parameters.get("required", ()), "..."))
    return [system, Message("user", _REHEARSAL), _write_calls(Message("assistant", sample)), *turns]


def _write_calls(message: Message) -> Message:
    calls = [{"name": call.name, "arguments": call.arguments} for call in message.tool_calls]
    # A tag for each: inside a list, a small model goes on to invent more calls.
    tags = "\n".join(CALL_START + _dump(call) + CALL_END for call in calls)
    return Message(message.role, [content_of(message), tags])


def _write_results(messages: list[Message]) -> Message:
    results = [r for m in messages for r in m.tool_results or [ToolResult("", m.text)]]
    lines = [
        f"{'Error from' if r.is_error else 'Result of'} {r.name or 'the tool'}: {r.content}"
        for r in results
    ]
    failed = any(result.is_error for result in results)
    return Message("user", "\n".join([*lines, _AFTER_ERRORS if failed else _AFTER_RESULTS]))


def describe_schema(
    messages: list[Message], schema: Mapping[str, Any], *, enforced: bool = False
) -> list[Message]:
    """`messages` with a request for JSON that follows `schema`.

    Where decoding has it `enforced`, the schema itself is shown only if it says more than a sketch.
    """
    parts = {
        name: part for name, part in schema.get("$defs", {}).items() if name != schema.get("title")
    }
    sketch = _sketch(schema, parts)
    written = _dump(schema)
    wording = _SKETCH if enforced and not _GUIDANCE.search(written) else _SCHEMA
    return _add_to_system(messages, wording.format(schema=written, sketch=sketch))


def _sketch(schema: Any, unseen: dict[str, Any]) -> str:
    """What a value looks like. Shown a schema, a small model tends to copy its keywords."""
    if not isinstance(schema, Mapping):
        return "<value>"
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return _sketch(unseen.pop(name), unseen) if name in unseen else f"<{name}>"
    if "enum" in schema or "const" in schema:
        return " or ".join(map(_dump, schema.get("enum") or [schema.get("const")]))
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        # With the way out first, a small model does not nest a recursive type for ever.
        ordered = sorted(choices, key=lambda choice: "$ref" in str(choice))
        return " or ".join(_sketch(choice, unseen) for choice in ordered)
    if fields := schema.get("properties"):
        return "{" + ", ".join(f"{_dump(k)}: {_sketch(v, unseen)}" for k, v in fields.items()) + "}"
    if items := schema.get("prefixItems"):
        return f"[{', '.join(_sketch(item, unseen) for item in items)}]"
    match schema.get("type", "value"):
        case "string":
            return f'"<{schema.get("format", "string")}>"'
        case "array":
            return f"[{_sketch(schema.get('items'), unseen)}, ...]"
        case "object":
            value = _sketch(schema.get("additionalProperties"), unseen)
            return f'{{"<key>": {value}, ...}}'
        case "null":
            return "null"
        case kind:
            return f"<{kind if isinstance(kind, str) else ' or '.join(kind)}>"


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
    calls = [_as_call(item) for item in (data if isinstance(data, list) else [data])]
    if all(calls) and not text[end:close].strip():
        return [call for call in calls if call], after
    raw = text[start:close].strip()
    named = _NAME.search(raw)
    return [ToolCall(named[1] if named else "unknown", CALL_START + raw)], after


def _as_call(item: Any) -> ToolCall | None:
    if not (isinstance(item, dict) and isinstance(item.get("name"), str)):
        return None
    for key in ("arguments", "parameters"):
        if key in item:
            return ToolCall(item["name"], item[key])
    # Arguments under any other key must not be lost, or the tool would run on its defaults.
    return ToolCall(item["name"]) if len(item) == 1 else None
