"""Thinking, tool calls and results as blocks that people can edit, and back."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from onetwo_py.builtins.formatting import fenced
from onetwo_py.core.content import Chunk, Part, Thinking, ToolCall, ToolResult
from onetwo_py.core.errors import suggest
from onetwo_py.core.serial import decode, encode

UNWRITABLE = re.compile("[\r\0\ud800-\udfff]")
"""What does not survive in a text file, or in an editor."""
UNNAMED = "\0"
"""The id of a call or a result that was typed without one."""

_OPTION = re.compile(r"#\|[ \t]*([^:\n]*?)[ \t]*(?::(.*))?\n")
_NAMED = re.compile(r"\s*([\w.-]+)(\(.*)", re.DOTALL)
_FIELDS = {"thinking": ["opaque"], "call": ["id", "opaque"], "result": ["id", "name", "error"]}


def split_options(body: str, known: Collection[str]) -> tuple[dict[str, Any], str]:
    """The `#| key: value` lines that open a block, and the rest of it."""
    options, done = {}, 0
    while line := _OPTION.match(body, done):
        key, value, done = line[1].lower(), (line[2] or "").strip(), line.end()
        if key not in known:
            raise ValueError(f"There is no option {key!r} here. {suggest(key, known)}")
        try:
            options[key] = json.loads(value)
        except ValueError:
            word = value.partition(" #")[0].strip("' ")
            options[key] = {"true": True, "false": False}.get(word.lower(), word)
    return options, body[done:]


def read_call(code: str, value_of: Callable[[ast.expr], Any]) -> tuple[str, dict[str, Any]]:
    """The name and the arguments in `name(key=value, ...)`."""
    named = _NAMED.match(code)
    call = ast.parse("f" + named[2], mode="eval").body if named else None
    if not named or not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
        raise ValueError('Write one call, as in weather(city="Oslo").')
    if call.args or any(keyword.arg is None for keyword in call.keywords):
        raise ValueError(f"Name each argument, as in {named[1]}(name=value).")
    return named[1], {str(keyword.arg): value_of(keyword.value) for keyword in call.keywords}


def read_record(kind: str, body: str) -> Part:
    """The part that a block stands for. Nothing in it is run."""
    if kind == "part":
        part = decode(json.loads(body))
        if not isinstance(part, Chunk | Thinking | ToolCall | ToolResult):
            raise ValueError("This is not the JSON of a part of a message.")
        return part
    options, text = split_options(body, _FIELDS[kind])
    text = text.removesuffix("\n")
    name, opaque = str(options.get("id", UNNAMED)), decode(options.get("opaque"))
    if kind == "thinking":
        return Thinking(text, opaque)
    if kind == "call":
        return ToolCall(*read_call(text, _literal), name, opaque)
    return ToolResult(name, text, str(options.get("name", "")), options.get("error") is True)


def _literal(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise ValueError(
            f"{ast.unparse(node):.80} is not a plain value. To run this call, change "
            "{call} to {tool}."
        ) from None


def write_record(part: Part) -> str:
    """`part` in the plainest block that reads back as it."""
    kind, body = _plain(part)
    with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
        if kind and not UNWRITABLE.search(body) and read_record(kind, body + "\n") == part:
            return fenced(body, f"{{{kind}}}")
    return fenced(to_json(part), "{part}")


def _plain(part: Part) -> tuple[str, str]:
    match part:
        case Thinking():
            return "thinking", _options(opaque=part.opaque) + part.text
        case ToolCall() if not isinstance(part.arguments, str):
            arguments = ", ".join(f"{key}={value!r}" for key, value in part.arguments.items())
            return "call", _options(id=part.id, opaque=part.opaque) + f"{part.name}({arguments})"
        case ToolResult():
            options = _options(id=part.call_id, name=part.name, error=part.is_error or None)
            return "result", options + part.content
    return "", ""


def _options(**options: Any) -> str:
    def written(value: Any) -> str:
        is_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w.-]*", value)
        return value if is_word else to_json(value)

    return "".join(f"#| {k}: {written(v)}\n" for k, v in options.items() if v is not None)


def to_json(value: Any) -> str:
    """One line of JSON that any file can hold."""
    line = json.dumps(encode(value), ensure_ascii=False)
    return line.encode(errors="backslashreplace").decode()
