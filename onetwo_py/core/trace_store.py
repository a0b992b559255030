"""Traces as JSON: a table of rows, in which each value is written once.

A cell is a JSON scalar, or `[n]` for the value of row `n`. A row refers only to earlier rows:

    "text"                              ["list" | "tuple" | "set", cell, ...]
    ["lines", list]                     ["more", list, how many of its items, cell, ...]
    ["Message", {field: cell, ...}]     ["dict", key, value, ...]
    ["bytes" | "int" | "float" | "repr", "text"]

Each request of a chat repeats the history, so a list or a long text may go on from an earlier one.
`views/table.js` reads the same rows.
"""

from __future__ import annotations

import base64
import dataclasses
import json
import math
import operator
from collections.abc import Callable, Mapping
from itertools import compress
from pathlib import Path
from typing import Any

from onetwo_py.core import content, files
from onetwo_py.core.errors import FormatError
from onetwo_py.core.request import Request
from onetwo_py.core.tracing import Trace, describe
from onetwo_py.core.views.text import safe_repr

Differ = Callable[[Any, Any], bool]

_VERSION = 1
_MAX_DEPTH = 100
_SHORT_TEXT, _LONG_TEXT, _LONG_LIST = 40, 1000, 8
_RECORDS: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        *(Trace, Request, content.Reply, content.Usage, content.TokenLogprob, content.Message),
        *(content.Chunk, content.ChunkList, content.Thinking),
        *(content.ToolCall, content.ToolResult, content.ToolSpec),
    )
}
_FIELDS = {cls: [(f.name, f.default) for f in dataclasses.fields(cls)] for cls in _RECORDS.values()}

# What the views count on, so that a file that loads can also be shown.
_CHECKED = frozenset({"Trace", "Request", "Reply", "Usage", "Message"})
_KINDS: dict[str, Any] = {
    **dict.fromkeys(("name", "builtin", "model", "source"), str),
    **dict.fromkeys(("error", "formatted"), str | None),
    **dict.fromkeys(("inputs", "options"), dict),
    **dict.fromkeys(("children", "retries"), list | tuple),
    **dict.fromkeys(("start", "end", *(name for name, _ in _FIELDS[content.Usage])), int | float),
    "request": Request | None,
    "reply": content.Reply | None,
    "message": content.Message,
    "usage": content.Usage,
}


class Repr(str):
    """What a loaded trace has in place of an object that was not plain data: how it printed."""

    __slots__ = ()
    __repr__ = str.__str__


_INPUTS = frozenset({str, Repr, content.Message, content.Chunk, content.ChunkList})


class Table:
    """The rows of any number of traces."""

    def __init__(self) -> None:
        self.rows: list[Any] = []
        self._by_content: dict[str, list[int]] = {}
        self._by_text: dict[str, list[int]] = {}
        self._by_id: dict[int, Any] = {}
        self._alive: list[object] = []  # An id is unique only while its object lives.
        self._ends: dict[tuple[int, str], tuple[list[Any], list[int]]] = {}

    def add(self, trace: Trace) -> int:
        """Adds a trace, and gives its row."""
        spans = list(trace.walk())
        for span in spans:  # In the order of the run, for histories to go on from earlier ones.
            for value in (span.inputs, span.request, span.output):
                self._cell(value)
        for span in reversed(spans):  # Children first, so that a deep tree needs no recursion.
            row: int = self._cell(span)[0]
        return row

    def _cell(self, value: Any, depth: int = 0, differ: Differ = operator.is_not) -> Any:
        kind = type(value)
        if kind is str:
            return value if len(value) <= _SHORT_TEXT else self._text(value)
        if value is None or kind is bool:
            return value
        if (kind is int and abs(value) < 2**53) or (kind is float and math.isfinite(value)):
            return value
        if (cell := self._by_id.get(id(value))) is not None or depth > _MAX_DEPTH:
            return cell or "..."
        self._alive.append(value)
        self._by_id[id(value)] = "..."  # What a container shows where it holds itself.
        try:
            if kind is list:
                cell = self._list(value, depth + 1, differ)
            elif issubclass(kind, str) and kind.__repr__ is str.__repr__:  # It prints as a str.
                cell = self._cell(str.__str__(value))
            else:
                cell = self._keep(self._row(value, depth + 1, differ))
        except Exception:  # Such as a mapping of the user's that cannot be read.
            cell = self._keep(["repr", safe_repr(value)])
        self._by_id[id(value)] = cell
        return cell

    def _row(self, value: Any, depth: int, differ: Differ) -> list[Any]:
        kind, cell = type(value), self._cell
        if kind in _FIELDS:
            # A wire body is made anew for each request, so its turns are equal, not identical.
            return [kind.__name__, {
                name: cell(field, depth, operator.ne if name == "body" else differ)
                for name, default in _FIELDS[kind]
                if (field := getattr(value, name)) is not default
            }]  # fmt: skip
        if kind is dict or isinstance(value, Mapping):
            return ["dict", *[cell(part, depth, differ) for pair in value.items() for part in pair]]
        if kind in (tuple, set) or isinstance(value, list):
            tag = kind.__name__ if kind in (tuple, set) else "list"
            return [tag, *[cell(item, depth, differ) for item in value]]
        if kind is bytes:
            return ["bytes", base64.b64encode(value).decode()]
        if kind is int or issubclass(kind, float):  # Too big for JavaScript, NaN, or NumPy's.
            return ["int", hex(value)] if kind is int else ["float", repr(float(value))]
        return ["repr", safe_repr(value)]

    def _text(self, text: str) -> list[int]:
        if (cell := self._by_text.get(text)) is None:
            if len(text) > _LONG_TEXT and len(lines := text.split("\n")) >= _LONG_LIST:
                cell = self._keep(["lines", self._list(lines, 0, operator.ne)])
            else:
                self.rows.append(text)
                cell = [len(self.rows) - 1]
            self._by_text[text] = cell
        return cell

    def _list(self, items: list[Any], depth: int, differ: Differ) -> list[int]:
        if len(items) < _LONG_LIST or type(items[0]) in (int, float, Trace):
            return self._keep(["list", *[self._cell(item, depth, differ) for item in items]])

        def mark(item: Any) -> str:
            return repr(self._cell(item, depth, differ))

        head: list[Any] = ["list"]
        kept = len(items)
        while kept:  # From the end, so that only the new items are looked at one by one.
            if found := self._ends.get((kept, mark(items[kept - 1]))):
                earlier = found[0]
                suspects = compress(range(kept), map(differ, items, earlier))
                if all(mark(items[index]) == mark(earlier[index]) for index in suspects):
                    head = ["more", found[1], kept]
                    break
            kept -= 1
        cell = self._keep([*head, *[self._cell(item, depth, differ) for item in items[kept:]]])
        for length in (len(items), len(items) - 1):  # A prompt's last line is often left open.
            self._ends[length, mark(items[length - 1])] = items, cell
        return cell

    def _keep(self, row: list[Any]) -> list[int]:
        cell = self._by_content.setdefault(repr(row), [len(self.rows)])
        if cell[0] == len(self.rows):
            self.rows.append(row)
        return cell


