"""Where a memory hangs each new exchange, and which ones it gives back."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import TYPE_CHECKING, Protocol

from onetwo_py.agents.memory_nodes import Node, excerpt, fit
from onetwo_py.builtins import llm
from onetwo_py.core import streaming
from onetwo_py.core.content import Message
from onetwo_py.core.dispatch import previewing
from onetwo_py.core.errors import OneTwoError

if TYPE_CHECKING:
    from onetwo_py.retrieval import Index

_NEW = "a new topic"
_EXCERPT = 200
_HITS = 8
"""How many passages to ask for, for each exchange wanted: a long one has many."""


class NodeSelector(Protocol):
    """The policy of a `ChatMemory`. `nodes` are all its exchanges, oldest first."""

    async def parent(self, nodes: Sequence[Node], question: str) -> int | None:
        """The id of the exchange that `question` continues, or `None` to start a thread."""

    async def recall(self, nodes: Sequence[Node], query: str) -> list[Message]:
        """The messages to send before `query`."""


def _check_counts(selector: object, **least: int) -> None:
    for name, minimum in least.items():
        value = getattr(selector, name)
        unlimited = value is None and name in ("max_messages", "max_tokens")
        if not unlimited and (not isinstance(value, int) or value < minimum):
            raise ValueError(f"{name} is a whole number from {minimum} up, not {value!r}.")


@dataclass(frozen=True, slots=True)
class LinearNodeSelector:
    """One chain. It recalls the latest whole exchanges that fit both limits; `None` is no limit."""

    max_messages: int | None = 20
    max_tokens: int | None = None

    def __post_init__(self) -> None:
        _check_counts(self, max_messages=2, max_tokens=1)

    async def parent(self, nodes: Sequence[Node], question: str) -> int | None:
        return nodes[-1].id if nodes else None

    async def recall(self, nodes: Sequence[Node], query: str) -> list[Message]:
        return fit(reversed(nodes), self.max_messages, self.max_tokens)


@dataclass(slots=True, kw_only=True)
class LLMNodeSelector:
    """A tree. The model chooses which of `max_candidates` exchanges a new one continues, if any.

    It recalls the `k` most relevant exchanges and the `recent` latest, with those that led to
    them. `index` holds their embeddings: give it a file to keep them from one run to the next.
    """

    k: int = 2
    recent: int = 1
    max_candidates: int = 8
    max_messages: int | None = 40
    max_tokens: int | None = None
    embed: bool = True
    index: Index | None = field(default=None, compare=False)
    _indexed: dict[int, tuple[Node, str]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    _recalled: tuple[str, Node | None, Sequence[Node]] = field(
        default=("", None, ()), init=False, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        _check_counts(self, k=1, recent=0, max_candidates=1, max_messages=2, max_tokens=1)

    async def parent(self, nodes: Sequence[Node], question: str) -> int | None:
        if not nodes or not question.strip():
            return nodes[-1].id if nodes else None
        try:
            candidates = await self._candidates(nodes, question)
            labels = {f"exchange {n}": node for n, node in enumerate(candidates, 1)}
            with streaming.Redirect(None):
                choice = await llm.select(_question(labels, len(nodes), question), [*labels, _NEW])
        except OneTwoError as error:  # The reply has been paid for, and must not be lost to this.
            warnings.warn(
                f"The exchange continues the latest, as none was chosen: {error}", stacklevel=1
            )
            return nodes[-1].id
        return None if choice == _NEW else labels[choice].id

    async def recall(self, nodes: Sequence[Node], query: str) -> list[Message]:
        if not nodes:
            return []
        latest, relevant = nodes[-1], await self._relevant(nodes, query)
        if not previewing.get():  # The turn ends with a search for the same words: pay once.
            self._recalled = query, latest, relevant
        found = [*nodes[: -self.recent - 1 : -1], *relevant[: self.k]]
        # Nearest first, so that a budget leaves out the far ends of the paths.
        generations = zip_longest(*(_path(nodes, node) for node in found))
        wanted = (node for generation in generations for node in generation if node)
        return fit(wanted, self.max_messages, self.max_tokens)

    async def _candidates(self, nodes: Sequence[Node], question: str) -> list[Node]:
        """The most relevant exchanges, then the latest. A small model tends to take the first."""
        count, (query, latest, relevant) = self.max_candidates, self._recalled
        if len(nodes) == 1 or count == 1:
            return [nodes[-1]]
        if query != question or latest is not nodes[-1]:
            relevant = await self._relevant(nodes, question)
        ids = dict.fromkeys(n.id for n in [*relevant[: count // 2], *nodes[: -count - 1 : -1]])
        return [nodes[number] for number in list(ids)[:count]]

    async def _relevant(self, nodes: Sequence[Node], query: str) -> list[Node]:
        from onetwo_py.retrieval import Document, Index

        if self.index is None:
            self.index = Index(embed=self.embed)
        nodes, known = nodes[:], dict(self._indexed) if previewing.get() else self._indexed
        fresh = [
            (node, Document("\n\n".join(message.text for message in node.messages)))
            for node in nodes
            if known.get(id(node), [None])[0] is not node
        ]
        if fresh:
            await self.index.add(document for _, document in fresh)
            known |= {id(node): (node, document.id) for node, document in fresh}
        # Only this memory's own are searched, so that many memories can share one index.
        own = {known[id(node)][1]: node for node in nodes}
        where = None if len(own) == len(self.index) else {"id": list(own)}
        hits = await self.index.search(query, _HITS * max(self.k, self.max_candidates // 2), where)
        return [own[name] for name in dict.fromkeys(hit.id for hit in hits) if name in own]


def _path(nodes: Sequence[Node], node: Node) -> Iterator[Node]:
    yield node
    while node.parent is not None:
        yield (node := nodes[node.parent])


def _question(labels: dict[str, Node], now: int, question: str) -> str:
    def quoted(text: str) -> str:
        return json.dumps(excerpt(text, _EXCERPT), ensure_ascii=False)

    listed = "\n".join(
        f"{label}: the user said {quoted(node.question)}, and was told {quoted(node.reply)} "
        + ("(just now)" if node.id == now - 1 else f"({now - node.id} turns ago)")
        for label, node in labels.items()
    )
    return (
        f"Here are earlier exchanges of a conversation.\n\n{listed}\n\n"
        f"The user now says {quoted(question)}\n\n"
        f"Which exchange does that follow on from, or is it {_NEW}? Of several on its topic, "
        "choose the latest. The message follows on from:\n"
    )
