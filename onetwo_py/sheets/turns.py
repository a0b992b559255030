"""Putting what a sheet holds together into messages."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from onetwo_py.core.content import Chunk, Message, Part, Role, Thinking, ToolCall, ToolResult
from onetwo_py.sheets.records import UNNAMED
from onetwo_py.sheets.syntax import Heading, SheetError, trim

Item = Heading | str | Part | dict[str, Any]
"""The start of a turn, a piece of text, any other part of a message, or the data of a note."""


@dataclass(slots=True)
class Turn:
    """What stands under one heading. Each item has the line of the sheet that gave it."""

    line: int
    role: Role
    items: list[tuple[int, Item]] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not _Assembly([self]).groups


def role_of(part: Part, turn: Role) -> Role:
    """Whose `part` is, in a turn of this role."""
    if isinstance(part, ToolResult):
        return "tool"
    return "assistant" if isinstance(part, Thinking | ToolCall) else turn


def split_turns(items: Iterable[tuple[int, Item]]) -> list[Turn]:
    """The turns, of which the first is the user's text before any heading."""
    turns = [Turn(0, "user")]
    for line, item in items:
        if isinstance(item, Heading):
            turns.append(Turn(line, item.role))
        else:
            turns[-1].items.append((line, item))
    return turns


def messages_of(turns: Iterable[Turn], *, to_send: bool = False) -> list[Message]:
    """The transcript. With `to_send`, a call without its result is an error, and the reverse."""
    assembly = _Assembly(turns)
    if to_send and (unpaired := [*assembly.unpaired, *assembly.unanswered()]):
        raise min(unpaired, key=lambda error: error.line or 0)
    return [Message(role, parts) for role, parts in assembly.groups]


class _Assembly:
    def __init__(self, turns: Iterable[Turn]) -> None:
        self.groups: list[tuple[Role, list[Part]]] = []
        self.unpaired: list[SheetError] = []
        self._waiting: dict[str, tuple[int, ToolCall]] = {}
        for turn in turns:
            self._add_turn(turn)

    def _add_turn(self, turn: Turn) -> None:
        self._turn = turn.role
        self._role: Role | None = None
        self._pinned = False
        self._text: list[str] = []
        for line, item in turn.items:
            if isinstance(item, str):
                self._text.append(item)
            elif isinstance(item, dict):
                self._end_text(item.get("before", ""), item.get("after", ""), item.get("opaque"))
                if "message" in item:
                    self._role, self._pinned = None, bool(item["message"])
                    if self._pinned:
                        self._start(item["message"])
            elif not isinstance(item, Heading):
                self._end_text()
                self._add(item, line)
        self._end_text()

    def _end_text(self, before: str = "", after: str = "", opaque: Any = None) -> None:
        if text := before + trim("".join(self._text))[1] + after:
            self._add(Chunk(text, opaque=opaque), 0)
        self._text.clear()

    def _start(self, role: Role) -> None:
        if role != "tool":
            self.unpaired += self.unanswered()
            self._waiting.clear()
        self._role = role
        self.groups.append((role, []))

    def _add(self, part: Part, line: int) -> None:
        role = role_of(part, self._turn)
        if not self._pinned and (role != self._role or role == "tool"):
            self._start(role)
        if isinstance(part, ToolCall):
            if part.id == UNNAMED:
                part = replace(part, id=f"call_{len(self.groups)}_{len(self._waiting)}_typed")
            self._waiting[part.id] = line, part
        elif isinstance(part, ToolResult):
            part = self._answer(part, line)
        self.groups[-1][1].append(part)

    def _answer(self, result: ToolResult, line: int) -> ToolResult:
        if result.call_id == UNNAMED and self._waiting:
            _, call = next(iter(self._waiting.values()))
            result = replace(result, call_id=call.id, name=result.name or call.name)
        if not self._waiting.pop(result.call_id, None):
            problem = "This result answers no call just above it. Delete it, or put the call back."
            self.unpaired.append(SheetError(problem, line + 1))
        return result

    def unanswered(self) -> list[SheetError]:
        problem = "This call has no result. Delete it, or write a {result} block right after it."
        return [SheetError(problem, line + 1) for line, _ in self._waiting.values()]
