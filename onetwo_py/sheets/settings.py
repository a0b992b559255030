"""What a sheet says about itself: its front matter, and the options of its chunks."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from onetwo_py.builtins.options import OPTIONS, settle
from onetwo_py.core.errors import suggest
from onetwo_py.core.extras import require
from onetwo_py.sheets.syntax import SheetError

VERSION = 1
TURN_OPTIONS = OPTIONS | {"tool_choice", "max_llm_requests"}
CHUNK_DEFAULTS: Mapping[str, Any] = {
    "echo": True,
    "eval": True,
    "include": True,
    "error": False,
    "results": "markup",
}

_RESULTS = ("markup", "asis", "hide")
_FOR_PEOPLE = {"title", "author", "date", "description", "tags", "format"}
_KEYS = TURN_OPTIONS | _FOR_PEOPLE | {"version", "model", "execute"}
_CONNECTION = {"base_url", "api_key", "endpoint", "client", "cache"}
_FRONT_MATTER = re.compile(
    r"\s*?^---[ \t]*\n(?=[^\n])(.*?)(^(?:---|\.\.\.)[ \t]*\n|\Z)", re.M | re.S
)


@dataclass(frozen=True, slots=True)
class FrontMatter:
    """The settings that open a sheet, in its first `lines` lines."""

    lines: int = 0
    model: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    execute: Mapping[str, Any] = field(default_factory=dict)


def read_front_matter(text: str) -> FrontMatter:
    """The front matter of a sheet. It can name a model, but never a host or a key."""
    if not (found := _FRONT_MATTER.match(text)):
        return FrontMatter()
    if not found[2]:
        raise SheetError("The front matter is not closed. End it with a line of ---", 1)
    data = _load("\n" * text.count("\n", 0, found.start(1)) + found[1])

    def refuse(key: str, problem: object) -> SheetError:
        place = re.search(rf"^{re.escape(key)}\b", found[0], re.M | re.I)
        return SheetError(str(problem), found[0].count("\n", 0, place.start() if place else 0) + 1)

    if data.get("version", VERSION) != VERSION:
        problem = f"This sheet has format {data['version']}, and this release reads {VERSION}."
        raise refuse("version", f"{problem} Upgrade onetwo_py to open it.")
    for key, value in data.items():
        try:
            _check(key, value)
        except (ValueError, TypeError) as error:
            raise refuse(key, error) from None
    options = {key: value for key, value in data.items() if key in TURN_OPTIONS}
    lines = found[0].count("\n")
    return FrontMatter(lines, data.get("model"), options, data.get("execute") or {})


def write_front_matter(model: str | None, options: Mapping[str, Any]) -> str:
    """The opening of a sheet with these settings."""
    data = {"version": VERSION, "model": model, **options}
    data = {key: value for key, value in data.items() if value is not None}
    return f"---\n{require('yaml', 'full').safe_dump(data, sort_keys=False)}---\n\n"


def check_chunk_options(options: Mapping[str, Any]) -> None:
    """Refuses a name or a value that is not a chunk's."""
    for key, value in options.items():
        if key not in CHUNK_DEFAULTS:
            raise ValueError(f"A chunk has no option {key!r}. {suggest(str(key), CHUNK_DEFAULTS)}")
        if key == "results" and value not in _RESULTS:
            raise ValueError(f"results cannot be {value!r}. {suggest(str(value), _RESULTS)}")
        if key != "results" and not isinstance(value, bool):
            raise ValueError(f"{key} is true or false, not {value!r}.")


def _load(source: str) -> dict[str, Any]:
    yaml = require("yaml", "full")
    try:
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(source)):
            raise ValueError("an alias (*name) can stand for any amount of data")
        data = yaml.safe_load(source) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark, why = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        problem = f"The front matter cannot be read as YAML: {why}."
        raise SheetError(problem, mark.line + 1 if mark else 1) from None
    if not isinstance(data, dict):
        raise SheetError("Front matter is lines of `key: value`. For a rule here, write ***", 1)
    return {str(key).lower().replace("-", "_"): value for key, value in data.items()}


def _check(key: str, value: Any) -> None:
    if key in _CONNECTION:
        raise ValueError(
            f"Front matter cannot set {key}. Give it on the command line or in the environment, "
            "or register a backend in a chunk."
        )
    if key not in _KEYS:
        raise ValueError(f"Front matter has no setting {key!r}. {suggest(key, _KEYS)}")
    if value is None:
        return
    if key == "model" and not isinstance(value, str):
        raise ValueError(f"model is a name, such as openai:NAME or local, not {value!r}.")
    if key in ("execute", "extra") and not isinstance(value, dict):
        raise ValueError(f"{key} holds indented lines of `key: value`, not {value!r}.")
    if key in ("temperature", "top_p", "top_k", "seed") and type(value) not in (int, float):
        raise ValueError(f"{key} is a number, such as 0.5 or 1, not {value!r}.")
    if key == "execute":
        check_chunk_options(value)
    elif key in OPTIONS:
        settle({key: value})
