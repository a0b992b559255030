"""Nodes that work on one shared state, and labelled edges that say which comes next."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, Generic, TypeVar

from onetwo_py.core import tracing
from onetwo_py.core.errors import OneTwoError, StepLimitError, suggest
from onetwo_py.core.executing import Executable, make_executable, parallel, resolve

S = TypeVar("S")

END = "(end)"
"""Where an edge leads to finish a run."""

Edges = Mapping[str, str | Mapping[Any, str]]
"""For each node, the one that always follows it, or the one that follows each label."""


class GraphError(OneTwoError, ValueError):
    """A graph is wired wrongly."""


class Graph(Generic[S]):
    """A node is a sync or async function of the state, which gives the label of an edge.

    With a list of labels, those branches run at once, and a node where they meet runs once.
    A run starts at `start`, or the first node, and gives the state.

    >>> graph = Graph(
    ...     {"write": write, "judge": judge},
    ...     {"write": "judge", "judge": {"again": "write", "good": END}},
    ... )
    >>> ot.run(graph({"topic": "rain"}))
    """

    def __init__(
        self,
        nodes: Mapping[str, Callable[[S], object]],
        edges: Edges,
        *,
        start: str | None = None,
        max_steps: int = 100,
    ) -> None:
        if not isinstance(nodes, Mapping) or not nodes or max_steps < 1:
            raise GraphError("A graph needs a dict of nodes by name, and max_steps from 1 up.")
        self.nodes = MappingProxyType(dict(nodes))
        self.edges: Edges = MappingProxyType(
            {
                a: MappingProxyType(dict(b)) if isinstance(b, Mapping) else b
                for a, b in edges.items()
            }
        )
        self.start, self.max_steps = next(iter(nodes)) if start is None else start, max_steps
        self._check()

    def arrows(self, name: str) -> list[tuple[Any, str]]:
        """Each label and target that leads on from a node. A lone edge has the label `None`."""
        out = self.edges.get(name, {})
        return list(out.items()) if isinstance(out, Mapping) else [(None, out)]

    def _check(self) -> None:
        for name in (self.start, *self.edges):
            if name not in self.nodes:
                raise GraphError(f"There is no node {name!r}. {suggest(str(name), self.nodes)}")
        sources: dict[str, list[str]] = {name: [] for name in (*self.nodes, END)}
        for name, node in self.nodes.items():
            if not isinstance(name, str) or name == END or not callable(node):
                raise GraphError(f"A node is a name and a function, not {name!r}: {node!r:.80}.")
            if not self.arrows(name):
                raise GraphError(f"No edge leaves {name!r}. Lead it to a node, or to END.")
            for _, target in self.arrows(name):
                if not isinstance(target, str) or target not in sources:
                    raise GraphError(
                        f"An edge leads from {name!r} to {target!r}, which is neither a node nor "
                        f"the constant END. {suggest(str(target), self.nodes)}"
                    )
                sources[target].append(name)
        if lost := self.nodes.keys() - self._beyond(self.start) - {self.start}:
            raise GraphError(f"No path leads to {min(lost)!r}. Add an edge to it, or remove it.")
        if stuck := self.nodes.keys() - _spread(END, sources.__getitem__):
            raise GraphError(f"No path leads from {min(stuck)!r} to END. Add an edge that does.")

    def _beyond(self, name: str, wall: str | None = None) -> set[str]:
        """The nodes that a run could get to from `name`, without going on through `wall`."""
        return _spread(name, lambda n: [] if n == wall else [to for _, to in self.arrows(n)])

    def replace(
        self, nodes: Mapping[str, Callable[[S], object]] | None = None, edges: Edges | None = None
    ) -> Graph[S]:
        """A graph with these nodes and edges added, or in the place of those with their names."""
        return Graph(
            {**self.nodes, **(nodes or {})},
            rewired(self.edges, edges or {}),
            start=self.start,
            max_steps=self.max_steps,
        )

    @make_executable
    async def __call__(self, state: S) -> S:
        due, fork = [self.start], self.start
        visit = functools.partial(self._visit, state=state)  # A cache knows a branch by its name.
        for _ in range(self.max_steps):
            if len(due) == 1:
                fork, waiting = due[0], []
                found = [await visit(fork)]
            else:
                waiting = self._held_back(due, fork)
                visits = [Executable(visit, n) for n in due if n not in waiting]
                found = await parallel(*visits)
            following = dict.fromkeys([*waiting, *(name for names in found for name in names)])
            if not (due := [name for name in following if name != END]):
                return state
        raise StepLimitError(
            f"The graph had not ended after max_steps={self.max_steps}, with {due[0]!r} next. "
            "Raise the limit, or look for a loop that never leaves."
        )

    def _held_back(self, due: list[str], fork: str) -> list[str]:
        """The nodes that another branch from `fork` may yet come to."""
        beyond = {name: self._beyond(name, fork) for name in due}
        return [a for a in due if any(a in beyond[b] and b not in beyond[a] for b in due)]

    async def _visit(self, name: str, state: S) -> list[str]:
        if tracing.listening():
            with tracing.Span(name) as span:
                given = span.gives(await resolve(self.nodes[name](state)))
        else:
            given = await resolve(self.nodes[name](state))
        if isinstance(out := self.edges[name], str):
            return [out]
        labels = given if isinstance(given, list) and given else [given]
        try:
            return [out[label] for label in labels]
        except (KeyError, TypeError):
            raise GraphError(
                f"The node {name!r} gave {given!r:.80}, but its edges are labelled "
                f"{', '.join(map(repr, out))}. Give one of those, or add an edge."
            ) from None

    def to_mermaid(self) -> str:
        """The graph as a Mermaid flowchart."""
        from onetwo_py.agents.drawing import mermaid

        return mermaid(self)

    def to_svg(self) -> str:
        """The graph as a picture that needs no script and no network."""
        from onetwo_py.agents.drawing import svg

        return svg(self)

    _repr_svg_ = to_svg

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (dict(self.nodes), rewired({}, self.edges), self.start, self.max_steps)

    def __repr__(self) -> str:
        return f"<Graph of {', '.join(self.nodes)}>"


def _rebuild(nodes: Any, edges: Edges, start: str, max_steps: int) -> Graph[Any]:
    return Graph(nodes, edges, start=start, max_steps=max_steps)


def rewired(edges: Edges, changes: Edges) -> Edges:
    """`edges` with `changes`, label by label."""
    result = dict(edges)
    for name, new in changes.items():
        old = result.get(name)
        kept = old if isinstance(old, Mapping) else {}
        result[name] = {**kept, **new} if isinstance(new, Mapping) else new
    return result


def _spread(origin: str, neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found: set[str] = set()
    stack = [origin]
    while stack:
        fresh = set(neighbours(stack.pop())) - found
        found |= fresh
        stack += fresh
    return found
