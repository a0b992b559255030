"""Running a sheet's chunks and attaching its files.

Output joins the turns after parsing, so only `results: asis` can ever be read as a sheet.
"""

from __future__ import annotations

import ast
import base64
import io
import json
import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from onetwo_py.agents import Tool, ToolRegistry, TurnState
from onetwo_py.builtins.formatting import fenced
from onetwo_py.core import running, streaming
from onetwo_py.core.content import ROLES, Chunk, Reply, ToolCall
from onetwo_py.core.executing import Registers
from onetwo_py.core.serial import decode, encode
from onetwo_py.sheets import records, settings, syntax
from onetwo_py.sheets.cells import Cell
from onetwo_py.sheets.engines import engine_named
from onetwo_py.sheets.syntax import Block, Heading, Image, Node, Note, SheetError, Text
from onetwo_py.sheets.turns import Item

_MAX_ASIS_DEPTH = 10
_MISTAKES = (ValueError, TypeError, LookupError, SyntaxError, OSError, RecursionError, MemoryError)
_SILENT = ("context", "embed", "tool")  # Their output already says what their source does.


class Renderer:
    """Turns nodes into items, in order. The `tools` that chunks mark collect here.

    A `pinned` backend is registered again after each chunk, and so beats any of a chunk's own.
    """

    def __init__(
        self,
        sheet: Path,
        namespace: dict[str, Any],
        defaults: Mapping[str, Any],
        pinned: Registers | None,
    ) -> None:
        self._pinned = pinned
        self._sheet, self._namespace, self._defaults = sheet, namespace, defaults
        self._bound: dict[str, None] = {}
        self._live_calls = 0

    @property
    def tools(self) -> ToolRegistry:
        """The tools that the sheet's own code has named, and none of the caller's."""
        values = [self._namespace.get(name) for name in self._bound]
        groups = [
            [v] if isinstance(v, Tool) else v for v in values if isinstance(v, Tool | ToolRegistry)
        ]
        return ToolRegistry(tool for group in groups for tool in group)

    def render(self, nodes: Sequence[Node], depth: int = 0) -> Iterator[tuple[int, Item]]:
        """Each item, with the line that it came from."""
        setup = 0 if depth else _setup_length(nodes)
        tail, vanished = "", False
        for index, node in enumerate(nodes):
            items: Sequence[Item]
            if isinstance(node, Text):  # A chunk that shows nothing leaves no gap either.
                items = [node.text.removeprefix("\n") if vanished and tail == "\n\n" else node.text]
            else:
                try:
                    items = self._items(node, depth, is_setup=index < setup)
                except SheetError:
                    raise
                except _MISTAKES as error:
                    raise SheetError(str(getattr(error, "msg", error)), node.line + 1) from error
            vanished = not items
            for item in items:
                tail = (tail + item[-2:])[-2:] if isinstance(item, str) else ""
                yield node.line, item

    def _items(
        self, node: Heading | Image | Block | Note, depth: int, is_setup: bool
    ) -> list[Item]:
        match node:
            case Heading():
                return [node]
            case Image():
                file = self._attach(node.target)
                return [str(file) if file.is_text else file]
            case Note():
                return [_read_note(node.data)]
        if not re.fullmatch(r"[\w-]*\s*\}", node.rest):
            raise ValueError(
                f"Open the block with just {{{node.kind}}}, and put each option on a line below "
                "it, as in `#| echo: false`."
            )
        if node.kind == "verbatim":
            return [node.body]
        if node.kind in syntax.RECORDS:
            return [records.read_record(node.kind, node.body)]
        return self._chunk(node, depth, echo=not is_setup)

    def _attach(self, target: str) -> Chunk:
        if data := re.fullmatch(r"data:([\w.+/-]+);base64,(.*)", target, re.DOTALL):
            return Chunk(base64.b64decode(data[2]), data[1])
        if re.match(r"[A-Za-z][\w+.-]+:|//", target):
            raise ValueError(
                f"A sheet does not fetch {target:.80}. Download it and attach the file, or remove "
                "the ! to send it as a link."
            )
        for name in (target, unquote(target)):
            if (file := self._sheet.parent / Path(name).expanduser()).is_file():
                return Chunk.from_file(file)
        raise ValueError(f"There is no file {file} to attach. Paths start at the sheet's folder.")

    def _chunk(self, chunk: Block, depth: int, *, echo: bool) -> list[Item]:
        extras = ("id", "opaque") if chunk.kind == "tool" else ()
        given, code = records.split_options(
            chunk.body, [*settings.CHUNK_DEFAULTS, "label", *extras]
        )
        settings.check_chunk_options(
            {k: v for k, v in given.items() if k not in ("label", *extras)}
        )
        options = {**settings.CHUNK_DEFAULTS, "echo": echo, **self._defaults}
        options |= {"echo": False} if chunk.kind in _SILENT else {}
        options |= given
        items: list[Item] = []
        if options["echo"]:
            items.append(fenced(code.strip("\n"), chunk.kind) + "\n")
        if options["eval"]:
            first = chunk.end - 1 - code.count("\n")
            cell = Cell(self._sheet, first, asis=options["results"] == "asis")
            items += self._run(chunk, code, cell, options)
            for shown in self._shown(cell, options, depth):
                items += ["\n"] * bool(items) + shown
        return items if options["include"] else []

    def _run(self, chunk: Block, code: str, cell: Cell, options: Mapping[str, Any]) -> list[Item]:
        engine = None if chunk.kind == "tool" else engine_named(chunk.kind)
        try:
            with cell.running(), streaming.Redirect(None):
                if engine is None:
                    return self._call(code, options)
                if isinstance(value := engine(code, self._namespace), str):
                    cell.write(value)
                elif value is not None:
                    cell.show(value)
        except (Exception, SystemExit) as error:
            what = f"{type(error).__name__}: {getattr(error, 'msg', error)}"
            if not options["error"]:
                line = self._line_of(error, chunk)
                raise SheetError(f"The {{{chunk.kind}}} chunk failed. {what}", line) from error
            cell.output.append(Chunk(fenced(what)))
        finally:
            if self._pinned:
                self._pinned.register()
            self._bound |= dict.fromkeys(name for name in self._namespace if name in cell.bound)
        return []

    def _line_of(self, error: BaseException, chunk: Block) -> int:
        frames = traceback.walk_tb(error.__traceback__)
        lines = [n for frame, n in frames if frame.f_code.co_filename == str(self._sheet)]
        if isinstance(error, SyntaxError):
            lines.insert(0, error.lineno or 0)
        return next((n for n in reversed(lines) if chunk.line < n < chunk.end), chunk.line + 1)

    def _call(self, code: str, options: Mapping[str, Any]) -> list[Item]:
        """Calls a tool as the model would have."""

        def value_of(node: ast.expr) -> Any:
            return eval(compile(ast.Expression(node), "<tool>", "eval"), self._namespace)

        name, arguments = records.read_call(code, value_of)
        self._live_calls += 1
        call_id = str(options.get("id", f"call_{self._live_calls}_live"))
        call = ToolCall(name, json.dumps(encode(arguments)), call_id, decode(options.get("opaque")))
        on_error = "report" if options["error"] else "raise"
        state = TurnState([], {"tools": self.tools, "on_tool_error": on_error})

        async def take() -> None:
            await state.take(Reply(tool_calls=[call]))
            await state.run_all()

        running.run(take())
        items: list[Item] = [call, *state.history[1].parts]
        for media in state.history[2:]:
            items += [{"message": media.role}, *media.parts, {"message": None}]
        return items

    def _shown(self, cell: Cell, options: Mapping[str, Any], depth: int) -> Iterator[list[Item]]:
        if not options["include"]:
            return
        for is_text, run in groupby(cell.output, lambda p: isinstance(p, Chunk) and p.is_text):
            if is_text:
                if options["results"] != "hide":
                    yield ["".join(map(str, run)).rstrip("\n") + "\n"]
                continue
            for piece in run:
                if isinstance(piece, Chunk):
                    yield [piece]
                elif options["results"] != "hide" and (text := piece.getvalue().rstrip()):
                    yield self._as_sheet(text, depth) if cell.asis else [fenced(text) + "\n"]

    def _as_sheet(self, text: str, depth: int) -> list[Item]:
        if depth >= _MAX_ASIS_DEPTH:
            raise ValueError(f"Chunks print chunks more than {_MAX_ASIS_DEPTH} deep.")
        try:
            nodes = list(syntax.parse(io.StringIO(text + "\n", newline=None).read()))
            return [item for _, item in self.render(nodes, depth + 1)]
        except SheetError as error:
            where = "" if depth else f"In line {error.line} of this chunk's output: "
            raise ValueError(where + error.problem) from error


def _setup_length(nodes: Sequence[Node]) -> int:
    """How many nodes stand before an opening System or User heading with no prose among them."""
    for index, node in enumerate(nodes):
        if isinstance(node, Heading):
            return 0 if node.role == "assistant" else index
        if not isinstance(node, Block) and not (isinstance(node, Text) and node.text.isspace()):
            break
    return 0


def _read_note(data: str) -> dict[str, Any]:
    try:
        note = decode(json.loads(data))
    except ValueError:
        note = None
    if (
        not isinstance(note, dict)
        or note.get("message") not in (None, *ROLES)
        or not all(isinstance(note.get(edge, ""), str) for edge in ("before", "after"))
    ):
        raise ValueError("This onetwo comment is damaged. Undo the edit, or delete the line.")
    return note
