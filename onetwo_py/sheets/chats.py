"""A sheet as a `Chat`, and a `Chat` as a sheet."""

from __future__ import annotations

import inspect
import sys
import textwrap
import tokenize
from pathlib import Path
from typing import Any

from onetwo_py import backends
from onetwo_py.agents import Chat, Tool
from onetwo_py.builtins.formatting import fenced
from onetwo_py.builtins.options import settle
from onetwo_py.core.executing import Registers
from onetwo_py.core.files import StrPath, write_atomically
from onetwo_py.core.messages import MessagesLike, as_messages
from onetwo_py.sheets import syntax
from onetwo_py.sheets.draft import text_of
from onetwo_py.sheets.running import naming
from onetwo_py.sheets.settings import TURN_OPTIONS, write_front_matter
from onetwo_py.sheets.sheet import Choice, Configuration, open_sheet
from onetwo_py.sheets.syntax import Block, SheetError
from onetwo_py.sheets.turns import messages_of
from onetwo_py.sheets.writing import write_turns


def read_chat_sheet(
    path: StrPath,
    *,
    backend: Registers | str | None = None,
    namespace: dict[str, Any] | None = None,
) -> Chat:
    """Runs a sheet's chunks, and gives a `Chat` with its turns, model, options and tools.

    >>> chat = read_chat_sheet("agent.md")
    >>> ot.run(chat("Do I need a coat?"))
    """
    with naming(path):
        sheet = open_sheet(path, Choice(backend), namespace)
        return sheet.chat(messages_of(sheet.turns))


def write_chat_sheet(chat: Chat | MessagesLike, path: StrPath) -> None:
    """Writes a chat, or any messages, as a sheet that reads back as the same transcript.

    Media go into a folder beside it. It refuses to write over chunks, which a chat does not keep.

    >>> write_chat_sheet(chat, "trip.md")
    """
    file = Path(path).expanduser().absolute()
    if isinstance(chat, Chat):
        messages, opening = chat.history, _front_matter(chat) + "".join(map(_chunk, chat.tools))
    else:
        messages, opening = as_messages(chat), write_front_matter(None, {})
    with naming(path):
        for node in syntax.parse(text_of(file.read_bytes())) if file.exists() else ():
            if (
                isinstance(node, Block)
                and node.kind not in syntax.INERT
                and node.body not in opening
            ):
                problem = "Writing here would lose this chunk. Choose another path, or delete it."
                raise SheetError(problem, node.line + 1)
    ending = "" if messages and messages[-1].role == "user" else "# User\n\n"
    write_atomically(file, opening + write_turns(messages, file) + ending)


def _front_matter(chat: Chat) -> str:
    backend = chat.backend.backend if isinstance(chat.backend, Configuration) else chat.backend
    given = {**getattr(backend, "defaults", {}), **chat.settings}
    options = {key: value for key, value in given.items() if key in TURN_OPTIONS}
    choice = options.pop("tool_choice", None)
    choice = settle({"tools": list(chat.tools), "tool_choice": choice}).get("tool_choice")
    return write_front_matter(_name_of(backend), settle(options) | {"tool_choice": choice})


def _name_of(backend: Any) -> str | None:
    """The name that gives this same model. One on a server of its own has none."""
    provider = type(backend).__name__.removesuffix("Backend").lower()
    if provider not in ("openai", "gemini", "local", "echo"):
        return None
    name = provider if provider == "echo" else f"{provider}:{backend.model}"
    return name if backends.backend(name).endpoint == backend.endpoint else None


def _chunk(tool: Tool[..., Any]) -> str:
    """A chunk that imports `tool`, or where nothing can, one that waits to be completed."""
    fn: Any = tool.fn
    module, name = getattr(fn, "__module__", "") or "", getattr(fn, "__qualname__", "")
    home = sys.modules.get(module)
    found = getattr(home, name, None) if getattr(home, "__spec__", None) else None
    if found is not None and module != "__main__" and (found is tool or found is fn):
        plain = Tool(fn).settings if name != "<lambda>" else {}
        own = {k: v for k, v in tool.settings.items() if v != plain.get(k) and not callable(v)}
        arguments = "".join(f", {key}={value!r}" for key, value in own.items())
        code = f"from {module} import {name}"
        code += "" if found is tool else f"\n{name} = tool({name}{arguments})"
    else:
        try:
            source = textwrap.dedent(inspect.getsource(fn)).rstrip()
        except (OSError, TypeError, SyntaxError, tokenize.TokenError):
            source = ""
        code = (
            f"#| eval: false\n# The tool {tool.name} cannot be imported. To offer it, define it "
            f"here, with @tool and\n# all that it needs, and delete the line `eval: false`.\n"
            + source
        )
    return fenced(f"#| include: false\n{code.rstrip()}", "{python}") + "\n\n"
