"""What the providers' schema rules have in common: walking a schema, and saying it in words."""

import functools
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from onetwo_py.backends.hosted.wire import dump

T = TypeVar("T")
Schema = dict[str, Any]

# Keywords that say nothing about a value, so that leaving them out loses nothing.
SILENT = frozenset({"$schema", "$comment", "discriminator", "readOnly", "writeOnly"})


def remembered(translate: Callable[[Schema], T]) -> Callable[[Mapping[str, Any]], T]:
    """`translate`, run once for each schema, on a copy that it may change."""
    by_text = functools.lru_cache(maxsize=512)(lambda text: translate(json.loads(text)))
    return functools.wraps(translate)(lambda schema: by_text(dump(schema)))


def map_children(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """A copy of `schema` with `change` applied to each schema directly inside it."""

    def changed(child: Schema | bool) -> Schema | bool:
        return change(child) if isinstance(child, dict) else change({}) if child else child

    result = dict(schema)
    for key, value in schema.items():
        if key in ("properties", "$defs"):
            result[key] = {name: changed(child) for name, child in value.items()}
        elif key in ("anyOf", "oneOf", "prefixItems"):
            result[key] = [changed(child) for child in value]
        elif key in ("items", "additionalProperties") and isinstance(value, dict):
            result[key] = change(value)
    return result


def in_words(schema: Schema, keywords: Iterable[str]) -> Schema:
    """Move `keywords` into the description, where the model still reads them."""
    result = dict(schema)
    notes = [f"{key}: {json.dumps(result.pop(key), ensure_ascii=False)}" for key in keywords]
    if notes:
        result["description"] = f"{schema.get('description', '')} ({', '.join(notes)})".lstrip()
    return result


def plain_ref(schema: Schema) -> Schema:
    """The same schema with no one-item `allOf`, and with nothing beside a `$ref`."""
    if len(schema.get("allOf", ())) == 1 and not schema.keys() & schema["allOf"][0].keys():
        schema = {**schema["allOf"][0], **{k: v for k, v in schema.items() if k != "allOf"}}
    if "$ref" in schema and len(schema) > 1 and "anyOf" not in schema:
        rest = {key: value for key, value in schema.items() if key != "$ref"}
        return {"anyOf": [{"$ref": schema["$ref"]}], **rest}
    return schema


def resolve(root: Schema, ref: str) -> Schema | None:
    """What `ref` points at, if that is the root or one of its definitions."""
    return root if ref == "#" else root.get("$defs", {}).get(ref.removeprefix("#/$defs/"))


def inline_root(root: Schema) -> Schema:
    """A recursive type's schema is only a reference to its own definition; spell it out."""
    if "$ref" in root and (target := resolve(root, root["$ref"])):
        return {**target, **{key: value for key, value in root.items() if key != "$ref"}}
    return root
