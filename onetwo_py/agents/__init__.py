"""Tools, chats and agents, all on one loop that calls only builtins."""

from typing import TYPE_CHECKING

from onetwo_py.agents.agent_bot import ANSWER, AgentBot, DecideNode, ToolNode
from onetwo_py.agents.bots import Bot, SimpleBot, StructuredBot, ToolBot
from onetwo_py.agents.calls import ReadyCall, ToolError
from onetwo_py.agents.chat import Chat
from onetwo_py.agents.graph import END, Graph, GraphError
from onetwo_py.agents.loop import Turn, converse, run_calls
from onetwo_py.agents.memory import ChatMemory
from onetwo_py.agents.memory_selectors import LinearNodeSelector, LLMNodeSelector, NodeSelector
from onetwo_py.agents.query_bot import Answer, QueryBot
from onetwo_py.agents.state import TurnState
from onetwo_py.agents.tools import Tool, ToolRegistry, tool
from onetwo_py.agents.transcript import Memory

if TYPE_CHECKING:
    from onetwo_py.agents.endings import respond_to_user, return_object_to_user
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from onetwo_py.agents import endings  # Making its tools loads pydantic.

        return getattr(endings, name)


__all__ = [
    "ANSWER",
    "END",
    "AgentBot",
    "Answer",
    "Bot",
    "Chat",
    "ChatMemory",
    "DecideNode",
    "Graph",
    "GraphError",
    "LLMNodeSelector",
    "LinearNodeSelector",
    "Memory",
    "NodeSelector",
    "QueryBot",
    "ReadyCall",
    "SimpleBot",
    "StructuredBot",
    "Tool",
    "ToolBot",
    "ToolError",
    "ToolNode",
    "ToolRegistry",
    "Turn",
    "TurnState",
    "converse",
    "respond_to_user",
    "return_object_to_user",
    "run_calls",
    "tool",
]
