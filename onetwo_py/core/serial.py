"""Content to plain JSON data and back, without loss. Reading it runs no code."""

from __future__ import annotations

import base64
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

_TAG = "$type"
_SCALARS = frozenset({str, int, float, bool, type(None)})
_CLASSES: dict[str, type] = {}


class Serializable:
    """A dataclass that `encode` and `decode` know by its name."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("onetwo_py."):
            _CLASSES[cls.__name__] = cls

    def to_json(self) -> dict[str, Any]:
        """Plain data, ready for `json.dumps`. Fields at their default are left out."""
        data: dict[str, Any] = {_TAG: type(self).__name__}
        cls: type = type(self)
        for name, default in _defaults(cls):
            if (value := getattr(self, name)) != default:
                data[name] = encode(value)
        return data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """The reverse of `to_json`."""
        value = decode(dict(data))
        if not isinstance(value, cls):
            raise ValueError(f"This is not the JSON of a {cls.__name__}: {data!r:.200}")
        return value


@functools.cache
def _defaults(cls: Any) -> list[tuple[str, Any]]:
    return [(field.name, field.default) for field in dataclasses.fields(cls)]


def encode(value: Any) -> Any:
    """JSON data for content, bytes, and lists and dicts of them."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Serializable):
        return value.to_json()
    if isinstance(value, list | tuple):
        return [item if type(item) in _SCALARS else encode(item) for item in value]
    if isinstance(value, Mapping):
        if _TAG in value or not all(isinstance(key, str) for key in value):
            return {_TAG: "dict", "items": encode(list(value.items()))}
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return {_TAG: "bytes", "base64": base64.b64encode(value).decode()}
    if isinstance(value, str | int | float):
        return value
    raise TypeError(f"A {type(value).__name__} cannot be stored as JSON: {value!r:.200}")


def decode(data: Any) -> Any:
    """The reverse of `encode`."""
    if type(data) is list:
        return [item if type(item) in _SCALARS else decode(item) for item in data]
    if type(data) is not dict:
        return data
    return revive({key: v if type(v) in _SCALARS else decode(v) for key, v in data.items()})


def revive(fields: dict[str, Any]) -> Any:
    """One step of `decode`, for a dict whose values are decoded: an `object_hook` for `json`."""
    match fields.pop(_TAG, None):
        case None:
            return fields
        case "bytes":
            return base64.b64decode(fields["base64"])
        case "dict":
            return {tuple(k) if type(k) is list else k: item for k, item in fields["items"]}
        case tag if tag in _CLASSES:
            return _CLASSES[tag](**fields)
        case tag:
            raise ValueError(f"{tag!r} is not a kind of content that this release knows.")
