"""The one Jinja engine. It needs the `full` extra, so import this module where it is used."""

from __future__ import annotations

import functools
import hashlib
import inspect
import os
import re
import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from onetwo_py.builtins import drafts
from onetwo_py.builtins.drafts import ROLES, Draft, Switch, TemplateError
from onetwo_py.core import tracing
from onetwo_py.core.content import Message, Role
from onetwo_py.core.errors import suggest
from onetwo_py.core.extras import require

require("jinja2", "full")

import jinja2  # noqa: E402
from jinja2 import ext, meta, nodes  # noqa: E402

_TAG = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""")


class _RoleTag(ext.Extension):
    """`{% role "system" %}...{% endrole %}`. The role is spelt out, so no value can choose it."""

    tags = {"role"}  # noqa: RUF012

    def parse(self, parser: Any) -> list[nodes.Node]:
        line = next(parser.stream).lineno
        role = parser.parse_expression()
        if not isinstance(role, nodes.Const):
            parser.fail('Spell the role out, as in {% role "user" %}: a value cannot set it', line)
        if role.value not in ROLES:
            parser.fail(f"{role.value!r} is not a role. {suggest(str(role.value), ROLES)}", line)
        body = parser.parse_statements(("name:endrole",), drop_needle=True)
        opening, closing = (
            nodes.Output([nodes.EnvironmentAttribute(f"switch_to_{to}", lineno=line)], lineno=line)
            for to in (role.value, None)
        )
        return [opening, *body, closing]


class _Loader(jinja2.BaseLoader):
    """The user's loader, noting the hash of each text that it reads."""

    def __init__(self, inner: jinja2.BaseLoader) -> None:
        self.inner = inner
        self.hashes: dict[str | None, str] = {}

    def get_source(self, environment: jinja2.Environment, template: str) -> Any:
        try:
            text, *rest = self.inner.get_source(environment, template)
        except UnicodeDecodeError as error:
            raise TemplateError(f"The template {template} is not UTF-8. Save it so.") from error
        text = text.removeprefix("\ufeff")
        self.hashes[template] = _hash(text)
        return text, *rest

    def list_templates(self) -> list[str]:
        return self.inner.list_templates()


def _hash(text: str) -> str:
    return hashlib.sha256(text.replace("\r\n", "\n").encode(errors="replace")).hexdigest()[:12]


def environment(renderer: Any = None, *, is_async: bool = False) -> jinja2.Environment:
    """Our view of the user's `Environment`, folder or folders. Theirs is left as it is."""
    if renderer is None or isinstance(renderer, jinja2.Environment):
        return _overlay(renderer, is_async)
    folders = renderer if isinstance(renderer, list | tuple) else [renderer]
    if not all(isinstance(folder, str | os.PathLike) for folder in folders):
        raise TypeError(
            f"A renderer is a Jinja Environment, a folder or several folders, not {renderer!r:.80}."
        )
    # Path.resolve would ask the file system about each part, on every rendering.
    paths = tuple(os.path.abspath(os.path.expanduser(f)) for f in folders)  # noqa: PTH100, PTH111
    return _overlay(paths, is_async)


