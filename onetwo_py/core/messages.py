"""Reading the many things that callers pass as a prompt or as messages."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from onetwo_py.core.content import (
    Chunk,
    ChunkList,
    Content,
    Message,
    Reply,
    ToolCall,
    ToolResult,
)


class HasMessages(Protocol):
    """Anything that stands for messages, such as a `Prompt`."""

    def to_messages(self) -> Sequence[Message]: ...


MessagesLike: TypeAlias = (
    Content | Message | Reply | Mapping[str, Any] | HasMessages | Sequence["MessagesLike"]
)

_ROLE_ALIASES = {"developer": "system", "model": "assistant"}
_DICT_KEYS = frozenset({"role", "content", "tool_calls", "tool_call_id"})


def as_messages(given: MessagesLike) -> list[Message]:
    """A new list of messages. Bare text is the user's; in a list, media join the text beside it."""
    if type(given) is list and {*map(type, given)} == {Message}:
        return given.copy()
    if isinstance(given, str | Chunk | ChunkList):
        return [Message("user", given)]
    if isinstance(given, Message):
        return [given]
    if isinstance(given, Reply):
        return [given.message]
    if isinstance(given, Mapping):
        return [_from_dict(given)]
    if hasattr(given, "to_messages"):
        return list(given.to_messages())
    if isinstance(given, bytes) or not isinstance(given, Iterable):
        return [Message("user", given)]  # Raises the error that says what content may be.
    items: list[Any] = list(given)
    if all(isinstance(item, Content) for item in items) and any(
        not isinstance(item, str) for item in items
    ):
        return [Message("user", items)]
    return [message for item in items for message in as_messages(item)]


def as_prompt(given: MessagesLike) -> str | ChunkList | list[Message]:
    """A `str` for text, a `ChunkList` with media, and messages only where roles matter."""
    if isinstance(given, str):
        return given
    messages = as_messages(given)
    if len(messages) == 1 and messages[0].role == "user":
        return content_of(messages[0])
    return messages


def as_content(given: MessagesLike) -> str | ChunkList:
    """A prompt with no roles: a `str` unless it holds media."""
    prompt = as_prompt(given)
    if not isinstance(prompt, list):
        return prompt
    if len(prompt) != 1:
        raise TypeError(
            f"This takes one prompt, not {len(prompt)} messages. Use llm.chat for turns, "
            "or ot.map for a call on each."
        )
    return content_of(prompt[0])


def content_of(message: Message) -> str | ChunkList:
    """A message's text and media."""
    if isinstance(message.content, str):
        return message.content
    return ChunkList(part for part in message.content if isinstance(part, Chunk)).simplified()


def _from_dict(data: Mapping[str, Any]) -> Message:
    unknown = [key for key, value in data.items() if key not in _DICT_KEYS and value]
    if "role" not in data or unknown or not (data.keys() & {"content", "tool_calls"}):
        raise ValueError(
            f"A message as a dict has a 'role' and a 'content', but this has {list(data)}."
        )
    role: Any = _ROLE_ALIASES.get(data["role"], data["role"])
    content: Any = "" if data.get("content") is None else data["content"]
    if isinstance(content, list):
        content = [p["text"] if isinstance(p, Mapping) and "text" in p else p for p in content]
    if role == "tool":
        content = ToolResult(data.get("tool_call_id", ""), Message(role, content).text)
    calls = [
        ToolCall(call["function"]["name"], call["function"]["arguments"], call.get("id", ""))
        for call in data.get("tool_calls") or ()
    ]
    return Message(role, [content, *calls] if calls else content)
