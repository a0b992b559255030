"""OpenAI, and the servers that speak its protocol."""

from onetwo_py.backends.openai.backend import OpenAIBackend
from onetwo_py.backends.openai.servers import Server

__all__ = ["OpenAIBackend", "Server"]
