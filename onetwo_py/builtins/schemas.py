"""Users' types and functions as JSON schemas and validators. The one module that uses pydantic."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
import re
import sys
import threading
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Annotated, Any, NotRequired, get_args, get_origin
from weakref import WeakKeyDictionary

import pydantic
import pydantic_core
import typing_extensions
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from onetwo_py.core.content import ToolSpec

_MAX_FAULTS = 20
_ANY: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(Any)
_building = threading.RLock()


class Invalid(ValueError):
    """Data does not fit its type. The text is written for the model that gave it."""


@dataclass(frozen=True, slots=True)
class Shape:
    """A type's JSON schema, which is shared and must not be changed, and its validator."""

    schema: Mapping[str, Any]
    _adapter: pydantic.TypeAdapter[Any]

    def validate(self, data: Any) -> Any:
        """The instance that decoded JSON stands for. Raises `Invalid`."""
        try:
            # As JSON, a strict model takes a string for a date, and a list for a tuple.
            source = pydantic_core.to_json(data)
        except ValueError:  # A mock may give objects that JSON cannot hold.
            source = None
        if source and (b"NaN" in source or b"Infinity" in source):
            json.loads(source, parse_constant=_refuse_constant)
        try:
            adapter = self._adapter
            return adapter.validate_json(source) if source else adapter.validate_python(data)
        except pydantic.ValidationError as error:
            raise Invalid(_explain(error)) from None


def _refuse_constant(name: str) -> None:
    raise Invalid(f"Every number must be finite, but one is {name}.")


def _explain(error: pydantic.ValidationError) -> str:
    lines = []
    for fault in error.errors(include_url=False)[:_MAX_FAULTS]:
        place = ".".join(map(str, fault["loc"]))
        reason = fault["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ")
        if not isinstance(fault["input"], dict | list) and fault["type"] != "json_invalid":
            shown = json.dumps(fault["input"], ensure_ascii=False, default=repr)
            reason += f" (got {shown:.80})"
        lines.append(f"{place}: {reason}" if place else reason)
    if error.error_count() > _MAX_FAULTS:
        lines.append(f"There are {error.error_count() - _MAX_FAULTS} more faults.")
    return "\n".join(lines).encode(errors="backslashreplace").decode()  # Half of a pair: "\ud800".


def shape_of(cls: Any) -> Shape:
    """The shape of any type that JSON can stand for. Raises `TypeError` for another."""
    try:
        hash(cls)
    except TypeError:
        return _build(cls)
    # Unions and literals are equal in any order, but the order is part of the prompt.
    return _cached(cls, "" if isinstance(cls, type) else repr(cls))


@functools.lru_cache(maxsize=1024)
def _cached(cls: Any, spelling: str) -> Shape:
    return _build(cls)


def constrained(cls: Any, check: Callable[[Any], Any], **bounds: Any) -> Any:
    """`cls` within the `bounds` of a pydantic `Field`, and passed through `check`."""
    return Annotated[cls, pydantic.Field(**bounds), pydantic.AfterValidator(check)]


def text_of(value: Any) -> str:
    """A validated value as JSON, or as it is if JSON would only put quotes around it."""
    data = _ANY.dump_python(value, mode="json", by_alias=True, fallback=str)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def _build(cls: Any, subject: str = "") -> Shape:
    subject = subject or f"{cls!r:.120}"
    is_instance = dataclasses.is_dataclass(type(cls)) or isinstance(cls, pydantic.BaseModel)
    if is_instance or isinstance(cls, str | Mapping | list | tuple):
        raise TypeError(f"Expected a type, such as a dataclass or list[int], but got {subject}.")
    try:
        with _any_typed_dict():
            adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(_described(cls))
            adapter.rebuild()  # Raises for a name that is not defined.
        schema = adapter.json_schema(schema_generator=_SchemaWriter)
    except NameError as error:
        raise _unresolved(subject, error) from error
    except pydantic.PydanticUserError as error:
        cause = error.message.partition(". ")[0].partition("\n")[0]
        raise TypeError(
            f"No JSON schema describes {subject}: {cause}. Use dataclasses, pydantic models, "
            "TypedDicts, enums, literals, primitives, and lists, dicts or unions of these."
        ) from error
    if "$ref" in schema:  # A recursive type. Providers want its properties at the top.
        schema = {**schema["$defs"][schema.pop("$ref").rpartition("/")[2]], **schema}
    return Shape(schema, adapter)


