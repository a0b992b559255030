"""Google's Gemini API."""

from onetwo_py.backends.gemini.backend import GeminiBackend

__all__ = ["GeminiBackend"]
