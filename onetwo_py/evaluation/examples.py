"""Reading each example's input and target, from rows of any kind."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from onetwo_py.core.errors import suggest

Field = str | Callable[[Any], Any]


def read_examples(examples: Any, inputs: Field, target: Field | None) -> list[tuple[Any, Any]]:
    """Every `(input, target)`. A fault in any example is found before one is paid for."""
    if isinstance(examples, str | os.PathLike | Mapping):
        raise TypeError(
            f"examples is an iterable of rows, not a {type(examples).__name__}. Load a file first, "
            "choose one split of a data set, or make a frame of a dict of columns."
        )
    pairs = []
    for index, example in enumerate(_rows(examples)):
        given = _read(example, inputs, "inputs", index)
        pairs.append((given, None if target is None else _read(example, target, "target", index)))
    if not pairs:
        raise ValueError("There are no examples to evaluate. Was the iterator already used up?")
    return pairs


def _rows(examples: Any) -> Iterable[Any]:
    rows: Iterable[Any] = examples
    if hasattr(examples, "iterrows"):  # Iterating over a pandas frame gives its column names.
        rows = examples.to_dict("records")
    return rows


def _read(example: Any, field: Field, parameter: str, index: int) -> Any:
    if callable(field):
        try:
            return field(example)
        except Exception as error:
            error.add_note(f"That was {parameter}= on example {index}: {example!r:.200}")
            raise
    if not isinstance(field, str):
        raise TypeError(f"{parameter} is a key or a function of the example, not {field!r:.80}.")
    try:
        value = example[field] if isinstance(example, Mapping) else getattr(example, field)
    except (KeyError, AttributeError):
        raise ValueError(
            f"Example {index} has no {field!r}: set {parameter}= to a key or a function. "
            + suggest(field, _keys(example))
        ) from None
    if isinstance(value, float) and value != value:
        raise ValueError(
            f"Example {index} has NaN for {field!r}. Fill it or drop the row. pandas reads an "
            "empty cell, 'None' and 'NA' that way, unless given keep_default_na=False."
        )
    return value


def _keys(example: Any) -> list[str]:
    if dataclasses.is_dataclass(example):
        return [field.name for field in dataclasses.fields(example)]
    keys = example if isinstance(example, Mapping) else getattr(example, "__dict__", ())
    return [str(key) for key in keys]
