"""Multi-step prompts joined with `+`, where each step sees all the text before it.

>>> from onetwo_py.builtins import composables as c
>>> quiz = c.f("Q: {question}\\nA:") + c.store("answer", c.generate_text(stop="\\n"))
>>> ot.run(quiz(question="Why is it dark?"))["answer"]
"""

from __future__ import annotations

import functools
import re
import string
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from onetwo_py.builtins import llm, steps
from onetwo_py.builtins.drafts import TemplateError, content_in
from onetwo_py.builtins.options import Options
from onetwo_py.builtins.steps import Item, Page
from onetwo_py.core.content import Chunk, ChunkList, Content, Message
from onetwo_py.core.errors import suggest
from onetwo_py.core.executing import Executable
from onetwo_py.core.messages import HasMessages, MessagesLike, as_messages

__all__ = [
    "Composable", "Result", "chat", "f", "generate_object", "generate_text", "instruct", "j",
    "select", "store",
]  # fmt: skip

_Step = Callable[[Page], Awaitable[Any]]
_FORMATTER = string.Formatter()
_NO_VALUE: Any = object()


@dataclass(frozen=True, slots=True)
class Result:
    """What one run wrote. `result[name]` is a stored value, or an input."""

    text: str
    values: Mapping[str, Any]
    messages: Sequence[Message]

    def __getitem__(self, name: str) -> Any:
        if name not in self.values:
            raise KeyError(f"Nothing is stored as {name!r}. {suggest(str(name), self.values)}")
        return self.values[name]

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def __str__(self) -> str:
        return self.text

    def to_messages(self) -> Sequence[Message]:
        return self.messages


class Composable(Executable[Result]):
    """Steps to run in order. It never changes, so it can run many times at once."""

    __slots__ = ("_inputs", "_steps")

    def __init__(self, *steps: _Step, inputs: Mapping[str, Any] | None = None) -> None:
        self._steps, self._inputs = steps, inputs or {}
        super().__init__(_run, steps, self._inputs)

    def __call__(self, /, **inputs: Any) -> Composable:
        """The same steps with `inputs` bound, for these steps alone."""
        return Composable(*self._steps, inputs={**self._inputs, **inputs})

    def __add__(self, other: Composable | MessagesLike) -> Composable:
        return Composable(*_steps_of(self), *_steps_of(other))

    def __radd__(self, other: MessagesLike) -> Composable:
        return Composable(*_steps_of(other), *_steps_of(self))

    def __repr__(self) -> str:
        return f"<Composable of {len(self._steps)} steps: await it, or pass it to ot.run>"


async def _run(parts: Sequence[_Step], inputs: Mapping[str, Any]) -> Result:
    page = Page(inputs)
    for step in parts:
        await step(page)
    return Result(str(steps.flat(page.items)), page.variables, steps.turns(page.items))


def _steps_of(part: Any) -> Sequence[_Step]:
    if isinstance(part, Composable):
        if part._inputs:
            return [functools.partial(_bound, part._steps, part._inputs)]
        return part._steps
    if isinstance(part, Executable):
        raise TypeError(
            "Only text, media, messages and composables join with `+`. "
            "Use c.generate_text(), c.chat() and the like in place of llm's."
        )
    if isinstance(part, Content):
        return [functools.partial(_add, [part] if isinstance(part, str) else [*ChunkList(part)])]
    if hasattr(part, "to_messages"):
        return [functools.partial(_add_rendered, part)]
    return [functools.partial(_add, as_messages(part))]


async def _add(items: Sequence[Item], page: Page) -> Any:
    page.items += items
    return _NO_VALUE


async def _add_rendered(prompt: HasMessages, page: Page) -> Any:
    return await _add(prompt.to_messages(), page)


async def _bound(parts: Sequence[_Step], inputs: Mapping[str, Any], page: Page) -> Any:
    page.scopes.append({**page.variables, **inputs})
    values = [await step(page) for step in parts]
    page.scopes.pop()
    return values[0] if len(values) == 1 else _NO_VALUE