@files.in_bulk()
def save(trace: Trace, path: files.StrPath) -> None:
    """Writes `trace` as JSON."""
    table = Table()
    document = files.header("trace", _VERSION) | {"root": table.add(trace), "rows": table.rows}
    text = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
    files.write_atomically(path, text + "\n")


@files.in_bulk()
def load(path: files.StrPath) -> Trace:
    """Reads what `save` wrote. It makes plain data and content, and runs no code."""
    if str(path).lower().endswith((".html", ".htm")):
        raise FormatError(f"{path} is a page, for a browser. Save a trace as .json to load it.")
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
        files.check_header(path, document, "trace", _VERSION)
        root = read_rows(document["rows"])[document["root"]]
        if not all(map(_is_span, Trace.walk(root))):
            raise ValueError("a span or its request holds something else")
    except FormatError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise FormatError(
            f"{path} is no trace, or a damaged one ({describe(error)}). Check the path."
        ) from error
    trace: Trace = root
    return trace


def _is_span(span: Any) -> bool:
    if not isinstance(span, Trace) or (request := span.request) is None:
        return isinstance(span, Trace)
    given = request.input if type(request.input) is list else [request.input]
    return (
        _INPUTS.issuperset(map(type, given))
        and all(type(tool) is content.ToolSpec for tool in request.tools)
        and all(type(name) is str for name in request.options)
    )


def read_rows(rows: list[Any]) -> list[Any]:
    """The value of each of a `Table`'s rows."""
    values: list[Any] = []
    for row in rows:
        values.append(row if type(row) is str else _read(row, values))
    return values


def _read(row: list[Any], values: list[Any]) -> Any:
    if (tag := row[0]) in _RECORDS:
        fields = {name: values[c[0]] if type(c) is list else c for name, c in row[1].items()}
        for name in fields.keys() & _KINDS.keys() if tag in _CHECKED else ():
            if not isinstance(fields[name], _KINDS[name]):
                raise ValueError(f"the {name} of a {tag} is of the wrong kind")
        return _RECORDS[tag](**fields)
    cells = [values[cell[0]] if type(cell) is list else cell for cell in row[1:]]
    return _READERS[tag](cells)


_READERS: dict[str, Callable[[list[Any]], Any]] = {
    "list": lambda cells: cells,
    "tuple": tuple,
    "set": set,
    "dict": lambda cells: dict(zip(cells[::2], cells[1::2], strict=True)),
    "more": lambda cells: cells[0][: cells[1]] + cells[2:],
    "lines": lambda cells: "\n".join(cells[0]),
    "bytes": lambda cells: base64.b64decode(cells[0]),
    "int": lambda cells: int(cells[0], 16),
    "float": lambda cells: float(cells[0]),
    "repr": lambda cells: Repr(cells[0]),
}
