"""Prompts as Jinja templates: in a function's docstring, or in a file beside a dataclass."""

from onetwo_py.builtins.drafts import TemplateError
from onetwo_py.prompts.classes import Prompt, Renderer, SystemPrompt
from onetwo_py.prompts.functions import prompt

__all__ = ["Prompt", "Renderer", "SystemPrompt", "TemplateError", "prompt"]
