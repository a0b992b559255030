"""`Prompt`: data in a dataclass, and instructions in a template file named after it."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from onetwo_py.builtins.drafts import ROLES, TemplateError
from onetwo_py.core.content import Message, Role
from onetwo_py.core.errors import NotConfiguredError, suggest
from onetwo_py.core.views.text import write_messages

if TYPE_CHECKING:
    from jinja2 import Environment

Renderer: TypeAlias = "Environment | str | os.PathLike[str] | Sequence[str | os.PathLike[str]]"

_EXTENSIONS = ("jinja", "jinja2", "j2", "md", "txt", "prompt", "tmpl", "tpl", "html", "xml")


class Prompt:
    """The base of a frozen dataclass whose fields and properties fill a template.

    The template is the renderer's file that is named after the class, or else after a parent.

    >>> @dataclass(frozen=True)
    ... class TaskPrompt(Prompt):
    ...     renderer = "templates"  # Holds TaskPrompt.md.
    ...     task: str
    >>> ot.run(llm.chat(TaskPrompt("Sort a list.")))
    """

    __slots__ = ()

    role: ClassVar[Role] = "user"
    """The role of whatever the template puts outside a role block."""
    renderer: ClassVar[Renderer | None] = None
    """Where the template is when no renderer is passed: an `Environment`, a folder or folders."""

    def to_messages(self, renderer: Renderer | None = None) -> list[Message]:
        """The turns that the template gives."""
        from onetwo_py.builtins import templates

        cls: type = type(self)
        if (renderer := self.renderer if renderer is None else renderer) is None:
            raise NotConfiguredError(
                f"{cls.__name__} has no renderer to find its template in. Pass one, "
                'or set `renderer = "templates"` on the class or a parent.'
            )
        env = templates.environment(renderer)
        load = functools.partial(env.get_template, _template_of(cls, env))
        return templates.render(load, _Variables(self), _role_of(cls))

    def render(self, renderer: Renderer | None = None) -> str:
        """The result as text. Several turns are each shown under their role."""
        messages = self.to_messages(renderer)
        return (
            write_messages(messages) if len(messages) > 1 else "".join(map(str, messages[0].parts))
        )


class SystemPrompt(Prompt):
    """A `Prompt` in the system role."""

    __slots__ = ()

    role: ClassVar[Role] = "system"


def check_role(role: Any, owner: str) -> Role:
    """Refuses a role that a template cannot write."""
    if role not in ROLES:
        raise ValueError(f"{owner} cannot have the role {role!r}. {suggest(str(role), ROLES)}")
    checked: Role = role
    return checked


@functools.lru_cache(maxsize=1024)
def _role_of(cls: type) -> Role:
    """A field named `role` is data, such as a job title, and never the role of the turn."""
    for parent in cls.__mro__:
        if "role" not in vars(parent):
            continue
        role, hint = vars(parent)["role"], inspect.get_annotations(parent).get("role", "ClassVar")
        if "ClassVar" in str(hint):
            return check_role(role, cls.__name__)
        field = getattr(parent, "__dataclass_fields__", {}).get("role")
        if (default := field.default if field else role) in ROLES:
            raise TypeError(
                f"An annotation makes {parent.__name__}.role a field, and a value cannot set a "
                f"turn's role. Write `role = {default!r}`, or give the field another name."
            )
    raise AssertionError("Prompt itself has a role.")


@functools.lru_cache(maxsize=1024)
def _template_of(cls: type, env: Environment) -> str:
    names = [parent.__name__ for parent in cls.__mro__ if issubclass(parent, Prompt)]
    files = _listing(env, names)
    for name in names:
        found = [file for file in files if _stem(file).casefold() == name.casefold()]
        found = [file for file in found if _stem(file) == name] or found
        if len(found) > 1:
            raise TemplateError(f"{name} has several templates: {', '.join(found)}. Keep one.")
        if found:
            return found[0]
    raise TemplateError(
        f"The renderer has no template for {' or '.join(names)}. Add one, such as "
        f"{names[0]}.md. {suggest(names[0], files[:50]) if files else 'It holds no files.'}"
    )


def _stem(file: str) -> str:
    stem, *extensions = file.split(".")
    return stem if all(extension.lower() in _EXTENSIONS for extension in extensions) else file


def _listing(env: Environment, names: list[str]) -> list[str]:
    import jinja2

    try:
        return env.list_templates()
    except TypeError:  # This loader cannot list, so ask it for each name.
        files = [f"{name}.{end}".rstrip(".") for name in names for end in ("", *_EXTENSIONS)]

    def exists(file: str) -> bool:
        try:
            return bool(env.loader and env.loader.get_source(env, file))
        except jinja2.TemplateNotFound:
            return False

    return list(filter(exists, files))


@functools.lru_cache(maxsize=1024)
def _names_of(cls: type) -> frozenset[str]:
    properties = (
        name
        for parent in cls.__mro__
        for name, member in vars(parent).items()
        if isinstance(member, property | functools.cached_property)
    )
    return frozenset([*getattr(cls, "__dataclass_fields__", ()), *properties])


class _Variables(Mapping[str, Any]):
    """A prompt's fields and properties. A property is worked out once, if the template names it."""

    __slots__ = ("_names", "_prompt", "_values")

    def __init__(self, prompt: Prompt) -> None:
        cls: type = type(prompt)
        self._prompt, self._names = prompt, _names_of(cls)
        self._values: dict[str, Any] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            try:
                self._values[name] = getattr(self._prompt, name)
            except Exception as error:
                from onetwo_py.builtins import templates

                self._values[name] = templates.failed(error)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
