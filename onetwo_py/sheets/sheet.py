"""A sheet, read and rendered: its messages, its model, and the place for the next reply."""

from __future__ import annotations

import sys
import types
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onetwo_py import backends
from onetwo_py.agents import Chat, ToolRegistry
from onetwo_py.builtins import llm
from onetwo_py.core import registry
from onetwo_py.core.content import Message
from onetwo_py.core.executing import Registers
from onetwo_py.core.files import StrPath
from onetwo_py.sheets import syntax
from onetwo_py.sheets.draft import text_of
from onetwo_py.sheets.rendering import Renderer
from onetwo_py.sheets.settings import FrontMatter, read_front_matter
from onetwo_py.sheets.syntax import Block, SheetError
from onetwo_py.sheets.turns import Turn, messages_of, split_turns


@dataclass(frozen=True, slots=True)
class Choice:
    """The caller's say in the model.

    `backend` beats the sheet's own, and `default` names one for a sheet that names none.
    `settings`, such as a cache, are for whichever is given by name.
    """

    backend: Registers | str | None = None
    default: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Configuration:
    """What a sheet has registered, as a backend. `backend` is its model, if a chunk set none."""

    entries: registry.Registry = field(repr=False)
    backend: Registers | None

    def register(self) -> None:
        registry.change(self.entries)


@dataclass(frozen=True, slots=True)
class Place:
    """A reply to `messages` takes the place of the lines from `start` up to `end`."""

    messages: list[Message]
    start: int
    end: int
    replaces: bool


@dataclass(frozen=True, slots=True)
class Sheet:
    """A sheet whose chunks have run."""

    path: Path
    data: bytes
    front: FrontMatter
    turns: Sequence[Turn]
    chunks: Sequence[Block]
    tools: ToolRegistry
    configuration: Configuration | None

    def chat(self, messages: list[Message]) -> Chat:
        """A chat with this history, and the sheet's model, options and tools."""
        chat = Chat(backend=self.configuration, tools=self.tools, **self.front.options)
        chat.history = messages
        return chat

    def place(self) -> Place:
        """Where the next reply goes: after the last user turn, or over the last reply."""
        reply: list[int] = []
        last = None
        for index, turn in reversed(list(enumerate(self.turns))):
            if turn.role != "assistant" and turn.is_empty:
                continue
            last = index if last is None else last
            if turn.role == "user":
                break
            if turn.role == "assistant":
                reply.append(index)
        starts = [*(turn.line for turn in self.turns), text_of(self.data).count("\n")]
        end = starts[(reply[0] if reply else last or 0) + 1]
        start = starts[reply[-1]] if reply else end
        # Chunks are the user's own work, and so is all that is above them.
        for chunk in self.chunks:
            if start <= chunk.line <= end and (chunk.line < end or start == end):
                start, end = chunk.end, max(end, chunk.end)
        # So is a system turn.
        start = max([start, *(starts[i + 1] for i in self._system_turns(start, end))])
        kept = [
            replace(turn, items=[item for item in turn.items if not start <= item[0] < end])
            for turn in self.turns
        ]
        messages = messages_of(kept, to_send=True)
        if all(message.role == "system" for message in messages):
            raise SheetError("There is nothing to answer. Write a question under `# User`.")
        return Place(messages, start, end, replaces=messages != messages_of(self.turns))

    def _system_turns(self, start: int, end: int) -> list[int]:
        turns = enumerate(self.turns)
        return [i for i, turn in turns if turn.role == "system" and start <= turn.line < end]


def open_sheet(path: StrPath, choice: Choice, namespace: dict[str, Any] | None) -> Sheet:
    """Reads a sheet and runs its chunks. What they register lasts only in what this gives."""
    file = Path(path).expanduser().absolute()
    text = text_of(data := file.read_bytes())
    front = read_front_matter(text)
    nodes = list(syntax.parse(text, front.lines))
    chosen = choice.backend or front.model or choice.default
    backend = backends.backend(chosen, **choice.settings) if isinstance(chosen, str) else chosen
    names = _namespace(file) if namespace is None else namespace
    renderer = Renderer(file, names, front.execute, backend if choice.backend else None)

    outside = registry.copy_registry()
    with registry.RegistryContext():
        if backend:
            backend.register()
        before = _model()
        turns = split_turns(renderer.render(nodes))
        if not choice.backend and _model() != before:
            backend = None
            if choice.settings:
                raise SheetError(
                    f"A chunk registers a backend, which {' and '.join(choice.settings)} cannot "
                    "reach. Set that in the chunk, or name a model too."
                )
        own = {k: v for k, v in registry.copy_registry().items() if outside.get(k) is not v}
    chunks = [node for node in nodes if isinstance(node, Block) and node.kind not in syntax.INERT]
    configuration = Configuration(own, backend) if own else None
    return Sheet(file, data, front, turns, chunks, renderer.tools, configuration)


def _model() -> list[object]:
    slots = registry.copy_registry()
    return [getattr(slots.get(slot), "impl", None) for slot in (llm.chat, llm.generate_text)]


def _namespace(file: Path) -> dict[str, Any]:
    """A new module's, since dataclasses and type hints look their module up by name."""
    module = types.ModuleType(f"sheet_{zlib.crc32(bytes(file)):08x}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    return vars(module)
