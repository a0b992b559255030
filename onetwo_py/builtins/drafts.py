"""A template's output on its way to messages: text, with turns and media held beside it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from onetwo_py.core.content import Chunk, ChunkList, Message, Role
from onetwo_py.core.errors import OneTwoError
from onetwo_py.core.messages import content_of

ROLES: tuple[Role, ...] = ("system", "user", "assistant")
"""The roles that a template can write. A tool's turn needs a call to answer."""

Turn = tuple[Role | None, list[Any]]
"""A role, or `None` outside any role block, and its text and media, with text at both ends."""

current: ContextVar[Draft] = ContextVar("draft")


class TemplateError(OneTwoError, ValueError):
    """A template is missing or malformed, or uses a name that nothing defines."""


class Kept(str):
    """A value's text, whose outer whitespace is never trimmed as the template's own is."""

    __slots__ = ()

    def __str__(self) -> str:
        return self


@dataclass(frozen=True, slots=True)
class Switch:
    """What a role tag outputs: the start of a turn, or with `None` its end."""

    role: Role | None


class Draft:
    """One rendering. Jinja passes only text around, so anything else goes by a ticket.

    Tickets carry a random mark that is made for this rendering, so no value can hold one.
    """

    __slots__ = ("_held", "_mark", "_switches", "role", "sources")

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}
        """The hash of each template that took part, by name."""
        self.role: Role | None = None
        self._held: dict[str, str | Chunk | Switch] = {}
        self._switches: dict[Role | None, str] = {}
        self._mark = ""

    def hold(self, item: str | Chunk | Switch) -> str:
        # Digits, which a filter that changes letter case leaves alone.
        self._mark = self._mark or f"{int.from_bytes(os.urandom(16)):040}"
        self._held[number := f":{len(self._held)}:"] = item
        return f"{self._mark}{number}{self._mark}"

    def switch(self, role: Role | None) -> str:
        """The ticket that opens a turn, or with `None` closes it."""
        if role and self.role:
            raise TemplateError(f"The {role} turn opens inside the {self.role} turn.")
        self.role = role
        if role not in self._switches:
            self._switches[role] = self.hold(Switch(role))
        return self._switches[role]

    def turns(self, pieces: Iterable[str], *, trim_loose: bool = True) -> list[Turn]:
        """The turns, without the template's own whitespace at their ends."""
        text = self._join(pieces)
        if not self._mark:
            text = text.strip() if trim_loose else text
            return [(None, [text])] if text else []
        first, *rest = text.split(self._mark)
        turns: list[Turn] = [(None, [first])]
        for ticket, after in zip_longest(rest[::2], rest[1::2]):
            if after is None or (item := self._held.get(ticket)) is None:
                raise TemplateError("A filter has cut up text that holds a turn or an image.")
            if isinstance(item, Switch):
                turns.append((item.role, [after]))
            else:
                turns[-1][1].extend((item, after))
        unfinished = turns[-1][1] if self.role else None
        kept = []
        for role, parts in turns:
            is_gap = len(parts) == 1 and len(turns) > 1 and not parts[0].strip()
            if role or trim_loose or is_gap:
                parts[0] = parts[0].lstrip()
                if parts is not unfinished:
                    parts[-1] = parts[-1].rstrip()
            # An empty answer in an example is still a turn; an empty system prompt is none.
            if any(parts) or (role in ("user", "assistant") and parts is not unfinished):
                kept.append((role, parts))
        return kept

    def _join(self, pieces: Iterable[str]) -> str:
        return "".join([piece if type(piece) is str else self._keep(piece) for piece in pieces])

    def _keep(self, piece: str) -> str:
        if self._mark and self._mark in piece:  # A macro's output, with turns or media in it.
            return piece
        return self.hold(piece) if piece != piece.strip() else piece


def concat(pieces: Iterable[str]) -> str:
    """Joins a macro's output. If it has turns, which will be trimmed, its values are set apart."""
    text, draft = "".join(pieces := list(pieces)), current.get(None)
    return draft._join(pieces) if draft and draft._mark and draft._mark in text else text


def check_media(turns: list[Turn], variables: Mapping[str, Any]) -> None:
    """Refuses an image that a filter or `~` has turned into the words that describe it."""
    texts = [part for _, parts in turns for part in parts if isinstance(part, str)]
    # One character is found many times faster than a word.
    for text in [text for text in texts if ">" in text and " bytes>" in text]:
        for name, value in variables.items():
            for item in value if type(value) in (list, tuple, ChunkList) else [value]:
                if type(item) is Chunk and not item.is_text and str(item) in text:
                    raise TemplateError(
                        f"A filter or `~` has turned {item} into text. Write {{{{ {name} }}}}."
                    )


def write(value: Any) -> Any:
    """What stands in the text for `{{ value }}`. A message gives its content, never its role."""
    if type(value) is not str:
        if type(value) is Switch:
            return current.get().switch(value.role)
        if type(value) is int or hasattr(type(value), "__html__"):
            return value
        if (content := content_in(value)) is not None:
            hold = current.get().hold
            value = "".join([str(c) if c.is_text else hold(c) for c in content])
        else:
            value = str(value)
    return Kept(value) if value[:1].isspace() or value[-1:].isspace() else value


def content_in(value: Any) -> ChunkList | None:
    """The text and media in a chunk, a message, a `Prompt` or a list with media; else `None`."""
    if hasattr(type(value), "to_messages"):
        value = value.to_messages()
    if isinstance(value, list | tuple):
        if value and all(isinstance(item, Message) for item in value):
            if len(value) > 1:
                raise TemplateError(
                    "A value cannot bring turns of its own. Pass them beside the template, "
                    "as in llm.chat([*history, question(...)])."
                )
            value = value[0]
        elif any(isinstance(item, Chunk | ChunkList) for item in value):
            return ChunkList(value)
    if isinstance(value, Message):
        return ChunkList(value.text if value.tool_results else content_of(value))
    return ChunkList(value) if isinstance(value, Chunk | ChunkList) else None
