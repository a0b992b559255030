"""Each provider's rules for the JSON schemas that it enforces."""

from .steps import check

_OPENAI = {
    *("type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
    *("pattern", "format", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}
_OPENAI_FORMATS = {
    *("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
}
_GEMINI = {
    *("$id", "$defs", "$ref", "$anchor", "type", "format", "title", "description", "enum"),
    *("items", "prefixItems", "minItems", "maxItems", "minimum", "maximum", "anyOf", "oneOf"),
    *("properties", "additionalProperties", "required", "propertyOrdering"),
}


def _walk(schema, depth=0):
    check(isinstance(schema, dict), f"Invalid schema: {schema!r} is not an object.")
    yield schema, depth
    for child in schema.get("$defs", {}).values():
        yield from _walk(child, depth)
    for child in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from _walk(child, depth)
    nested = [*schema.get("properties", {}).values(), *schema.get("prefixItems", ())]
    nested += [
        s for key in ("items", "additionalProperties") if isinstance(s := schema.get(key), dict)
    ]
    for child in nested:
        yield from _walk(child, depth + 1)


def _resolve(root, ref):
    target = root if ref == "#" else root.get("$defs", {}).get(ref.removeprefix("#/$defs/"))
    check(target is not None, f"Invalid schema: {ref} is not defined.")
    return target


def check_openai_strict(root):
    check(
        root.get("type") == "object" and "anyOf" not in root,
        "Invalid schema: the root must be an object.",
    )
    values = 0
    for schema, depth in _walk(root):
        check(
            schema.keys() <= _OPENAI, f"Invalid schema: {schema.keys() - _OPENAI} is not permitted."
        )
        check(schema.keys() & {"type", "anyOf", "$ref"}, "Invalid schema: it must have a 'type'.")
        check(schema.get("format", "date") in _OPENAI_FORMATS, "Invalid schema: unknown format.")
        check(depth <= 10, "Invalid schema: more than 10 levels of nesting.")
        values += len(schema.get("enum", ()))
        if "$ref" in schema:
            check(len(schema) == 1, "Invalid schema: $ref cannot have keywords beside it.")
            _resolve(root, schema["$ref"])
        if schema.get("type") == "array":
            check("items" in schema, "Invalid schema: array schema missing items.")
        if schema.get("type") == "object":
            closed = schema.get("additionalProperties") is False
            check(closed, "Invalid schema: 'additionalProperties' must be false.")
            listed = set(schema.get("required", ())) == set(schema.get("properties", ()))
            check(listed, "Invalid schema: 'required' must hold every property.")
    check(values <= 1000, "Invalid schema: more than 1000 enum values.")


def check_gemini(root):
    for schema, _ in _walk(root):
        check(schema.keys() <= _GEMINI, f"Unsupported schema keyword {schema.keys() - _GEMINI}.")
        plain = all(type(value) in (str, int, float) for value in schema.get("enum", ()))
        check(plain, "An enum takes only strings and numbers.")
        if "$ref" in schema:
            check(all(key.startswith("$") for key in schema), "$ref cannot have siblings.")
            _check_no_required_cycle(root, _resolve(root, schema["$ref"]), schema["$ref"], set())


def _check_no_required_cycle(root, schema, start, seen):
    if ref := schema.get("$ref"):
        check(ref != start, f"The cycle through {ref} has only required properties.")
        if ref not in seen:
            seen.add(ref)
            _check_no_required_cycle(root, _resolve(root, ref), start, seen)
    children = [schema["properties"][name] for name in schema.get("required", ())]
    children += [
        child for key in ("anyOf", "oneOf", "prefixItems") for child in schema.get(key, ())
    ]
    children += [schema.get("items"), schema.get("additionalProperties")]
    for child in children:
        if isinstance(child, dict):
            _check_no_required_cycle(root, child, start, seen)
