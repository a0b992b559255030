"""The `{python}` engine, which runs code as a notebook does."""

from __future__ import annotations
import __future__

import ast
import contextlib
import dis
import inspect
import sys
from collections.abc import Awaitable, Iterator
from typing import Any

from onetwo_py.agents import tool
from onetwo_py.core import registry, running
from onetwo_py.sheets import cells
from onetwo_py.sheets.cells import Cell

_FUTURES = __future__.annotations.compiler_flag
_PYPLOT = "matplotlib.pyplot"


def run_python(code: str, namespace: dict[str, Any]) -> None:
    """Runs `code`, and shows its plots and its last value."""
    cell = cells.current.get()
    assert cell
    try:
        tree = ast.increment_lineno(ast.parse(code, cell.sheet.name), cell.line)
    except SyntaxError as error:
        error.lineno = (error.lineno or 1) + cell.line
        raise
    plots, flags, value = _Plots(cell), ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, None

    def display(*values: object) -> None:
        for shown in values:
            cell.show(shown)

    with (
        _lending(namespace, cell.bound, tool=tool, display=display, help=_help),
        plots.collecting(),
    ):
        for statement in tree.body:  # One by one, since any of them may import pyplot.
            plots.watch()
            if isinstance(statement, ast.Expr):
                unit: ast.Expression | ast.Module = ast.Expression(statement.value)
            else:
                unit = ast.Module([statement], [])
            mode = "eval" if isinstance(unit, ast.Expression) else "exec"
            compiled = compile(unit, str(cell.sheet), mode, flags, dont_inherit=True)
            flags |= compiled.co_flags & _FUTURES
            stores = (op for op in dis.get_instructions(compiled) if op.opname == "STORE_NAME")
            cell.bound.update(op.argval for op in stores)
            value = eval(compiled, namespace)
            if compiled.co_flags & inspect.CO_COROUTINE:
                value, configuration = running.run(_with_configuration(value))
                registry.change(configuration)
        if value is not None and not code.rstrip().endswith(";") and not _is_artist(value):
            cell.show(value)


async def _with_configuration(work: Awaitable[Any]) -> tuple[Any, registry.Registry]:
    return await work, registry.copy_registry()


def documentation(topic: object) -> str:
    """What `help` would say about an object, or about a dotted name."""
    import pydoc

    try:
        return pydoc.render_doc(topic, "Help on %s:", renderer=pydoc.plaintext).rstrip()  # type: ignore[attr-defined]
    except ImportError:
        raise LookupError(f"Nothing is named {topic!r}. Check the name.") from None


def _help(topic: object) -> None:
    print(documentation(topic))


@contextlib.contextmanager
def _lending(namespace: dict[str, Any], bound: set[str], **names: object) -> Iterator[None]:
    """Adds the names that `namespace` lacks, and takes them back: it may be the caller's own."""
    lent = {name: value for name, value in names.items() if name not in namespace}
    namespace.update(lent)
    try:
        yield
    finally:
        for name, value in lent.items():
            if namespace.get(name) is value and name not in bound:
                del namespace[name]


def _is_artist(value: Any) -> bool:
    """Whether `value` is a piece of a plot, whose `repr` is only an address."""
    first = value[0] if type(value) is list and value else value
    return type(first).__module__.startswith("matplotlib.") and not hasattr(first, "savefig")


class _Plots:
    """The figures that a chunk opens. `plt.show()` shows them to the model, not in a window."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._earlier = set(sys.modules[_PYPLOT].get_fignums() if _PYPLOT in sys.modules else ())
        self._pyplot: Any = None

    def watch(self) -> None:
        if not self._pyplot and (pyplot := sys.modules.get(_PYPLOT)):
            self._pyplot, self._show = pyplot, pyplot.show
            self._pyplot.show = lambda *args, **kwargs: self._take(self._cell.show)

    def _take(self, use: Any) -> None:
        if pyplot := sys.modules.get(_PYPLOT):
            for number in sorted(set(pyplot.get_fignums()) - self._earlier):
                use(pyplot.figure(number))

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
            self._take(self._cell.show)
        finally:
            if self._pyplot:
                self._take(self._pyplot.close)
                self._pyplot.show = self._show
