"""Running a Jinja template that calls a model as it goes, for `composables.j`."""

from __future__ import annotations

import functools
import re
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Any

from onetwo_py.builtins import drafts, steps, templates
from onetwo_py.builtins.drafts import Draft, TemplateError
from onetwo_py.builtins.steps import Item, Page
from onetwo_py.core.content import Message
from onetwo_py.core.extras import require

require("jinja2", "full")

from jinja2 import nodes, visitor  # noqa: E402

_STEPS = ("generate_text", "instruct", "chat", "select", "generate_object")
_BUFFERED = (nodes.Macro, nodes.CallBlock, nodes.FilterBlock, nodes.AssignBlock, nodes.For)
_BLOCK = re.compile(r"\A\n.*\n\Z|\n +\Z", re.DOTALL)


def prepare(name: str, text: str, renderer: Any) -> Callable[[Page], Awaitable[None]]:
    """The step that runs `text`, which is dedented if it is laid out as a block."""
    text = templates.dedent(text) if _BLOCK.search(text) else text
    template = templates.Inline(name, text, templates.environment(renderer, is_async=True))
    _refuse_buffered_steps(template)
    _link(template.tree)
    _ = template.compiled
    return lambda page: _Run(page).through(template)


def _called(node: nodes.Node) -> str:
    is_call = isinstance(node, nodes.Call) and isinstance(node.node, nodes.Name)
    return node.node.name if is_call else ""  # type: ignore[attr-defined]


def _refuse_buffered_steps(template: templates.Inline) -> None:
    for block in template.tree.find_all(_BUFFERED):
        if isinstance(block, nodes.For) and not block.recursive:
            continue
        for call in block.find_all(nodes.Call):
            if _called(call) in _STEPS:
                raise TemplateError(
                    f"Template {template.name}, line {call.lineno}: {_called(call)}() would not "
                    "see the text of the macro, filter, set block or recursive loop around it. "
                    "Move it outside."
                )


def _link(tree: nodes.Template) -> None:
    """Has a stored name read when it is reached, and a step's output written as its own."""
    stored = {
        call.args[0].value
        for call in tree.find_all(nodes.Call)
        if _called(call) == "store" and call.args and isinstance(call.args[0], nodes.Const)
    }
    stored -= {name.name for name in tree.find_all(nodes.Name) if name.ctx != "load"}

    def call(helper: str, argument: nodes.Expr, line: int) -> nodes.Call:
        return nodes.Call(nodes.Name(helper, "load"), [argument], [], None, None, lineno=line)

    class Linker(visitor.NodeTransformer):
        def visit_Name(self, name: nodes.Name) -> nodes.Expr:
            if name.name not in stored:
                return name
            return call("_recall", nodes.Const(name.name), name.lineno)

        def visit_Output(self, output: nodes.Output) -> nodes.Node:
            self.generic_visit(output)
            output.nodes = [
                call("_say", node, node.lineno) if _gives_step(node) else node
                for node in output.nodes
            ]
            return output

    Linker().visit(tree)


def _gives_step(node: Any) -> bool:
    if _called(node) == "store" and len(node.args) == 2:
        return _gives_step(node.args[1])
    return _called(node) in _STEPS


class _Run:
    """One run of a template. It takes the output piece by piece, so a step sees what is before."""

    def __init__(self, page: Page) -> None:
        self._page, self._draft = page, Draft()
        self._pieces: list[str] = []
        self._said: str | Message = ""

    async def through(self, template: templates.Inline) -> None:
        page = self._page
        variables = {name: functools.partial(self._ask, getattr(steps, name)) for name in _STEPS}
        helpers = {"store": page.store, "_recall": self._recall, "_say": self._say}
        token = drafts.current.set(self._draft)
        try:
            with templates.Faults(page.variables):
                compiled: Any = template.load()
                context = templates.context_for(compiled, variables | helpers | page.variables)
                async with aclosing(compiled.root_render_func(context)) as pieces:
                    in_turn = None
                    async for piece in pieces:
                        self._pieces.append(piece)
                        if in_turn and not self._draft.role:
                            self._catch_up()
                        in_turn = self._draft.role
        finally:
            drafts.current.reset(token)
            templates.record(self._draft)
        self._catch_up()

    def _catch_up(self) -> list[Item]:
        """All that is written so far. It moves to the page, unless a turn is still open."""
        turns = self._draft.turns(self._pieces, trim_loose=False)
        drafts.check_media(turns, self._page.variables)
        if self._draft.role:
            items = self._page.items.copy()
        else:
            items, self._pieces = self._page.items, []
        for role, parts in turns:
            items += [Message(role, parts)] if role else filter(None, parts)
        return items

    async def _ask(
        self, step: Callable[..., Awaitable[steps.Said]], /, *args: Any, **kw: Any
    ) -> Any:
        value, self._said = await step(self._catch_up(), *args, **kw)
        return value

    def _recall(self, name: str) -> Any:
        variables = self._page.variables
        return variables[name] if name in variables else templates.undefined(name)

    def _say(self, _: object) -> str:
        said, draft = self._said, self._draft
        if isinstance(said, str):
            return said
        if draft.role:
            return said.text
        return f"{draft.switch('assistant')}{draft.hold(said.text)}{draft.switch(None)}"