def _unresolved(subject: str, error: Exception) -> TypeError:
    return TypeError(
        f"A type hint of {subject} cannot be resolved: {str(error).splitlines()[0]}. "
        "Define or import the type at the top of its module, outside `if TYPE_CHECKING`."
    )


@contextmanager
def _any_typed_dict() -> Iterator[None]:
    """Lets pydantic read `typing.TypedDict`, which it refuses before Python 3.12."""
    if sys.version_info >= (3, 12):
        yield
        return
    from pydantic._internal import _generate_schema

    with _building:
        settings = vars(_generate_schema)
        before = settings.get("_SUPPORTS_TYPEDDICT")
        settings["_SUPPORTS_TYPEDDICT"] = True
        try:
            yield
        finally:
            settings["_SUPPORTS_TYPEDDICT"] = before


def _note(hint: Any) -> str:
    """The text in `Annotated[int, "text"]`, which may be optional."""
    if get_origin(hint) is Annotated:
        return " ".join(note for note in hint.__metadata__ if isinstance(note, str))
    if get_origin(hint) in (typing.Union, types.UnionType):
        members = [member for member in get_args(hint) if member is not types.NoneType]
        return _note(members[0]) if len(members) == 1 else ""
    return _note(get_args(hint)[0]) if get_origin(hint) in (NotRequired, typing.Required) else ""


def _described(hint: Any) -> Any:
    return Annotated[hint, pydantic.Field(description=note)] if (note := _note(hint)) else hint


class _SchemaWriter(GenerateJsonSchema):
    """Keeps what the user wrote, in their order, and adds no titles: a model reads all of it."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value

    def dataclass_schema(self, schema: Any) -> Any:
        written, cls = super().dataclass_schema(schema), schema["cls"]
        if text := _docstring(cls):
            written.setdefault("description", text)
        return _with_notes(written, cls)

    def model_schema(self, schema: Any) -> Any:
        return _with_notes(super().model_schema(schema), schema["cls"])

    def typed_dict_schema(self, schema: Any) -> Any:
        return _with_notes(super().typed_dict_schema(schema), schema.get("cls"))


def _with_notes(written: dict[str, Any], cls: Any) -> dict[str, Any]:
    with suppress(NameError, TypeError):  # Pydantic knows names that `typing` cannot see.
        for name, hint in typing.get_type_hints(cls, include_extras=True).items():
            if (note := _note(hint)) and name in written.get("properties", ()):
                written["properties"][name].setdefault("description", note)
    return written


@dataclass(frozen=True, slots=True)
class Signature:
    """A function as a model sees it, and the way from a model's arguments to a call."""

    spec: ToolSpec
    _shape: Shape
    _by_position: tuple[inspect.Parameter, ...]

    def bind(self, arguments: Mapping[str, Any] | str) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The `args` and `kwargs` that a call's arguments stand for. Raises `Invalid`."""
        if not isinstance(arguments, Mapping):
            raise Invalid(f"The arguments must be one whole JSON object, not: {arguments!s:.200}")
        kwargs = self._shape.validate(dict(arguments))
        args: list[Any] = []
        for p in self._by_position:
            args += (
                kwargs.pop(p.name, ())
                if p.kind is p.VAR_POSITIONAL
                else [kwargs.pop(p.name, p.default)]
            )
        return tuple(args), kwargs


_functions: WeakKeyDictionary[Any, Signature] = WeakKeyDictionary()
_methods: WeakKeyDictionary[Any, Signature] = WeakKeyDictionary()


