"""A transcript as Markdown that reads back as the same transcript, and does nothing else."""

from __future__ import annotations

import hashlib
import mimetypes
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from onetwo_py.builtins.formatting import fenced
from onetwo_py.core.content import Chunk, Message, Part, Role
from onetwo_py.sheets import syntax
from onetwo_py.sheets.records import UNWRITABLE, to_json, write_record
from onetwo_py.sheets.turns import role_of

_TITLES = {"system": "System", "user": "User", "assistant": "LLM"}
_MEDIA = ("image/png", "image/jpeg", "image/gif", "application/pdf", "audio/mpeg", "video/mp4")


def write_turns(messages: Iterable[Message], sheet: Path, *, as_reply: bool = False) -> str:
    """The turns of `sheet`. Media are saved in a folder beside it.

    `as_reply` keeps all under LLM headings, even the user message that brings a tool's image.
    """
    pieces: list[str] = []
    follows: Role | None = None  # The role of the last message, if its parts alone tell that role.
    for message in messages:
        role, parts = message.role, message.parts
        turn: Role = "assistant" if role == "tool" or as_reply else role
        evident = {role_of(part, turn) for part in parts} == {role}
        evident &= role != "tool" or len(parts) == 1
        if not (evident and turn == "assistant" and "tool" in (role, follows) and follows):
            pieces.append(f"# {_TITLES[turn]}")
        if not evident:
            pieces.append(note(message=role))
        for part, following in zip(parts, (*parts[1:], None), strict=False):
            pieces += _write_part(part, _is_text(following), sheet)
        follows = role if evident and turn == "assistant" else None
    return "".join(piece + "\n\n" for piece in pieces)


def note(**fields: Any) -> str:
    """A comment that readers of the rendered page do not see."""
    return syntax.NOTE_START + to_json(fields).replace(">", r"\u003e") + syntax.NOTE_END


def _is_text(part: Part | None) -> bool:
    return isinstance(part, Chunk) and part.content_type == "text/plain"


def _write_part(part: Part, text_follows: bool, sheet: Path) -> Iterator[str]:
    if not isinstance(part, Chunk):
        yield write_record(part)
    elif _is_text(part) and part.content and not UNWRITABLE.search(str(part)):
        before, text, after = syntax.trim(str(part))
        if text:
            yield _harmless(text)
        fields: dict[str, Any] = {k: v for k, v in (("before", before), ("after", after)) if v}
        if part.opaque is not None:
            fields["opaque"] = part.opaque
        if fields or text_follows:
            yield note(**fields)
    elif part.content_type in _MEDIA and isinstance(part.content, bytes) and part.opaque is None:
        yield f"![]({_store(part.content, part.content_type, sheet)})"
    else:
        yield write_record(part)


def _harmless(text: str) -> str:
    """`text`, with a `{verbatim}` fence around each paragraph that could be taken for more."""
    lines, written, done = text.split("\n"), [], 0
    for start, end, unruly in syntax.paragraphs(text):
        paragraph = "\n".join(lines[start:end])
        if unruly or syntax.LOOKS_LIVE.search(paragraph):
            written += [*lines[done:start], fenced(paragraph, "{verbatim}")]
            done = end
    return "\n".join([*written, *lines[done:]])


def _store(data: bytes, content_type: str, sheet: Path) -> str:
    from urllib.parse import quote

    name = hashlib.sha256(data).hexdigest()[:16] + str(mimetypes.guess_extension(content_type))
    file = sheet.with_name(f"{sheet.stem}_files") / name
    if not file.exists() or file.stat().st_size != len(data):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    return quote(f"{file.parent.name}/{name}")
