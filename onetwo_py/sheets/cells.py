"""One run of a chunk: where it runs, and what it prints and shows."""

from __future__ import annotations

import base64
import contextlib
import io
import sys
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from onetwo_py.core.content import Chunk, ChunkList

_process = threading.Lock()
"""Held while a chunk has the working directory and `sys.stdout`, which are the whole process's."""


@dataclass(slots=True)
class Cell:
    """A chunk of `sheet` whose code starts on `line`. Its `output` is printed text and chunks."""

    sheet: Path
    line: int
    asis: bool = False
    output: list[io.StringIO | Chunk] = field(default_factory=list)
    bound: set[str] = field(default_factory=set)
    """The names that its code gave a value."""

    def write(self, text: str) -> int:
        """Takes printed text."""
        if not self.output or not isinstance(printed := self.output[-1], io.StringIO):
            self.output.append(printed := io.StringIO(newline=""))
        return printed.write(text)

    def show(self, value: object) -> None:
        """Takes a value, in the richest form that a model can read."""
        if isinstance(value, Chunk | ChunkList):
            self.output.extend(ChunkList(value))
        elif _is_figure(value):
            self._draw(value)
        elif image := _image_of(value):
            self.output.append(image)
        elif markdown := _display_data(value, "markdown"):
            self.write(markdown + "\n") if self.asis else self.output.append(Chunk(markdown))
        else:
            self.write((value if self.asis and isinstance(value, str) else repr(value)) + "\n")

    def _draw(self, figure: Any) -> None:
        # No software version goes in, so that the same plot is the same request.
        figure.savefig(
            png := io.BytesIO(), format="png", bbox_inches="tight", metadata={"Software": None}
        )
        self.output.append(Chunk(png.getvalue(), "image/png"))
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close(figure)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """A block that runs in the sheet's folder, and whose printing comes here."""
        folder = self.sheet.parent
        with (
            contextlib.nullcontext() if current.get() else _process,
            contextlib.chdir(folder),
            contextlib.redirect_stdout(_Router(sys.stdout)),
        ):
            token = current.set(self)
            sys.path.insert(0, str(folder))
            try:
                yield
            finally:
                current.reset(token)
                with contextlib.suppress(ValueError):
                    sys.path.remove(str(folder))


current: ContextVar[Cell | None] = ContextVar("cell", default=None)


class _Router:
    """Stands in for `sys.stdout`, so that what other threads print stays out of the prompt."""

    def __init__(self, stdout: TextIO) -> None:
        self._stdout = stdout

    def write(self, text: str) -> int:
        return (current.get() or self._stdout).write(text)

    def writelines(self, lines: list[str]) -> None:
        self.write("".join(lines))

    def isatty(self) -> bool:
        return not current.get() and self._stdout.isatty()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stdout, name)


def _is_figure(value: object) -> bool:
    figures = sys.modules.get("matplotlib.figure")
    return figures is not None and isinstance(value, figures.Figure)


def _image_of(value: object) -> Chunk | None:
    for kind in ("png", "jpeg"):
        if data := _display_data(value, kind):
            return Chunk(base64.b64decode(data) if isinstance(data, str) else data, f"image/{kind}")
    return None


def _display_data(value: object, kind: str) -> Any:
    """What `value` gives a notebook in this format, if anything."""
    method = getattr(type(value), f"_repr_{kind}_", None)
    data = method(value) if method else None
    return data[0] if isinstance(data, tuple) else data