def signature_of(fn: Callable[..., Any]) -> Signature:
    """Reads any callable. What a `partial` has bound is neither shown to a model nor open to it."""
    known, key = (_methods, fn.__func__) if inspect.ismethod(fn) else (_functions, fn)
    with suppress(KeyError, TypeError):
        return known[key]
    signature = _read(fn)
    with suppress(TypeError):  # Not every callable can be hashed and weakly held.
        known[key] = signature
    return signature


def _read(fn: Callable[..., Any]) -> Signature:
    if not callable(fn):
        raise TypeError(f"A tool is a function or another callable, not {fn!r:.80}.")
    inner, bound = fn, set[str]()
    while isinstance(inner, functools.partial):
        bound.update(inner.keywords)
        inner = inner.func
    name = getattr(fn, "__name__", getattr(inner, "__name__", type(inner).__name__)).strip("<>")
    try:
        parameters = [p for p in inspect.signature(fn).parameters.values() if p.name not in bound]
    except ValueError:
        raise TypeError(f"`{name}` has no signature. Wrap it in a function with hints.") from None

    fields: dict[str, Any] = {}
    rest: dict[str, Any] = {"closed": True}
    for p in parameters:
        hint = _hint(p, inner, name)
        if p.kind is p.VAR_KEYWORD and get_origin(hint) is typing.Unpack:
            keys = get_args(hint)[0]
            for key, value in typing.get_type_hints(keys, include_extras=True).items():
                fields[key] = value if key in keys.__required_keys__ else NotRequired[value]
        elif p.kind is p.VAR_KEYWORD:
            rest = rest if bound else {"extra_items": hint}
        elif p.kind is not p.VAR_POSITIONAL:
            fields[p.name] = _field(hint, p.default)
        elif p.annotation is not p.empty:
            fields[p.name] = NotRequired[types.GenericAlias(list, hint)]
    typed_dict: Any = typing_extensions.TypedDict
    shape = _build(typed_dict(name, fields, **rest), f"the parameters of `{name}`")

    schema = {key: value for key, value in shape.schema.items() if key != "title"}
    for p in parameters:
        if isinstance(p.default, str | int | float | bool | list | dict | None):
            with suppress(TypeError, ValueError):
                shown = json.loads(json.dumps(p.default, allow_nan=False))
                schema["properties"][p.name]["default"] = shown
    starred = any(p.kind is p.VAR_POSITIONAL and p.name in fields for p in parameters)
    last = inspect.Parameter.VAR_POSITIONAL if starred else inspect.Parameter.POSITIONAL_ONLY
    spec = ToolSpec(
        name, _docstring(fn if "__doc__" in getattr(fn, "__dict__", ()) else inner), schema
    )
    return Signature(spec, shape, tuple(p for p in parameters if p.kind <= last))


def _field(hint: Any, default: Any) -> Any:
    if isinstance(default, FieldInfo):  # Validation fills in its default.
        return Annotated[hint, default]
    return hint if default is inspect.Parameter.empty else NotRequired[hint]


def _hint(parameter: inspect.Parameter, fn: Any, name: str) -> Any:
    """Resolves one hint, so that a return type which exists only for mypy does no harm."""
    if parameter.annotation is parameter.empty:
        return Any
    code: Any = inspect.unwrap(fn)
    if not inspect.isroutine(code):
        code = inspect.unwrap(getattr(code, "__init__" if inspect.isclass(code) else "__call__"))
    module = sys.modules.get(getattr(fn, "__module__", ""))
    names = {**getattr(module, "__dict__", {}), **getattr(code, "__globals__", {})}
    holder = types.SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        return typing.get_type_hints(holder, names, {}, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise _unresolved(f"`{name}`, for {parameter.name!r},", error) from error


def _docstring(fn: Any) -> str:
    """What the user wrote on `fn`, or on its `__call__`."""
    call = type(fn).__call__
    own = (
        inspect.isfunction(call)
        and not inspect.isclass(fn)
        and "__doc__" not in getattr(fn, "__dict__", ())
    )
    text = (own and call.__doc__) or inspect.getdoc(fn) or ""
    made_up = dataclasses.is_dataclass(fn) and re.fullmatch(r"\w+\(.*\)", text)
    return "" if made_up else inspect.cleandoc(text)
