"""Finding the one JSON value in a model's text, among thinking, fences and prose."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

_DECODER = json.JSONDecoder(strict=False)
_THINKING = re.compile(r"\s*<(think|thinking)>.*?(?:</\1>|\Z)", re.DOTALL)
_THINKING_END = re.compile(r"^</think>", re.MULTILINE)
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_START = re.compile(
    rf"(?P<fence>```\w*+\s*+)?[{{\[]|```(?:json)?\s*+(?P<scalar>{_STRING}|[\w.+-]++)\s*+```",
    re.DOTALL | re.IGNORECASE,
)
_TOKEN = re.compile(rf"{_STRING}?|[{{}}\[\]]", re.DOTALL)
_LIKE_JSON = re.compile(r"""[{\[]\s*+(?:["'{}\[\]\d-]|true|false|null|\w++\s*+:|\Z)""")
_LINE_END = re.compile(r"[ \t\r]*+(?:\n|\Z)")
_MORE_ITEMS = re.compile(r"""\s*+,\s*+["{\[\d]""")


class Malformed(ValueError):
    """The text does not hold one JSON value. The message is written for the model."""


def decode(text: str) -> Any:
    """The value that is all of `text`. Line breaks may stand unescaped in its strings."""
    try:
        return _DECODER.decode(text)
    except ValueError as error:
        raise Malformed(f"The JSON is malformed: {error}.") from None
    except RecursionError:
        raise Malformed("The JSON is nested too deeply.") from None


def without_thinking(text: str) -> str:
    """The answer that follows any reasoning. A chat template may have written the opening tag."""
    thinking = _THINKING.match(text) or _THINKING_END.search(text)
    return text[thinking.end() if thinking else 0 :].strip()


def find_json(text: str) -> Any:
    """The value that `text` gives as its answer. It never mends one, or picks among equals.

    A fenced value beats one on lines of its own, which beats one inside a sentence.
    """
    try:
        return decode(text)
    except Malformed:
        text = without_thinking(text)
    try:
        return decode(text)
    except Malformed:
        found = list(_candidates(text))
    if not found:
        raise Malformed("The answer holds no JSON.")
    best = max(standing for standing, _ in found)
    first, *others = (decode(source) for standing, source in found if standing == best)
    if any(other != first for other in others):
        raise Malformed("The answer holds several JSON values. Give exactly one.")
    return first


def _candidates(text: str) -> Iterator[tuple[tuple[bool, ...], str]]:
    """Each outermost value, whole or broken, after how plainly it is meant as the answer."""
    position = 0
    while opening := _START.search(text, position):
        if opening["scalar"]:
            yield (True, True, False), opening["scalar"]
            position = opening.end()
            continue
        start, fenced = opening.end() - 1, bool(opening["fence"])
        starts_line = not start or text[position:start].rstrip(" \t").endswith("\n")
        position = _end_of_brackets(text, start)
        if fenced or _LIKE_JSON.match(text, start):
            # Items that follow show that it was closed too early. With them, it fails to decode.
            end = more.end() if (more := _MORE_ITEMS.match(text, position)) else position
            alone = starts_line and bool(_LINE_END.match(text, position))
            yield (fenced, fenced or alone, text[start] == "{"), text[start:end]


def _end_of_brackets(text: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if not depth:
            return token.end()
    return len(text)
