"""Replies on disk, as plain data in SQLite.

A reply is stored once. A claim ties it to a request's key and to the label of a branch that drew
it; the one reply to a deterministic request has the empty label.
"""

from __future__ import annotations

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from onetwo_py.core.errors import FormatError

VERSION = 1
SPARE = "spare:"
"""Opens the label of a sample whose own label another process, or another file, had used."""

_APPLICATION_ID = 0x31324341
_SCHEMA = (
    "CREATE TABLE replies (id INTEGER PRIMARY KEY, reply TEXT NOT NULL, request TEXT NOT NULL)",
    "CREATE TABLE claims (key BLOB, label TEXT, reply INTEGER NOT NULL, PRIMARY KEY (key, label))"
    " WITHOUT ROWID",
    "CREATE INDEX claims_by_reply ON claims (reply)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)
_READ_AHEAD = 128
_JOINED = "claims JOIN replies ON replies.id = claims.reply"


class Entry(NamedTuple):
    """A request and a reply as JSON, with the labels that claim it."""

    key: bytes
    request: str
    reply: str
    labels: tuple[str, ...]
    replaces: bool = False
    """Whether it takes its labels from the replies that have them. If not, it is kept beside."""


class Store:
    """One file, or with no path, memory. Its caller keeps threads apart."""

    def __init__(self, path: Path | None, *, create: bool = True) -> None:
        self.path = path
        self._ahead: dict[tuple[bytes, str], tuple[int, str]] = {}
        self._read_up_to = 0
        target = ":memory:"
        if path and (create or path.exists()):
            path.parent.mkdir(parents=True, exist_ok=True)
            target = str(path)
        with self._explained():
            self._db = sqlite3.connect(
                target, timeout=120, isolation_level=None, check_same_thread=False
            )
            try:
                self._prepare()
            except BaseException:
                self._db.close()
                raise

    def _prepare(self) -> None:
        # The default rollback journal is kept, since WAL is unsafe on network drives.
        self._db.execute("PRAGMA trusted_schema = OFF")
        self._db.execute("PRAGMA synchronous = NORMAL")
        if not self._one("PRAGMA schema_version"):
            with self.writing():
                if not self._one("PRAGMA schema_version"):  # Another process may have been first.
                    for statement in _SCHEMA:
                        self._db.execute(statement)
        if self._one("PRAGMA application_id") != _APPLICATION_ID:
            raise FormatError(f"{self.path} is a database, but not a onetwo_py cache.")
        if (version := self._one("PRAGMA user_version")) > VERSION:
            raise FormatError(
                f"{self.path} has cache format {version}, and this release reads up to {VERSION}. "
                "Upgrade onetwo_py to open it."
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            failure = FormatError(f"{self.path} cannot be used as a cache: {error}.")
            failure.fatal = True
            raise failure from error

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A block of changes that are stored all together or not at all."""
        with self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._ahead = {}
            yield

    def _one(self, query: str, *values: object) -> Any:
        rows = self._db.execute(query, values).fetchall()
        return rows[0][0] if rows else None

    def last_id(self) -> int:
        return self._one("SELECT max(id) FROM replies") or 0

    def find(self, key: bytes, label: str) -> tuple[int, str] | None:
        """The id and the reply that `label` claims."""
        if found := self._ahead.get((key, label)):
            return found
        query = f"SELECT id, replies.reply FROM {_JOINED} WHERE key = ? AND label = ?"
        if not (rows := self._db.execute(query, (key, label)).fetchall()):
            return None
        reply_id, reply = rows[0]
        # A rerun asks in about the stored order, and each query costs a lock on the file.
        if 0 < reply_id - self._read_up_to <= _READ_AHEAD and not self._db.in_transaction:
            self._read_up_to = reply_id + _READ_AHEAD
            query = f"SELECT key, label, id, replies.reply FROM {_JOINED} WHERE id BETWEEN ? AND ?"
            rows = self._db.execute(query, (reply_id, self._read_up_to)).fetchall()
            self._ahead = {row[:2]: row[2:] for row in rows}
        else:
            self._read_up_to = reply_id
        return reply_id, reply

    def claims(self, key: bytes, up_to_id: int) -> list[tuple[int, str]]:
        query = "SELECT reply, label FROM claims WHERE key = ? AND reply <= ? ORDER BY reply"
        return self._db.execute(query, (key, up_to_id)).fetchall()

    def reply(self, reply_id: int) -> str | None:
        found: str | None = self._one("SELECT reply FROM replies WHERE id = ?", reply_id)
        return found

    def requests(self, limit: int) -> list[str]:
        """The latest requests."""
        rows = self._db.execute("SELECT request FROM replies ORDER BY id DESC LIMIT ?", (limit,))
        return [request for (request,) in rows]

    def entries(self) -> Iterator[Entry]:
        """Everything, in an order that does not depend on when it was stored."""
        rows = self._db.execute(f"SELECT key, id, label FROM {_JOINED} ORDER BY key, label")
        for key, claims in groupby(rows, lambda row: row[0]):
            labels: dict[int, list[str]] = {}
            for _, reply_id, label in claims:
                labels.setdefault(reply_id, []).append(label)
            yield from (self._entry(key, reply_id, labels[reply_id]) for reply_id in labels)

    def _entry(self, key: bytes, reply_id: int, labels: Iterable[str]) -> Entry:
        query = "SELECT request, reply FROM replies WHERE id = ?"
        request, reply = self._db.execute(query, (reply_id,)).fetchall()[0]
        return Entry(key, request, reply, tuple(labels))

    def add(self, entry: Entry) -> bool:
        """Stores `entry`, unless it is here already."""
        labels = entry.labels if entry.replaces else self._free_labels(entry)
        if labels:
            self._insert(entry._replace(labels=labels))
        return bool(labels)

    def _free_labels(self, entry: Entry) -> tuple[str, ...]:
        held = {label: self.find(entry.key, label) for label in entry.labels}
        if any(found and found[1] == entry.reply for found in held.values()):
            return ()
        if (free := tuple(label for label in held if not held[label])) or "" in held:
            return free
        spare = SPARE + hashlib.sha256(f"{entry.labels}{entry.reply}".encode()).hexdigest()[:16]
        return () if self.find(entry.key, spare) else (spare,)

    def _insert(self, entry: Entry) -> None:
        query = "INSERT INTO replies (reply, request) VALUES (?, ?)"
        reply_id = self._db.execute(query, (entry.reply, entry.request)).lastrowid
        query = "INSERT OR REPLACE INTO claims VALUES (?, ?, ?)"
        self._db.executemany(query, [(entry.key, label, reply_id) for label in entry.labels])

    def claim(self, key: bytes, label: str, reply_id: int) -> None:
        """Gives a stored reply one more label."""
        self._db.execute("INSERT OR REPLACE INTO claims VALUES (?, ?, ?)", (key, label, reply_id))

    def close(self) -> None:
        self._db.close()