def _asking(ask: Callable[..., Awaitable[steps.Said]], /, *args: Any, **options: Any) -> Composable:
    async def step(page: Page) -> Any:
        value, item = await ask(page.items, *args, **options)
        page.items.append(item)
        return value

    return Composable(step)


def generate_text(**options: Unpack[Options]) -> Composable:
    """Continues the text so far."""
    llm.generate_text("", **options)  # Runs nothing, and refuses a misspelt option now.
    return _asking(steps.generate_text, **options)


def instruct(assistant_prefix: str | None = None, **options: Unpack[Options]) -> Composable:
    """Follows the text so far as one instruction."""
    llm.instruct("", assistant_prefix, **options)
    return _asking(steps.instruct, assistant_prefix, **options)


def chat(**options: Any) -> Composable:
    """Takes the next turn. Plain text is the user's, and earlier answers are the assistant's."""
    llm.chat("", **options)
    return _asking(steps.chat, **options)


def select(options: Sequence[str]) -> Composable:
    """Continues with the best of `options`."""
    return _asking(steps.select, tuple(options) if isinstance(options, list) else options)


def generate_object(cls: Any, **options: Any) -> Composable:
    """Answers with an instance of `cls`, which joins the text as JSON."""
    llm.generate_object("", cls, **options)
    return _asking(steps.generate_object, cls, **options)


def store(name: str, step: Composable | Content) -> Composable:
    """Runs `step` and keeps what it gave, for the result and for later steps, as `name`."""
    if not isinstance(name, str):
        raise TypeError("The name comes first, as in c.store('answer', c.generate_text()).")
    parts = _steps_of(step)

    async def keep(page: Page) -> Any:
        start = len(page.items)
        values = [await part(page) for part in parts]
        alone = len(values) == 1 and values[0] is not _NO_VALUE
        return page.store(name, values[0] if alone else steps.flat(page.items[start:]))

    return Composable(keep)


def f(template: str) -> Composable:
    """Text whose `{name}` fields are filled from the inputs and what has been stored so far."""
    try:
        fields = list(_FORMATTER.parse(template))
    except ValueError as error:
        raise TemplateError(f"c.f({template!r:.80}): {error}. Double a literal brace.") from None
    names = [re.split(r"[.\[]", field)[0] for _, field, _, _ in fields if field is not None]
    for name in names:
        if not name.isidentifier():
            raise TemplateError(
                f"c.f({template!r:.80}): {{{name}}} is no name. Double a literal brace."
            )

    async def fill(page: Page) -> Any:
        variables = page.variables
        for name in names:
            if name not in variables:
                raise TemplateError(
                    f"c.f({template!r:.80}): {name!r} is neither an input nor stored yet. "
                    f"{suggest(name, variables)}"
                )
        for literal, field, spec, conversion in fields:
            page.items.append(literal)
            if field is not None:
                page.items += _format(field, spec or "", conversion, variables)
        return _NO_VALUE

    return Composable(fill)


def _format(
    field: str, spec: str, conversion: str | None, variables: Mapping[str, Any]
) -> Sequence[str | Chunk]:
    value = (
        variables[field] if field in variables else _FORMATTER.get_field(field, (), variables)[0]
    )
    if conversion:
        value = _FORMATTER.convert_field(value, conversion)
    if type(value) is not str and (content := content_in(value)) is not None:
        return content.chunks
    return [format(value, spec and spec.format_map(variables))]


def j(template: str, *, name: str = "c.j", renderer: Any = None) -> Composable:
    """A Jinja template that calls the steps inline. `name` is for errors and traces.

    >>> c.j("Q: {{ question }}\\nA:{{ store('answer', generate_text(stop='.')) }}")
    """
    from onetwo_py.builtins import inline_steps

    run = inline_steps.prepare(name, template, renderer)

    async def step(page: Page) -> Any:
        await run(page)
        return _NO_VALUE

    return Composable(step)
