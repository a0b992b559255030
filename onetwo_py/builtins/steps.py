"""What a run of composables has written so far, and how each step puts that to a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, TypeVar

from onetwo_py.builtins import llm
from onetwo_py.core.content import Chunk, ChunkList, Message
from onetwo_py.core.messages import content_of

T = TypeVar("T")

Item = str | Chunk | Message
Said = tuple[Any, str | Message]
"""A step's value, and what it adds to the page."""


class Page:
    """One run's text, media and turns, and its variables, innermost scope last."""

    __slots__ = ("items", "scopes")

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        self.items: list[Item] = []
        self.scopes = [dict(inputs)]

    @property
    def variables(self) -> dict[str, Any]:
        return self.scopes[-1]

    def store(self, name: str, value: T) -> T:
        for scope in self.scopes:
            scope[name] = value
        return value


def flat(items: Sequence[Any]) -> str | ChunkList:
    """All the content end to end, with no roles."""
    try:
        return "".join(items)
    except TypeError:
        items = [content_of(item) if isinstance(item, Message) else item for item in items]
    if all(isinstance(item, str) for item in items):
        return "".join(items)
    return ChunkList(items).simplified()


def turns(items: Sequence[Any]) -> list[Message]:
    """The content as messages. What has no role is the user's, unless it is only a gap."""
    messages: list[Message] = []
    for is_message, group in groupby(items, lambda item: isinstance(item, Message)):
        if is_message:
            for message in group:
                if messages and message.role == messages[-1].role == "assistant":  # A prefix.
                    message = Message("assistant", [*messages.pop().parts, *message.parts])
                messages.append(message)
        elif str(content := flat(list(group))).strip():
            messages.append(Message("user", content))
    return messages


def _instruction(items: Sequence[Item]) -> list[Message]:
    system = [item for item in items if isinstance(item, Message) and item.role == "system"]
    rest = [item for item in items if item not in system] if system else items
    return [*system, Message("user", flat(rest))]


def _question(items: Sequence[Item]) -> list[Message]:
    """The conversation if it is the assistant's turn, and otherwise one instruction."""
    messages = turns(items)
    return messages if messages and messages[-1].role != "assistant" else _instruction(items)


async def generate_text(items: Sequence[Item], /, **options: Any) -> Said:
    text = await llm.generate_text(flat(items), **options)
    return text, text


async def instruct(
    items: Sequence[Item], /, assistant_prefix: str | None = None, **options: Any
) -> Said:
    text = await llm.instruct(_instruction(items), assistant_prefix, **options)
    return text, Message("assistant", (assistant_prefix or "") + text)


async def chat(items: Sequence[Item], /, **options: Any) -> Said:
    reply = await llm.chat.reply(turns(items), **options)
    return reply.text, reply.message


async def select(items: Sequence[Item], /, options: Sequence[str]) -> Said:
    has_roles = any(isinstance(item, Message) and item.role != "assistant" for item in items)
    choice = await llm.select(_question(items) if has_roles else flat(items), options)
    return choice, choice


async def generate_object(items: Sequence[Item], /, cls: Any, **options: Any) -> Said:
    from onetwo_py.builtins import schemas

    value = await llm.generate_object(_question(items), cls, **options)
    return value, Message("assistant", schemas.text_of(value))
