"""The exchanges that a memory holds, and fitting some of them into a budget."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from onetwo_py.core.content import Message
from onetwo_py.core.request import estimate_tokens


@dataclass(frozen=True, slots=True)
class Node:
    """One exchange: a question, any calls and results, and the reply.

    `id` is its position in the memory, and `parent` is the id of the exchange that it continues.
    """

    id: int
    parent: int | None
    messages: tuple[Message, ...]

    @property
    def question(self) -> str:
        return next((message.text for message in self.messages if message.role == "user"), "")

    @property
    def reply(self) -> str:
        return next((m.text for m in reversed(self.messages) if m.role == "assistant"), "")


def _sendable(messages: Sequence[Message]) -> list[Message]:
    """Without the calls that lack a result, and the results that lack their call."""
    groups: list[list[Message]] = []
    for message in messages:
        if message.role != "tool":
            groups.append([message])
        elif groups and groups[-1][0].tool_calls:
            groups[-1].append(message)
    return [
        message
        for head, *results in groups
        if {c.id for c in head.tool_calls} == {r.call_id for m in results for r in m.tool_results}
        for message in (head, *results)
    ]


def fit(nodes: Iterable[Node], max_messages: int | None, max_tokens: int | None) -> list[Message]:
    """The messages of the first `nodes` that fit, in the order in which they were said.

    An exchange goes whole, or else without any of its calls and results, or not at all.
    """
    room = math.inf if max_messages is None else max_messages
    tokens = math.inf if max_tokens is None else max_tokens
    kept: dict[int, list[Message]] = {}
    for node in nodes:
        if node.id in kept:
            continue
        whole = _sendable(node.messages)
        brief = [message for message in whole if message.role != "tool" and not message.tool_calls]
        for form in (whole, brief):
            cost = 0 if max_tokens is None else estimate_tokens(form)
            if len(form) <= room and cost <= tokens:
                kept[node.id], room, tokens = form, room - len(form), tokens - cost
                break
        else:
            break
    return [message for number in sorted(kept) for message in kept[number]]


def excerpt(text: str, length: int) -> str:
    """The start of `text`, on one line."""
    line = " ".join(text[: length * 4].split())
    return line if len(line) <= length else line[: length - 1] + "…"
