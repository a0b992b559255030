"""The `{context}` engine, which describes variables, data frames, files and `?topic` lines."""

from __future__ import annotations

import inspect
import itertools
import reprlib
from collections.abc import Sized
from pathlib import Path
from typing import Any

from onetwo_py.builtins.formatting import fenced
from onetwo_py.core.content import Chunk, ChunkList, Content
from onetwo_py.sheets.python import documentation

_ROWS, _COLUMNS, _ENTRIES, _CHARACTERS = 5, 100, 200, 20_000

_short = reprlib.Repr()
_short.maxlist = _short.maxtuple = _short.maxset = _short.maxdict = 20
_short.maxstring = _short.maxother = 2000
_short.maxlevel = 3


def run_context(code: str, namespace: dict[str, Any]) -> ChunkList:
    """A description of what each line names."""
    lines = [line for line in map(str.strip, code.split("\n")) if line and line[0] != "#"]
    return ChunkList(part for line in lines for part in (f"`{line}`: ", _about(line, namespace)))


def _about(line: str, namespace: dict[str, Any]) -> Content:
    if line.startswith("?"):
        name = line.lstrip("? ")
        topic = eval(name, namespace) if name.partition(".")[0] in namespace else name
        return _block("documentation", documentation(topic))
    path = Path(line.strip("\"'")).expanduser()
    if line not in namespace and len(line) < 256 and path.exists():
        return _file(path)
    try:
        value = eval(line, namespace)
    except (NameError, SyntaxError):
        raise LookupError(
            f"{line!r} is neither a variable nor a file. Define it in a chunk above, "
            "or give a path from the sheet's folder."
        ) from None
    if isinstance(value, str) and value == str(line.strip("\"'")):
        raise LookupError(f"There is no file {line}. Give a path from the sheet's folder.")
    return _file(value) if isinstance(value, Path) else _value(value)


def _block(title: str, text: str) -> str:
    if len(text) > _CHARACTERS:
        title += f"; the first {_CHARACTERS:,} of {len(text):,} characters"
    return f"{title}\n\n{fenced(text[:_CHARACTERS].rstrip())}\n\n"


def _file(path: Path) -> Content:
    if path.is_dir():
        names = sorted(entry.name + "/" * entry.is_dir() for entry in path.iterdir())
        more = [f"... and {len(names) - _ENTRIES:,} more"] * (len(names) > _ENTRIES)
        return _block(f"a folder of {len(names):,} entries", "\n".join(names[:_ENTRIES] + more))
    chunk = Chunk.from_file(path)
    if not chunk.is_text:
        return "a file\n\n" + chunk
    return _block(f"a file of {len(str(chunk).splitlines()):,} lines", str(chunk))


def _value(value: Any) -> Content:
    kind = type(value).__name__
    if isinstance(value, Chunk | ChunkList):
        return "\n\n" + value + "\n\n"
    if type(value).__module__.partition(".")[0] == "pandas" and kind in ("DataFrame", "Series"):
        return _frame(value.to_frame() if kind == "Series" else value)
    if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        return _block(kind, documentation(value))
    if isinstance(value, str):
        return _block(kind, value)
    if hasattr(value, "shape"):
        kind += f" of shape {tuple(value.shape)}" + f", {getattr(value, 'dtype', '')}".rstrip(", ")
    elif isinstance(value, Sized):
        kind += f" of {len(value):,} items"
    return _block(kind, _short.repr(value))


def _frame(frame: Any) -> str:
    rows, width = frame.shape
    columns = [_column(name, values) for name, values in itertools.islice(frame.items(), _COLUMNS)]
    more = [f"... and {width - _COLUMNS:,} more columns"] * (width > _COLUMNS)
    head = frame.iloc[:_ROWS, :_COLUMNS].to_string(max_colwidth=60)
    title = f"a data frame of {rows:,} rows and {width:,} columns"
    return _block(title, "\n".join([*columns, *more, "", head]))


def _column(name: object, values: Any) -> str:
    present = values.dropna()
    facts = [str(values.dtype), f"{len(values) - len(present):,} missing"]
    if len(present) and values.dtype.kind in "iuf":
        facts += [f"from {present.min()} to {present.max()}", f"mean {present.mean():.6g}"]
    elif len(present) and values.dtype.kind in "mM":
        facts.append(f"from {present.min()} to {present.max()}")
    elif len(present):
        counts = present.astype(str).value_counts()
        commonest = ", ".join(f"{text!r:.40} ({n:,})" for text, n in counts.head(_ROWS).items())
        facts += [f"{len(counts):,} distinct", f"most often {commonest}"]
    return f"{name}: {'; '.join(facts)}"
