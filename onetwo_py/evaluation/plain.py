"""Users' inputs, targets and predictions as data that can be stored and compared."""

from __future__ import annotations

import dataclasses
import enum
import re
from collections.abc import Mapping
from typing import Any

from onetwo_py.core.serial import Serializable, encode
from onetwo_py.core.views.text import safe_repr

_MAX_DEPTH = 50
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def plain(value: Any, around: tuple[int, ...] = ()) -> Any:
    """Records become dicts and arrays lists. Any other object becomes how it prints."""
    if type(value) in _SCALARS or isinstance(value, Serializable):
        return value
    if id(value) in around or len(around) > _MAX_DEPTH:
        return "..."
    around = (*around, id(value))
    if isinstance(value, enum.Enum):
        return plain(value.value, around)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Mapping):
        return {k if type(k) in _SCALARS else str(k): plain(v, around) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, around) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((plain(item, around) for item in value), key=repr)
    if dataclasses.is_dataclass(type(value)):
        return {f.name: plain(getattr(value, f.name), around) for f in dataclasses.fields(value)}
    for method in ("model_dump", "tolist"):
        if hasattr(type(value), method):
            return plain(getattr(value, method)(), around)
    return _ADDRESS.sub("", safe_repr(value))


def identity(value: Any) -> object:
    """Equal for equal data, before and after a save, in whatever order its keys come."""
    return value if type(value) in _SCALARS else _frozen(encode(plain(value)))


def _frozen(data: Any) -> object:
    if isinstance(data, dict):
        return frozenset((key, _frozen(item)) for key, item in data.items())
    if isinstance(data, list):
        return tuple(map(_frozen, data))
    return data if data == data else "NaN"
