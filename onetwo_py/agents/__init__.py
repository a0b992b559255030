"""Tools, chats and agents, all on one loop that calls only builtins."""

from onetwo_py.agents.bots import Bot, SimpleBot, StructuredBot, ToolBot
from onetwo_py.agents.calls import ReadyCall, ToolError
from onetwo_py.agents.chat import Chat
from onetwo_py.agents.loop import Turn, converse, run_calls
from onetwo_py.agents.state import TurnState
from onetwo_py.agents.tools import Tool, ToolRegistry, tool
from onetwo_py.agents.transcript import Memory

__all__ = [
    "Bot",
    "Chat",
    "Memory",
    "ReadyCall",
    "SimpleBot",
    "StructuredBot",
    "Tool",
    "ToolBot",
    "ToolError",
    "ToolRegistry",
    "Turn",
    "TurnState",
    "converse",
    "run_calls",
    "tool",
]
