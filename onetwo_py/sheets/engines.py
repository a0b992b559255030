"""The languages that a chunk can be in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from onetwo_py.builtins.formatting import fenced
from onetwo_py.core import registry
from onetwo_py.core.content import Chunk, ChunkList
from onetwo_py.core.errors import suggest
from onetwo_py.sheets.context import run_context
from onetwo_py.sheets.python import run_python
from onetwo_py.sheets.syntax import INERT

Engine = Callable[[str, dict[str, Any]], object]
E = TypeVar("E", bound=Engine)

_ADDED = "sheet engines"
_RESERVED = (*INERT, "tool")


def engine(name: str) -> Callable[[E], E]:
    """Adds a language for chunks, within the same scope as a backend's `register`.

    The function gets a chunk's code and the sheet's namespace. What it prints or gives is shown.

    >>> @engine("sql")
    ... def sql(code, namespace):
    ...     return namespace["db"].execute(code).fetchall()
    """
    if not isinstance(name, str):
        raise TypeError('Name the engine, as in @engine("sql").')
    if name.lower() in _RESERVED:
        raise ValueError(f"{{{name}}} already means something in a sheet. Choose another name.")

    def add(fn: E) -> E:
        registry.change({_ADDED: {**registry.copy_registry().get(_ADDED, {}), name.lower(): fn}})
        return fn

    return add


def engine_named(name: str) -> Engine:
    """The function that runs chunks in this language."""
    engines: dict[str, Engine] = _BUILT_IN | registry.copy_registry().get(_ADDED, {})
    if name not in engines:
        raise ValueError(
            f"No engine runs {{{name}}}. For a plain code block, leave out the braces. "
            + suggest(name, [*engines, *_RESERVED])
        )
    return engines[name]


def _run_bash(code: str, namespace: dict[str, Any]) -> None:
    import subprocess

    done = subprocess.run(
        ["bash", "-e", "-c", code],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    print(done.stdout, end="")
    if done.returncode:
        last = done.stdout.strip().rpartition("\n")[2]
        raise ChildProcessError(f"bash ended with status {done.returncode}. {last:.300}".strip())


def _embed(code: str, namespace: dict[str, Any]) -> ChunkList:
    files = [Chunk.from_file(line.strip(" \t\"'")) for line in code.split("\n") if line.strip()]
    return ChunkList(
        fenced(str(file).removesuffix("\n")) + "\n\n" if file.is_text else file for file in files
    )


_BUILT_IN: dict[str, Engine] = {
    "python": run_python,
    "bash": _run_bash,
    "context": run_context,
    "embed": _embed,
}
