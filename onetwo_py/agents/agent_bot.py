"""The tool loop as a graph that can be seen and rewired: decide, tool, loop back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

from onetwo_py.agents.bots import Bot, Setup
from onetwo_py.agents.graph import END, Edges, Graph, GraphError, rewired
from onetwo_py.agents.settings import Settings
from onetwo_py.agents.state import TurnState
from onetwo_py.agents.tools import DECIDE, ToolRegistry, Tools
from onetwo_py.core.executing import Executable
from onetwo_py.core.mapping import Failure
from onetwo_py.core.messages import MessagesLike

Node = Callable[[TurnState], object]

ANSWER = "plain answer"
"""The label for a reply with no calls. No tool can have this name."""


class DecideNode:
    """Asks the model what to do. Its labels are the names of the tools called, or `ANSWER`."""

    async def __call__(self, state: TurnState) -> str | list[str]:
        return [call.name for call in await state.decide()] or ANSWER


@dataclass(frozen=True, slots=True)
class ToolNode:
    """Runs the calls of one tool, and gives "done" or "retry".

    Reached with no call, it has the next request call this tool.
    """

    name: str

    async def __call__(self, state: TurnState) -> str:
        if any(call.name == self.name for call in state.calls):
            return "done" if await state.run(self.name) else "retry"
        state.force(self.name)
        return "retry"


class AgentBot(Bot):
    """Works with its tools until the model answers, or a terminal tool gives the result.

    `nodes` and `edges` are added to its `graph`, or take the place of those with their names.

    >>> bot = AgentBot([search, respond_to_user], system_prompt="Check before you answer.")
    >>> ot.run(bot("Who wrote Dune?"))
    """

    def __init__(
        self,
        tools: Tools,
        decide_node: Node | None = None,
        *,
        system_prompt: MessagesLike | None = None,
        nodes: Mapping[str, Node] | None = None,
        edges: Edges | None = None,
        max_steps: int = 1000,
        **setup: Unpack[Setup],
    ) -> None:
        super().__init__(system_prompt, tools=ToolRegistry(tools), **setup)
        if DECIDE in self.tools:
            raise GraphError(f"{DECIDE!r} names the first node. Give the tool another name.")
        own: dict[str, Node] = {DECIDE: decide_node or DecideNode()}
        wiring: dict[str, Any] = {DECIDE: {**{t.name: t.name for t in self.tools}, ANSWER: END}}
        for tool in self.tools:
            after = tool.loopback_name or END
            own[tool.name] = ToolNode(tool.name)
            wiring[tool.name] = {"done": after, "retry": DECIDE}
        self.graph: Graph[TurnState] = Graph(
            {**own, **(nodes or {})}, rewired(wiring, edges or {}), max_steps=max_steps
        )

    if TYPE_CHECKING:  # A terminal tool may give anything.

        def __call__(  # type: ignore[override]
            self, message: MessagesLike, response_format: Any = None, **settings: Unpack[Settings]
        ) -> Executable[Any]: ...

    async def _steps(self, state: TurnState) -> None:
        for tool in state.tools:
            if tool.name not in self.tools:
                raise GraphError(
                    f"{tool!r} has no node. Give an AgentBot its tools when it is made."
                )
        await self.graph(state)
        if state.stop_reason:
            return
        if not state.tool_results:
            raise GraphError(
                "The graph ended with no result. Have a node call state.finish(value)."
            )
        if isinstance(last := state.tool_results[-1], Failure):
            raise last.error
        state.finish(last)

    def to_mermaid(self) -> str:
        return self.graph.to_mermaid()

    def _repr_svg_(self) -> str:
        return self.graph.to_svg()
