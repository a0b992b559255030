"""What makes two requests the same, and how two that are not differ."""

from __future__ import annotations

import hashlib
import heapq
import json
from collections.abc import Iterable, Iterator
from typing import Any

from onetwo_py.core.content import Message
from onetwo_py.core.request import Request
from onetwo_py.core.serial import encode

_TRANSPORT = ("stream", "stream_options")
_MAX_DIFF_LINES, _MAX_LINE = 40, 200

dump = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def identify(request: Request) -> str:
    """All that decides the reply, as JSON. Whether it is streamed is no part of that."""
    identity: dict[str, Any] = {
        "builtin": request.builtin,
        "model": request.model,
        "endpoint": request.endpoint,
    }
    if request.body is not None:
        identity["body"] = {k: v for k, v in request.body.items() if k not in _TRANSPORT}
        if "stop" in request.options:  # It may be applied here, and so be missing from the body.
            identity["stop"] = request.options["stop"]
        return dump(identity)
    given = request.input
    if request.builtin == "chat":  # Which template wrote a message does not matter.
        given = [Message(m.role, m.content) if m.source else m for m in given]
    identity |= {"input": encode(given), "options": encode(request.options)}
    if request.formatted is not None:
        identity["formatted"] = request.formatted
    return dump(identity)


def key_of(identity: str) -> bytes:
    return hashlib.blake2b(identity.encode(), digest_size=16).digest()


def difference(identity: str, stored: Iterable[str]) -> str | None:
    """A diff from the nearest of `stored` to `identity`, if there is any to compare with."""
    import difflib

    words = _words(identity)
    nearest = heapq.nsmallest(1, stored, key=lambda other: len(words ^ _words(other)))
    if not nearest:
        return None
    old, new = (list(_lines(json.loads(text), "")) for text in (nearest[0], identity))
    diff = list(difflib.unified_diff(old, new, "stored", "requested", n=1, lineterm=""))
    changed = [line[1:] for line in diff[2:] if line[0] in "+-"]
    shown = [_around_change(line, changed) for line in diff if not line.startswith("@@")]
    return "\n".join(shown[:_MAX_DIFF_LINES] + ["..."] * (len(shown) > _MAX_DIFF_LINES))


def _words(identity: str) -> set[str]:
    return set(identity.replace('"', " ").replace("\\n", " ").split())


def _lines(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, dict | list) and value:
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _lines(item, f"{path}.{name}")
    else:
        for line in value.splitlines(True) or [""] if isinstance(value, str) else [value]:
            yield f"{path[1:]}: {line!r}"


def _around_change(line: str, changed: list[str]) -> str:
    """A long line, cut down to where it first differs from its counterpart."""
    if len(line) <= _MAX_LINE:
        return line
    others = (other for other in changed[:_MAX_DIFF_LINES] if other != line[1:])
    same = max((_shared_length(line[1:], other) for other in others), default=0)
    start = same - _MAX_LINE // 2
    if start <= 60:
        return f"{line[: _MAX_LINE + 60]}..."
    return f"{line[:60]}...{line[start : start + _MAX_LINE]}..."


def _shared_length(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))
