"""Writing a reply into a sheet that somebody may be editing.

The reply stands between two marks. Each write reads the file afresh, changes only what is between
them, and waits while an editor is part-way through a save.
"""

from __future__ import annotations

import asyncio
import codecs
import difflib
import io
import os
import re
import time
from itertools import pairwise
from pathlib import Path

from onetwo_py.core.files import write_atomically
from onetwo_py.sheets import syntax
from onetwo_py.sheets.syntax import SheetError
from onetwo_py.sheets.writing import note

TICK = 0.1
_PATIENCE = 3
"""How many seconds the last write waits for a file that keeps changing, or has gone."""

_MARK = re.compile(rf'^{syntax.NOTE_START}\{{"(?:writing|until)": "(\w+)"\}}', re.MULTILINE)


class Superseded(SheetError):
    """The sheet was run again while this reply was being written."""


def text_of(data: bytes) -> str:
    """A sheet's bytes as text, with "\\n" after every line."""
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise SheetError("This is not UTF-8 text. Save the sheet as UTF-8.") from None
    return text if text.endswith("\n") or not text else text + "\n"


class Draft:
    """A reply that goes before the line `end` of `data`, in place of the lines from `start` on.

    Those lines stay until the reply is whole, so that even a crash does not lose them.
    """

    def __init__(self, path: Path, data: bytes, start: int, end: int) -> None:
        self._path, self._submitted, self._line = path, text_of(data), end
        self._old = "".join(_unmarked(self._submitted)[0][start:end]).strip("\n")
        run = os.urandom(4).hex()
        self._marks = note(writing=run) + "\n", note(until=run) + "\n"
        self._runs = {run, *_MARK.findall(self._submitted)}
        self._original: bytes | None = data
        self._known = self._seen = data
        self._seen_at = 0.0
        self._reply: str | None = None
        self._replaced: tuple[io.BufferedReader, bytes] | None = None

    def show(self, reply: str) -> None:
        """Writes the reply so far, unless now is a bad moment."""
        data = self._settled()
        if data is not None and (data != self._known or reply != self._reply):
            before, after = self._around(data)
            if self._write(data, _join(before, self._marks[0], reply, self._marks[1], after)):
                self._reply = reply

    async def finish(self, reply: str, *, whole: bool) -> None:
        """Writes the reply for good. With none, the sheet goes back to how it was."""
        deadline = time.monotonic() + _PATIENCE
        try:
            while not self._try_to_finish(reply, whole, force=time.monotonic() > deadline):
                await asyncio.sleep(TICK)
        except asyncio.CancelledError:
            self._try_to_finish(reply, whole, force=True)
            raise
        finally:
            self._rescue()

    def _try_to_finish(self, reply: str, whole: bool, *, force: bool) -> bool:
        data = self._settled()
        if data is None and not force:
            return False
        found = self._read() if data is None else data
        try:
            before, after = self._around(found or self._known)
        except Superseded:
            return True
        if not reply and found == self._known and self._original is not None:
            return found == self._original or self._write(found, self._original.decode(), raw=True)
        kept = before.rstrip("\n")
        if whole and self._old and f"\n{kept}".endswith(f"\n{self._old}"):
            before = kept.removesuffix(self._old)  # If it was edited meanwhile, it stays.
        return self._write(found, _join(before, reply, after)) and not self._rescue()

    def _read(self) -> bytes:
        try:
            return self._path.read_bytes()
        except FileNotFoundError:
            return b""

    def _settled(self) -> bytes | None:
        """The file's bytes, if they are ours or have stayed the same for a tick."""
        self._rescue()
        last, self._seen = self._seen, self._read()
        if self._seen != self._known:
            self._original = None
            if self._seen != last:
                self._seen_at = time.monotonic()
            if not self._seen or time.monotonic() - self._seen_at < TICK:
                return None
        return self._seen

    def _around(self, data: bytes) -> tuple[str, str]:
        """What comes before the reply, and what after."""
        text = text_of(data)
        before, opened, rest = text.partition(self._marks[0])
        _, closed, after = rest.partition(self._marks[1])
        if opened and closed:
            return before, after.removeprefix("\n")
        lines, runs = _unmarked(text)
        if runs - self._runs:
            raise Superseded("The sheet was run again, so this run has stopped.")
        # The first write, or a save from an editor that had not loaded the marks.
        line = self._line if text == self._submitted else self._find_place(text)
        before, after = "".join(lines[:line]), "".join(lines[line:])
        if not any(heading.role == "user" for heading in syntax.headings(after)):
            after = _join(after, "# User")
        return before, after

    def _find_place(self, text: str) -> int:
        """The line of `text` after the turn that is being answered, wherever that has moved."""
        (old_starts, old), (starts, new) = _turns(self._submitted), _turns(text)
        answered = sum(start < self._line for start in old_starts[:-1]) - 1
        for tag, a, a_end, b, b_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
            if a <= answered < a_end:
                if tag != "replace":
                    return starts[min(b + answered - a + 1, b_end)]
                words = set(old[answered].split())
                likeness = [len(words ^ set(turn.split())) for turn in new[b:b_end]]
                return starts[b + likeness.index(min(likeness)) + 1]
        return starts[-1]

    def _write(self, over: bytes, text: str, *, raw: bool = False) -> bool:
        """Replaces the file, in its own style, if it still holds `over`."""
        if not raw:
            style = over or self._known
            text = text.replace("\n", "\r\n") if b"\r\n" in style else text
            text = "\ufeff" * style.startswith(codecs.BOM_UTF8) + text
        if os.name == "posix" and over and self._path.exists():
            self._replaced = self._path.open("rb"), over
        if write_atomically(self._path, text, only_if=lambda: self._read() == over):
            self._known = self._seen = text.encode(errors="backslashreplace")
            return True
        if self._replaced:
            self._replaced[0].close()
            self._replaced = None
        return False

    def _rescue(self) -> bool:
        """Brings back a save that went into the file which the last write replaced."""
        if not self._replaced:
            return False
        (file, held), self._replaced = self._replaced, None
        with file:
            if file.read() == held:
                return False
            time.sleep(TICK)  # The editor may not have finished.
            file.seek(0)
            saved = file.read().decode(errors="replace")
        return write_atomically(self._path, saved, only_if=lambda: self._read() == self._known)


def _join(*pieces: str) -> str:
    """`pieces`, with a blank line after each."""
    *rest, last = [piece for piece in pieces if piece] or [""]
    spaced = [p if p.endswith("\n\n") else p.removesuffix("\n") + "\n\n" for p in rest]
    return "".join(spaced) + (last if last.endswith("\n") else last + "\n\n")


def _unmarked(text: str) -> tuple[list[str], set[str]]:
    """The lines of `text`, with "" in place of any marks; and the runs that made those."""
    lines = [line + "\n" for line in text.split("\n")[:-1]]
    marks = syntax.notes_matching(text, _MARK)
    for index in marks:
        lines[index] = ""
        if lines[index + 1 : index + 2] == ["\n"]:
            lines[index + 1] = ""
    return lines, {found[1] for found in marks.values()}


def _turns(text: str) -> tuple[list[int], list[str]]:
    """The line on which each turn starts, then the number of lines; and each turn's text."""
    lines = text.split("\n")[:-1]
    starts = sorted({0, *(heading.line for heading in syntax.headings(text)), len(lines)})
    return starts, ["\n".join(lines[start:end]).strip() for start, end in pairwise(starts)]
