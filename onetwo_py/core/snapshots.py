"""Copying a value for the record, so that later changes to it do not rewrite a trace."""

from __future__ import annotations

import copy
import dataclasses
from collections import deque
from types import SimpleNamespace
from typing import Any

from onetwo_py.core.content import Message
from onetwo_py.core.serial import Serializable

_MAX_DEPTH = 50
_UNCHANGING = frozenset({str, int, float, bool, bytes, type(None), Message})


def snapshot(value: Any, depth: int = _MAX_DEPTH, seen: dict[int, Any] | None = None) -> Any:
    """A copy of containers, dataclasses and pydantic models. It never raises.

    Other objects, such as a client or a lock, are kept as they are, wherever they lie.
    """
    kind = type(value)
    if kind in _UNCHANGING or issubclass(kind, Serializable):
        return value
    if kind is list and _UNCHANGING.issuperset(map(type, value)):
        return value.copy()
    seen = {} if seen is None else seen
    if id(value) not in seen and depth:
        seen[id(value)] = "..."  # What a container shows where it holds itself.
        try:
            seen[id(value)] = _copy(value, depth - 1, seen)
        except Exception:
            seen[id(value)] = value
    return seen.get(id(value), "...")


def _copy(value: Any, depth: int, seen: dict[int, Any]) -> Any:
    kind = type(value)
    if issubclass(kind, dict):
        items = {key: snapshot(item, depth, seen) for key, item in list(value.items())}
        if kind is dict:
            return items
        twin = copy.copy(value)
        twin.clear()
        twin.update(items)
        return twin
    if issubclass(kind, list | tuple | deque):
        parts = [snapshot(item, depth, seen) for item in list(value)]
        if issubclass(kind, tuple):
            return tuple.__new__(kind, parts)  # A named tuple takes its fields one by one.
        twin = copy.copy(value)
        twin.clear()
        twin.extend(parts)
        return twin
    if issubclass(kind, set | bytearray) or kind.__name__ == "ndarray":
        return value.copy()
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif kind is SimpleNamespace or hasattr(kind, "model_fields"):
        names = list(vars(value))
    else:
        return value
    if hasattr(kind, "__del__") or (twin := copy.copy(value)) is value:
        return value  # Dropping a copy would close what the two share.
    for name in names:
        object.__setattr__(twin, name, snapshot(getattr(value, name), depth, seen))
    return twin
