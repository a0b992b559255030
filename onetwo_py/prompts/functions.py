"""`@prompt`: a function whose docstring is its template."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, overload

from onetwo_py.builtins.drafts import TemplateError
from onetwo_py.core.content import Message, Role
from onetwo_py.core.executing import name_of
from onetwo_py.prompts.classes import Renderer, check_role

P = ParamSpec("P")


class _Decorator(Protocol):
    def __call__(self, fn: Callable[P, object], /) -> Callable[P, Message]: ...


@overload
def prompt(fn: Callable[P, object], /) -> Callable[P, Message]: ...
@overload
def prompt(*, role: Role = "user", renderer: Renderer | None = None) -> _Decorator: ...
def prompt(fn: Any = None, /, *, role: Role = "user", renderer: Renderer | None = None) -> Any:
    """Makes a function give its docstring, filled with its arguments, as a `Message`.

    A template with `{% role %}` blocks gives a list of them. `renderer` supplies custom filters
    and files to include. The function's body never runs.

    >>> @prompt
    ... def review(items):
    ...     '''Review these: {{ items | join(", ") }}'''
    >>> ot.run(llm.chat(review(["tea", "jam"])))
    """
    check_role(role, "@prompt")
    if fn is None:
        return functools.partial(prompt, role=role, renderer=renderer)
    if not inspect.isfunction(fn):
        raise TypeError(
            f"@prompt goes on a function, not {fn!r:.80}. Set a role with @prompt(role='system')."
        )
    from onetwo_py.builtins import templates

    name = name_of(fn)
    if not (text := templates.dedent(fn.__doc__ or "")):
        raise TemplateError(
            f"`{name}` has no docstring to be its template. Write one as a plain string: "
            "an f-string is no docstring, and `python -OO` removes them."
        )
    template = templates.Inline(name, text, templates.environment(renderer))
    signature = inspect.signature(fn)
    template.check_names(signature.parameters)
    has_turns, is_method = template.has_turns, "self" in signature.parameters
    if is_method:
        template.rename("self", "_self")  # Jinja keeps `self` for the template.

    @functools.wraps(fn)
    def fill(*args: Any, **kwargs: Any) -> Message | list[Message]:
        try:
            given = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"`{name}`: {error}.") from None
        if len(given.arguments) < len(signature.parameters):
            given.apply_defaults()
        if is_method:
            given.arguments["_self"] = given.arguments["self"]
        messages = templates.render(template.load, given.arguments, role)
        return messages if has_turns or len(messages) > 1 else messages[0]

    return fill
