"""Replies on disk as JSON lines, to be read, committed and diffed.

After a header, each line is a request, its reply, and the branches that drew it.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from onetwo_py.core.caching.keys import dump, key_of
from onetwo_py.core.caching.store import VERSION, Entry, Store
from onetwo_py.core.errors import FormatError
from onetwo_py.core.files import check_header, header, write_atomically

_KIND = "recording"
_HEADER = json.dumps(header(_KIND, VERSION)) + "\n"
_AFTER_TORN = "\t\n"
"""Ends a line that a killed process left unfinished, and so marks it as one to skip."""


def write_recording(path: Path, entries: Iterable[Entry]) -> None:
    write_atomically(path, _HEADER + "".join(map(_line, entries)))


def _line(entry: Entry) -> str:
    fields: dict[str, object] = {
        "request": json.loads(entry.request),
        "reply": json.loads(entry.reply),
        "branches": entry.labels,
    }
    if entry.replaces:
        fields["replaces"] = True
    return json.dumps(fields, ensure_ascii=False) + "\n"


def _read(path: Path) -> Iterator[Entry]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
        for index, (number, line) in enumerate(lines):
            try:
                fields = json.loads(line)
                if not index or "format" in fields:
                    check_header(path, fields, _KIND, VERSION)
                    continue
                line.encode()  # Fails if the file was saved in another encoding.
                request, reply = dump(fields["request"]), dump(fields["reply"])
                labels, replaces = tuple(fields["branches"]), fields.get("replaces", False)
                yield Entry(key_of(request), request, reply, labels, replaces)
            except FormatError:
                raise
            except (ValueError, KeyError, TypeError, RecursionError) as error:
                unfinished = line.endswith(_AFTER_TORN) or not line.endswith("\n")
                if not (index and unfinished):
                    raise FormatError(
                        f"Line {number} of {path} is not a recorded reply in UTF-8 JSON "
                        f"({error!r:.100}). Mend or delete that line."
                    ) from error


class Recording(Store):
    """A store in memory, read from a file to which every change is appended."""

    def __init__(self, path: Path, *, create: bool = True) -> None:
        super().__init__(None)
        self.path = self._file = path
        self._unwritten: list[Entry] = []
        try:
            if path.exists():
                for entry in _read(path):
                    self.add(entry)
                    self._unwritten.clear()
            elif create:
                path.parent.mkdir(parents=True, exist_ok=True)
                self._append("")
        except BaseException:
            self.close()
            raise

    @contextmanager
    def writing(self) -> Iterator[None]:
        self._unwritten = []
        with super().writing():
            yield
            if self._unwritten:
                self._append("".join(map(_line, self._unwritten)))

    def _insert(self, entry: Entry) -> None:
        super()._insert(entry)
        self._unwritten.append(entry)

    def claim(self, key: bytes, label: str, reply_id: int) -> None:
        super().claim(key, label, reply_id)
        labels = [other for held, other in self.claims(key, reply_id) if held == reply_id]
        self._unwritten.append(self._entry(key, reply_id, labels)._replace(replaces=True))

    def _append(self, text: str) -> None:
        with self._file.open("a+b") as file:
            if not file.tell():
                text = _HEADER + text
            else:
                file.seek(-1, os.SEEK_END)
                text = text if file.read(1) == b"\n" else _AFTER_TORN + text
            file.write(text.encode(errors="backslashreplace"))


def open_store(path: Path, *, create: bool = True) -> Store:
    """The kind of store that the path's ending names."""
    return (Recording if is_recording(path) else Store)(path, create=create)


def is_recording(path: Path) -> bool:
    return path.suffix.lower() == ".jsonl"
