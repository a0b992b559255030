"""Users' stored files: written whole or not at all, and marked with a format and a version."""

from __future__ import annotations

import gc
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onetwo_py.core.errors import FormatError
from onetwo_py.core.serial import decode, encode

StrPath = str | os.PathLike[str]


def write_atomically(
    path: StrPath, text: str, *, only_if: Callable[[], bool] = lambda: True
) -> bool:
    """Replaces the file in one step, so that a crash leaves the old content or the new.

    `only_if` is asked at the last moment, and the result says whether it agreed.
    """
    target = Path(path).expanduser().resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    try:
        # A lone surrogate becomes the escape that JSON reads back as the same character.
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if agreed := only_if():
            draft.replace(target)
        return agreed
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def in_bulk() -> Iterator[None]:
    """Holds off the cycle collector, which would scan a large document many times as it grows."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def header(kind: str, version: int) -> dict[str, Any]:
    """The fields that open every stored JSON document."""
    return {"format": f"onetwo_py.{kind}", "version": version}


def check_header(path: StrPath, data: object, kind: str, version: int) -> None:
    """Refuses a document of another kind, or of a version newer than `version`."""
    if not isinstance(data, dict) or data.get("format") != header(kind, version)["format"]:
        raise FormatError(f"{path} is not a onetwo_py {kind}. Check the path.")
    if data.get("version") not in range(1, version + 1):
        raise FormatError(
            f"{path} has {kind} format {data.get('version')!r}, and this release reads up to "
            f"{version}. Upgrade onetwo_py to open it."
        )


def save_json(path: StrPath, kind: str, version: int, fields: dict[str, Any]) -> None:
    """Stores `fields`, which may hold messages and other content, as a JSON document."""
    document = header(kind, version) | encode(fields)
    write_atomically(path, json.dumps(document, ensure_ascii=False) + "\n")


def load_json(path: StrPath, kind: str, version: int) -> dict[str, Any]:
    """Reads what `save_json` stored."""
    try:
        document: dict[str, Any] = json.loads(Path(path).expanduser().read_bytes())
        check_header(path, document, kind, version)
        return {name: decode(value) for name, value in document.items()}
    except FormatError:
        raise
    except (ValueError, TypeError, RecursionError) as error:
        raise FormatError(f"{path} cannot be read as a onetwo_py {kind}: {error}") from error