@functools.lru_cache(maxsize=256)
def _overlay(base: Any, is_async: bool) -> jinja2.Environment:
    if not isinstance(base, jinja2.Environment):
        for folder in base or ():
            if not os.path.isdir(folder):  # noqa: PTH112
                raise TemplateError(f"The renderer {folder} is not a folder of templates.")
        base = jinja2.Environment(
            loader=jinja2.FileSystemLoader(base or ()),
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
    loader = _Loader(base.loader or jinja2.DictLoader({}))
    env: Any = base.overlay(
        loader=loader,
        extensions=[_RoleTag],
        undefined=jinja2.StrictUndefined,
        finalize=_after(base.finalize) if base.finalize else drafts.write,
        bytecode_cache=None,
        enable_async=is_async,
    )

    def noting(load: Callable[..., jinja2.Template], *args: Any, **kwargs: Any) -> jinja2.Template:
        template = load(*args, **kwargs)
        if draft := drafts.current.get(None):
            draft.sources[str(template.name)] = loader.hashes.get(template.name, "")
        return template

    # What a template includes or extends is part of its text, so the trace names that too.
    env.get_template = functools.partial(noting, env.get_template)
    env.select_template = functools.partial(noting, env.select_template)
    env.extend(**{f"switch_to_{role}": Switch(role) for role in (*ROLES, None)})
    env.concat = drafts.concat
    overlay: jinja2.Environment = env
    return overlay


def _after(finalize: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(finalize)  # Jinja reads from it whether a context comes before the value.
    def write(*args: Any) -> Any:
        return drafts.write(args[-1] if type(args[-1]) is Switch else finalize(*args))

    return write


def dedent(text: str) -> str:
    """A template written in indented code, without that indentation."""

    def escape(tag: re.Match[str]) -> str:
        # Python has turned the `\n` of `join("\n")` into a line that has no indentation.
        return _QUOTED.sub(lambda quoted: quoted[0].replace("\n", r"\n"), tag[0])

    return inspect.cleandoc(_TAG.sub(escape, text)).rstrip()


class Inline:
    """A template whose text is in code. It is parsed at once, and compiled when first used."""

    def __init__(self, name: str, text: str, env: jinja2.Environment) -> None:
        self.name, self.hash, self._env = name, _hash(text), env
        with Faults():
            self.tree = env.parse(text, name)

    @functools.cached_property
    def compiled(self) -> jinja2.Template:
        with Faults():
            code = self._env.compile(self.tree.set_environment(self._env), self.name)  # type: ignore[call-overload]
        return self._env.template_class.from_code(self._env, code, self._env.make_globals(None))

    @property
    def has_turns(self) -> bool:
        uses = self.tree.find_all(nodes.EnvironmentAttribute)
        return any(use.name.startswith("switch_to_") for use in uses)

    def check_names(self, known: Iterable[str]) -> None:
        """Refuses a variable that neither `known` nor the template itself defines."""
        with Faults():
            unknown = meta.find_undeclared_variables(self.tree).difference(known)
        names = list(self.tree.find_all(nodes.Name))
        unknown -= {name.name for name in names if name.ctx == "store"}
        for name in names:
            if name.name in unknown:
                raise TemplateError(
                    f"Template {self.name}, line {name.lineno}: {name.name!r} is not a parameter. "
                    f"{suggest(name.name, known)}"
                )

    def rename(self, old: str, new: str) -> None:
        for name in self.tree.find_all(nodes.Name):
            if name.name == old:
                name.name = new

    def load(self) -> jinja2.Template:
        drafts.current.get().sources[self.name] = self.hash
        return self.compiled


class Faults:
    """A block whose errors are made to name the template and its line."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._known = known

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trail: Any) -> None:
        if not isinstance(error, Exception):
            return
        if isinstance(error, jinja2.TemplateSyntaxError):
            raise TemplateError(
                f"Template {error.name}, line {error.lineno}: {error.message}"
            ) from None
        places = [
            f"{template.name}, line {template.get_corresponding_lineno(line)}"
            for frame, line in traceback.walk_tb(trail)
            if (template := frame.f_globals.get("__jinja_template__"))
        ]
        if not places:
            return
        if not isinstance(error, jinja2.TemplateError | TemplateError):
            error.add_note(f"In the template {places[-1]}.")
            return
        problem = str(error).rstrip(".") + "."
        if name := re.fullmatch(r"'(\w+)' is undefined\.", problem):
            problem += f" {suggest(name[1], self._known)}"
        raise TemplateError(f"Template {places[-1]}: {problem}") from None


def render(
    load: Callable[[], jinja2.Template], variables: Mapping[str, Any], role: Role
) -> list[Message]:
    """The messages that a template gives. What is outside any role block has `role`."""
    draft = Draft()
    token = drafts.current.set(draft)
    try:
        with Faults(variables):
            template = load()
            turns = draft.turns(template.root_render_func(context_for(template, variables)))
    finally:
        drafts.current.reset(token)
    if not turns and draft.sources.get(str(template.name)) == _hash(""):
        raise TemplateError(
            f"The template {template.name} is an empty file. Write the prompt in it."
        )
    drafts.check_media(turns, variables)
    source = record(draft)
    return [
        Message(own or role, parts[0] if len(parts) == 1 else parts, source)
        for own, parts in turns or [(None, [""])]
    ]


class _Scope(Mapping[str, Any]):
    """Variables over globals, read only when the template asks."""

    __slots__ = ("_globals", "_variables")

    def __init__(self, variables: Mapping[str, Any], shared: Mapping[str, Any]) -> None:
        self._variables, self._globals = variables, shared

    def __contains__(self, name: object) -> bool:
        return name in self._variables or name in self._globals

    def __getitem__(self, name: str) -> Any:
        return (self._variables if name in self._variables else self._globals)[name]

    def __iter__(self) -> Any:
        return iter(dict.fromkeys([*self._globals, *self._variables]))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def context_for(template: jinja2.Template, variables: Mapping[str, Any]) -> Any:
    """Jinja's context, without the copies of the globals that are most of a short rendering."""
    env = template.environment
    scope: Any = _Scope(variables, env.globals)
    return env.context_class(env, scope, template.name, template.blocks)


def undefined(name: str) -> Any:
    """What a template gets for a name that has no value."""
    return jinja2.StrictUndefined(name=name)


def failed(error: Exception) -> Any:
    """A variable that raises `error` if it is used: Jinja reads those of untaken branches too."""
    return jinja2.StrictUndefined(exc=lambda _: error)  # type: ignore[arg-type]


def record(draft: Draft) -> str:
    """Tells the trace which templates were used, and gives the same as `Message.source`."""
    if tracing.listening():
        for name, digest in draft.sources.items():
            with tracing.Span("template", {"name": name, "hash": digest}):
                pass
    return " ".join([f"{name}@{digest}" for name, digest in draft.sources.items()])
