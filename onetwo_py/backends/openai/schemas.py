"""OpenAI's strict schemas: a translation where there is an exact one."""

from __future__ import annotations

import re
from typing import Any

from onetwo_py.backends.hosted import schemas
from onetwo_py.backends.hosted.schemas import Schema

_KEYWORDS = frozenset(
    {"type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs", "format"}
    | {"properties", "required", "additionalProperties", "items", "minItems", "maxItems"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "pattern"}
)
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_ADVICE = ("default", "examples", "deprecated")
_NOT_REGULAR = re.compile(r"\(\?<?[=!]|\\[1-9]")
_MAX_DEPTH, _MAX_ENUM_VALUES, _MAX_PROPERTIES = 10, 1000, 5000


class _InexactError(Exception):
    """Strict mode would allow other values than the schema does."""


@schemas.remembered
def for_openai(schema: Schema) -> Schema:
    """The `schema` and `strict` fields. What strict mode cannot express goes out as it is."""
    root = schemas.inline_root(schema)
    seen: list[Schema] = []
    try:
        strict = _strict(root, root, seen)
    except _InexactError:
        return {"schema": root, "strict": False}
    fits = (
        strict.get("type") == "object"
        and "anyOf" not in strict
        and sum(len(each.get("enum", ())) for each in seen) <= _MAX_ENUM_VALUES
        and sum(len(each.get("properties", ())) for each in seen) <= _MAX_PROPERTIES
        and _depth(strict, strict, {"#": 0}) <= _MAX_DEPTH
    )
    return {"schema": strict if fits else root, "strict": fits}


def _strict(given: Schema, root: Schema, seen: list[Schema]) -> Schema:
    given = schemas.plain_ref(given)
    schema = {key: value for key, value in given.items() if key not in schemas.SILENT}
    if "discriminator" in given and "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")  # The tags keep the branches apart.
    if "const" in schema and "type" not in schema and isinstance(schema["const"], str):
        schema["type"] = "string"
    unknown_format = ["format"] * (schema.get("format", "date") not in _FORMATS)
    schema = schemas.in_words(schema, [key for key in _ADVICE if key in schema] + unknown_format)
    kinds = _types(schema)
    if (
        not schema.keys() <= _KEYWORDS
        or not schema.keys() & {"type", "anyOf", "$ref"}
        or ("$ref" in schema and (len(schema) > 1 or not schemas.resolve(root, schema["$ref"])))
        or ("array" in kinds and not isinstance(schema.get("items"), dict))
        or _NOT_REGULAR.search(schema.get("pattern", ""))
    ):
        raise _InexactError
    if "object" in kinds:
        schema = _closed(schema)
    seen.append(schema)

    def translate(child: Schema) -> Schema:
        return _strict(child, root, seen)

    schema = schemas.map_children(schema, translate)
    if False in schema.get("properties", {}).values():
        raise _InexactError
    return schema


def _closed(schema: Schema) -> Schema:
    """The object with every property required, which is exact if each can say "left out"."""
    properties, required = schema.get("properties", {}), set(schema.get("required", ()))
    free_form = schema.get("additionalProperties", "properties" not in schema) is not False
    optional = (properties[name] for name in properties.keys() - required)
    if free_form or not required <= properties.keys() or not all(map(_can_be_blank, optional)):
        raise _InexactError
    closed = {"properties": properties, "required": list(properties), "additionalProperties": False}
    return schema | closed


def _can_be_blank(schema: Any) -> bool:
    """Whether the model can write this optional field without making a value up."""
    if not isinstance(schema, dict):
        return False
    if "default" not in schema:
        return "array" in _types(schema) and not schema.get("minItems")
    options = (schema, *schema.get("anyOf", ()))
    return schema["default"] is not None or any("null" in _types(option) for option in options)


def _types(schema: Any) -> list[str]:
    kinds = schema.get("type", []) if isinstance(schema, dict) else []
    return [kinds] if isinstance(kinds, str) else kinds


def _depth(schema: Any, root: Schema, of_ref: dict[str, int]) -> int:
    """How deep objects and arrays nest, going once round each cycle."""
    if not isinstance(schema, dict):
        return 0
    if ref := schema.get("$ref"):
        if ref not in of_ref:
            of_ref[ref] = 0
            of_ref[ref] = _depth(schemas.resolve(root, ref), root, of_ref)
        return of_ref[ref]
    inside = [*schema.get("properties", {}).values(), schema.get("items")]
    nested = bool(schema.keys() & {"properties", "items"})
    depths = [nested + _depth(child, root, of_ref) for child in inside]
    return max(depths + [_depth(option, root, of_ref) for option in schema.get("anyOf", ())])
