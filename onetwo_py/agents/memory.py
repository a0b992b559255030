"""A conversation's past as a tree of exchanges, from which each turn recalls a part."""

from __future__ import annotations

import dataclasses
import re
from itertools import pairwise
from typing import Any, Self
from weakref import WeakKeyDictionary

from onetwo_py.agents.memory_nodes import Node, excerpt
from onetwo_py.agents.memory_selectors import LinearNodeSelector, LLMNodeSelector, NodeSelector
from onetwo_py.agents.transcript import read, starts_of_turns
from onetwo_py.core import files
from onetwo_py.core.content import Message, ToolResult
from onetwo_py.core.dispatch import Preview, previewing
from onetwo_py.core.errors import FormatError
from onetwo_py.core.executing import Executable
from onetwo_py.core.messages import MessagesLike

_KIND, _VERSION = "memory", 1
_SELECTORS: dict[str, Any] = {"linear": LinearNodeSelector, "llm": LLMNodeSelector}
_LABEL = 48

_in_previews: WeakKeyDictionary[Preview, dict[ChatMemory, list[Node]]] = WeakKeyDictionary()


class ChatMemory:
    """Keeps every exchange. Its `node_selector` links them, and chooses which to send again.

    >>> bot = SimpleBot("Be brief.", memory=ChatMemory(LinearNodeSelector(max_tokens=2000)))
    """

    def __init__(self, node_selector: NodeSelector | None = None) -> None:
        self.node_selector = LinearNodeSelector() if node_selector is None else node_selector
        if isinstance(node_selector, type) or not hasattr(self.node_selector, "recall"):
            raise TypeError(
                f"Expected a selector, such as LLMNodeSelector(), not {node_selector!r}."
            )
        self._kept: list[Node] = []

    @property
    def _nodes(self) -> list[Node]:
        """Inside a preview, a copy that lasts as long as the preview does."""
        if (preview := previewing.get()) is None:
            return self._kept
        return _in_previews.setdefault(preview, {}).setdefault(self, self._kept[:])

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Every exchange, oldest first."""
        return tuple(self._nodes)

    @property
    def messages(self) -> list[Message]:
        return [message for node in self._nodes for message in node.messages]

    def append(
        self, messages: MessagesLike | ToolResult, reply: Any = None, *, to: Node | None = None
    ) -> Executable[Node]:
        """Stores an exchange, or a whole history, or a question and its `reply`.

        A reply or a result that comes alone joins the latest question, or the node `to`.
        """
        given = read(messages)
        if isinstance(reply, str) or hasattr(reply, "sources"):
            given.append(Message("assistant", str(reply)))
        elif reply is not None:
            given += read(getattr(reply, "new_messages", reply))
        if not given:
            raise ValueError("There is nothing to remember. Pass a message.")
        return Executable(self._append, given, to)

    async def _append(self, given: list[Message], to: Node | None) -> Node:
        nodes = self._nodes
        for start, end in pairwise(sorted({0, *starts_of_turns(given), len(given)})):
            said = tuple(given[start:end])
            if nodes and said[0].role in ("assistant", "tool"):
                before = nodes[to.id if to else -1]
                node = nodes[before.id] = Node(before.id, before.parent, before.messages + said)
            else:
                question = Node(0, None, said).question
                parent = to.id if to else await self.node_selector.parent(nodes, question)
                if parent is not None and parent not in range(len(nodes)):
                    raise ValueError(f"This memory has no node {parent!r} to continue.")
                nodes.append(node := Node(len(nodes), parent, said))
            to = to and node
        return node

    def retrieve(self, query: str = "") -> Executable[list[Message]]:
        """The earlier messages to send before `query`: in order, and each call with its result."""

        async def retrieve(query: str) -> list[Message]:
            return await self.node_selector.recall(self._nodes, query)

        return Executable(retrieve, query)

    def copy(self) -> Self:
        """A memory with the same past and a future of its own, as for `Chat.fork`."""
        twin = type(self)(self.node_selector)
        twin._kept = self._nodes[:]
        return twin

    def save(self, path: files.StrPath) -> None:
        """Stores the exchanges, their links and the selector's settings as JSON."""
        selector: Any = self.node_selector
        stored = {"kind": next((k for k, c in _SELECTORS.items() if type(selector) is c), None)}
        if stored["kind"]:
            names = [f.name for f in dataclasses.fields(selector) if f.compare]
            stored |= {name: getattr(selector, name) for name in names}
        nodes = [{"parent": node.parent, "messages": node.messages} for node in self._nodes]
        files.save_json(path, _KIND, _VERSION, {"selector": stored, "nodes": nodes})

    @classmethod
    def load(cls, path: files.StrPath, node_selector: NodeSelector | None = None) -> Self:
        """The memory that `save` stored. A selector of your own class must be given again."""
        stored = files.load_json(path, _KIND, _VERSION)
        try:
            settings = dict(stored["selector"])
            if (kind := settings.pop("kind")) and node_selector is None:
                node_selector = _SELECTORS[kind](**settings)
            nodes = [_node(number, **fields) for number, fields in enumerate(stored["nodes"])]
        except (KeyError, TypeError, ValueError) as error:
            raise FormatError(f"{path} is a damaged memory: {error!r}.") from error
        if node_selector is None:
            raise ValueError(f"{path} was made with a selector of your own. Pass it to load.")
        memory = cls(node_selector)
        memory._kept = nodes
        return memory

    def to_mermaid(self) -> str:
        """The tree as a Mermaid flowchart, with each reply under its question."""
        lines = ["flowchart TD"]
        for node in self._nodes:
            calls = dict.fromkeys(c.name for message in node.messages for c in message.tool_calls)
            arrow = f"-->|{_label(', '.join(calls))}|" if calls else "-->"
            question, reply = _label(node.question), _label(node.reply)
            lines.append(f"q{node.id}[{question}] {arrow} a{node.id}({reply})")
            if node.parent is not None:
                lines.append(f"a{node.parent} --> q{node.id}")
        return "\n    ".join(lines)

    def _repr_markdown_(self) -> str:
        return f"```mermaid\n{self.to_mermaid()}\n```"

    def __repr__(self) -> str:
        threads = sum(node.parent is None for node in self._nodes)
        return f"<ChatMemory: exchanges={len(self._nodes)}, threads={threads}>"


def _node(number: int, parent: int | None, messages: list[Message]) -> Node:
    linked = parent is None or (type(parent) is int and 0 <= parent < number)
    if not linked or not all(type(message) is Message for message in messages):
        raise ValueError(f"exchange {number} has a wrong parent or message")
    return Node(number, parent, tuple(messages))


def _label(text: str) -> str:
    plain = re.sub(r"[^\w .,?!'…-]", lambda sign: f"#{ord(sign[0])};", excerpt(text, _LABEL))
    return f'"{plain or "…"}"'
