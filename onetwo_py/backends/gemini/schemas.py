"""Gemini's subset of JSON schema. What it lacks is said in words, and never narrows a schema."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from onetwo_py.backends.hosted import schemas
from onetwo_py.backends.hosted.schemas import Schema

_KEYWORDS = frozenset(
    {"$id", "$defs", "$ref", "$anchor", "type", "format", "title", "description", "enum"}
    | {"items", "prefixItems", "minItems", "maxItems", "minimum", "maximum", "anyOf", "oneOf"}
    | {"properties", "additionalProperties", "required", "propertyOrdering"}
)


@schemas.remembered
def for_gemini(schema: Schema) -> Schema:
    root = _supported(schemas.inline_root(schema))
    # A cycle may pass only through an optional property. What is left over then takes any value.
    for loosen in (_optional_where_cyclic, _open_where_cyclic):
        root = _with_each_definition(root, loosen)
    return root


def _supported(given: Schema) -> Schema:
    schema = {k: v for k, v in schemas.plain_ref(given).items() if k not in schemas.SILENT}
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    unsupported = [key for key in schema if key not in _KEYWORDS]
    if not all(type(value) in (str, int, float) for value in schema.get("enum", ())):
        unsupported.append("enum")
    if patterns := schema.get("patternProperties"):
        others = schema.get("additionalProperties", True)
        values = [*patterns.values(), *[others] * isinstance(others, dict)]
        schema["additionalProperties"] = others is True or {"anyOf": values}
    return schemas.map_children(schemas.in_words(schema, unsupported), _supported)


def _needs(schema: Any) -> Iterator[str]:
    """The references that `schema` reaches without passing an optional property."""
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        yield schema["$ref"]
    properties = schema.get("properties", {})
    children = [properties.get(name) for name in schema.get("required", ())]
    children += [each for key in ("anyOf", "oneOf", "prefixItems") for each in schema.get(key, ())]
    for child in (*children, schema.get("items"), schema.get("additionalProperties")):
        yield from _needs(child)


def _with_each_definition(root: Schema, loosen: Callable[[Schema, set[str]], Schema]) -> Schema:
    """Applies `loosen` to each definition, with the references that lead back to it."""
    bodies = {f"#/$defs/{name}": body for name, body in root.get("$defs", {}).items()}
    bodies["#"] = {key: value for key, value in root.items() if key != "$defs"}
    users: dict[str, set[str]] = {}
    for ref, body in bodies.items():
        for needed in _needs(body):
            users.setdefault(needed, set()).add(ref)
    for ref, body in bodies.items():
        leading_back, pending = {ref}, [ref]
        while pending:
            pending += (found := users.get(pending.pop(), set()) - leading_back)
            leading_back |= found
        if leading_back.intersection(_needs(body)):
            bodies[ref] = loosen(body, leading_back)
    top: Schema = bodies.pop("#")
    definitions = {ref.removeprefix("#/$defs/"): body for ref, body in bodies.items()}
    return top | {"$defs": definitions} if definitions else top


def _optional_where_cyclic(schema: Schema, leading_back: set[str]) -> Schema:
    schema = schemas.map_children(schema, lambda child: _optional_where_cyclic(child, leading_back))
    properties, required = schema.get("properties", {}), schema.get("required", ())
    cyclic = [name for name in required if leading_back.intersection(_needs(properties.get(name)))]
    if not cyclic:
        return schema
    loosened = schemas.in_words(schema | {"always include": cyclic}, ["always include"])
    return loosened | {"required": [name for name in required if name not in cyclic]}


def _open_where_cyclic(schema: Schema, leading_back: set[str]) -> Schema:
    if schema.get("$ref") in leading_back:
        return schemas.in_words(schema, ["$ref"])
    opened = schemas.map_children(schema, lambda child: _open_where_cyclic(child, leading_back))
    return opened | {"properties": schema["properties"]} if "properties" in schema else opened
