"""Turning messages into one prompt, for a model that only completes text."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onetwo_py.core.content import ChunkList, Content, Message
from onetwo_py.core.messages import content_of

_ROLE_MARKER = re.compile(r"(?<=[\r\n])(?=(?:System|User|Assistant):)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Formatted:
    """A prompt, and the text at which the model's turn is over."""

    prompt: Content
    stop: Sequence[str] = ()


Formatter = Callable[[list[Message]], Formatted | Content]
"""Writes messages out. If the last is the assistant's, the prompt ends with its text."""


def default_formatter(messages: list[Message]) -> Formatted:
    """A lone request as `Task:` and `Answer:`; a conversation as a line for each role."""
    turns, prefix = messages, ""
    if messages[-1].role == "assistant":
        turns, prefix = messages[:-1], messages[-1].text
    opening = f" {prefix}" if prefix else ""
    if [turn.role for turn in turns] == ["user"]:
        task = ChunkList(["Task: ", content_of(turns[0]), "\nAnswer:", opening])
        return Formatted(task.simplified(), ["\nTask:"])
    pieces = [ChunkList([f"{turn.role.title()}: ", _inert(turn), "\n"]) for turn in turns]
    prompt = ChunkList([*pieces, "Assistant:", opening]).simplified()
    return Formatted(prompt, ["\nUser:", "\nSystem:", "\nAssistant:"])


def _inert(message: Message) -> ChunkList:
    """The content, with any line that would read as the start of a turn indented."""
    chunks = ChunkList(content_of(message))
    return ChunkList(_ROLE_MARKER.sub("  ", str(c)) if c.is_text else c for c in chunks)


def fenced(body: str, info: str = "") -> str:
    """`body` in a Markdown fence that nothing in it can close."""
    fence = "`" * (max(map(len, re.findall("`+", body)), default=0) + 1)
    return "\n".join(filter(None, [f"{fence:`<3}{info}", body, f"{fence:`<3}"]))
