"""Reading and cutting a history so that it can always be sent, and what a memory must do."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from typing import Any, Protocol

from onetwo_py.core.content import Message, ToolResult
from onetwo_py.core.messages import MessagesLike, as_messages

FROM_TOOL = "tool result"
"""The `source` of a user message that carries a tool's media, which a result cannot hold."""


class Memory(Protocol):
    """Chooses which earlier turns a `Chat` or a bot sends."""

    def retrieve(self, query: str, /) -> Awaitable[list[Message]]:
        """The turns to send between the system prompt and the new message, `query`."""

    def append(self, messages: Sequence[Message], /) -> Awaitable[object]:
        """Stores one whole exchange: the question, any calls and results, and the reply."""


def read(given: MessagesLike | ToolResult, renderer: Any = None) -> list[Message]:
    """Like `as_messages`, with `renderer` for the prompts."""
    if isinstance(given, ToolResult):
        return [Message("tool", given)]
    if renderer is not None and hasattr(given, "render") and hasattr(given, "to_messages"):
        prompt: Any = given
        return list(prompt.to_messages(renderer))
    if isinstance(given, list | tuple) and any(
        hasattr(item, "render") or isinstance(item, ToolResult) for item in given
    ):
        return [message for item in given for message in read(item, renderer)]
    return as_messages(given)


def read_system(given: MessagesLike | None, renderer: Any = None) -> list[Message]:
    """A system prompt as messages. One with several turns, such as examples, keeps its roles."""
    messages = read(given, renderer) if given else []
    if all(message.role == "user" for message in messages):
        return [Message("system", message.content, message.source) for message in messages]
    return messages


def cut_before(history: Sequence[Message], index: int) -> int:
    """`index`, or the nearest place before it that does not part a call from its result."""
    index = slice(index).indices(len(history))[1]
    while 0 < index < len(history) and (
        history[index].role == "tool" or history[index].source == FROM_TOOL
    ):
        index -= 1
    return index


def starts_of_turns(history: Sequence[Message]) -> list[int]:
    """Where each exchange begins: at the first of each run of messages that the user wrote."""
    own = [message.role == "user" and message.source != FROM_TOOL for message in history]
    return [index for index, is_own in enumerate(own) if is_own and not (index and own[index - 1])]
