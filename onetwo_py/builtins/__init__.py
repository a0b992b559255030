"""The builtins: slots that strategies call, and that backends fill."""

from onetwo_py.builtins import llm
from onetwo_py.builtins.llm import default_chat, default_instruct, echo_generate_text

__all__ = ["default_chat", "default_instruct", "echo_generate_text", "llm"]
