"""The SQLite database behind an index."""

from __future__ import annotations

import json
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from onetwo_py.core.errors import FormatError, OneTwoError
from onetwo_py.core.files import check_header, header
from onetwo_py.retrieval.chunking import Passage
from onetwo_py.retrieval.documents import Document, Hit, digest
from onetwo_py.retrieval.words import words_of

VERSION = 1
_BUSY_SECONDS = 60
_AMONG = "IN (SELECT value FROM json_each(?))"
_TOKENIZER = "tokenize=\"porter ascii tokenchars '_'\", columnsize=0"

# Chunk ids are never used twice, so what is held in memory can catch up by id. Vectors are filed
# by their text, so an edit or a move pays only for the passages that changed.
_SCHEMA = f"""
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE documents (key INTEGER PRIMARY KEY, id TEXT UNIQUE, source TEXT, metadata TEXT,
    is_file INTEGER, digest BLOB);
CREATE TABLE fields (document INTEGER, name TEXT, value TEXT,
    PRIMARY KEY (document, name, value)) WITHOUT ROWID;
CREATE INDEX fields_by_value ON fields (name, value);
CREATE TABLE chunks (id INTEGER PRIMARY KEY AUTOINCREMENT, document INTEGER, digest BLOB,
    length INTEGER, text TEXT, heading TEXT, first_line INTEGER, last_line INTEGER, page INTEGER);
CREATE INDEX chunks_by_document ON chunks (document);
CREATE INDEX chunks_by_digest ON chunks (digest);
CREATE TABLE vectors (digest BLOB UNIQUE, vector BLOB);
CREATE VIRTUAL TABLE words USING fts5 (text, {_TOKENIZER})
"""
_SCRATCH = f"""
PRAGMA temp_store = MEMORY;
CREATE VIRTUAL TABLE temp.postings USING fts5vocab (main, words, instance);
CREATE VIRTUAL TABLE temp.asked USING fts5 (text, content='', {_TOKENIZER});
CREATE VIRTUAL TABLE temp.stems USING fts5vocab (temp, asked, instance);
"""


class Entry(NamedTuple):
    """A document, cut up and ready to store. `digest` changes whenever its chunks would."""

    document: Document
    is_file: bool
    digest: bytes
    passages: list[Passage]


class Store:
    """One connection, for any thread. Use it inside `with store.transaction():`.

    It keeps SQLite's rollback journal: a write-ahead log is unsafe on a network drive.
    """

    def __init__(self, path: Path | None, dumped: bytes | None = None) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._writes = 0
        self.revision = (0, 0)
        """Changes whenever this or another process has changed the documents."""
        with self._explained():
            self._db = sqlite3.connect(
                path or ":memory:",
                timeout=_BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
            self.close = weakref.finalize(self, self._db.close)
            self.run = self._db.execute
            if dumped:
                self._db.deserialize(dumped)
            self._db.executescript(_SCRATCH)
        if not self.count("sqlite_master"):
            self._create()
        with self.transaction():
            self._check_format()

    def _create(self) -> None:
        with self.transaction(write=True):
            if not self.one("SELECT count(*) FROM sqlite_master"):  # No other process was first.
                for statement in _SCHEMA.split(";"):
                    self.run(statement)
                self.set("header", header("index", VERSION))

    def _check_format(self) -> None:
        ours = self.one("SELECT 1 FROM pragma_table_info('settings') WHERE name = 'value'")
        check_header(self.path or "", self.get("header") if ours else None, "index", VERSION)

    def dump(self) -> bytes:
        with self.transaction():
            return self._db.serialize()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if type(error) is sqlite3.DatabaseError:
                raise FormatError(
                    f"{self.path} is not a onetwo_py index, or is damaged: {error}. "
                    "To index a file or a folder, use Index().add(Path(...))."
                ) from error
            raise OneTwoError(
                f"Cannot use the index {self.path or 'in memory'}: {error}."
            ) from error

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[None]:
        """A block that sees one state of the database, and changes all or nothing."""
        with self._lock, self._explained(), self._db:
            self.run("BEGIN IMMEDIATE" if write else "BEGIN")
            self.revision = (self.one("PRAGMA data_version"), self._writes)
            yield

    def count(self, table: str) -> int:
        with self._lock, self._explained():
            return int(self.one(f"SELECT count(*) FROM {table}"))

    def digest_of(self, name: str) -> object:
        with self._lock, self._explained():
            return self.one("SELECT digest FROM documents WHERE id = ?", name)

    def one(self, sql: str, *values: object) -> Any:
        """The single value that a query gives, or `None`."""
        rows = self.run(sql, values).fetchall()
        return rows[0][0] if rows else None

    def get(self, name: str) -> Any:
        return json.loads(self.one("SELECT value FROM settings WHERE name = ?", name) or "null")

    def set(self, name: str, value: object) -> None:
        self.run("REPLACE INTO settings VALUES (?, ?)", (name, json.dumps(value)))

    def put(self, entries: Sequence[Entry]) -> int:
        """Stores each entry in place of any document with its id, and counts those replaced."""
        replaced = self.named([entry.document.id for entry in entries])
        dropped = self._delete(replaced)
        chunks, words, fields = [], [], []
        number = self.one("SELECT seq FROM sqlite_sequence WHERE name = 'chunks'") or 0
        for document, is_file, mark, passages in entries:
            row = document.id, document.source, _json(document.metadata), is_file, mark
            key = self.run("INSERT INTO documents VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
            fields += [
                (key, name, _comparable(item))
                for name, value in document.metadata.items()
                for item in _each(value)
            ]
            for passage in passages:
                number += 1
                found = words_of(searched := passage.searched)
                chunks.append((number, key, digest(searched), len(found), *passage))
                words.append((number, " ".join(found)))
        self._db.executemany("INSERT OR IGNORE INTO fields VALUES (?, ?, ?)", fields)
        self._db.executemany("INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", chunks)
        self._db.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", words)
        self._drop_unused(dropped)
        return len(replaced)

    def named(self, ids: list[str], sources: Sequence[str] = ()) -> AbstractSet[str]:
        """The ids of the stored documents that have one of these ids or sources."""
        found = {name for name in ids if self.one("SELECT 1 FROM documents WHERE id = ?", name)}
        if sources:
            rows = self.run(
                f"SELECT id FROM documents WHERE source {_AMONG}", [json.dumps(sources)]
            )
            found.update(name for (name,) in rows)
        return found

    def remove(self, ids: Iterable[str]) -> None:
        self._drop_unused(self._delete(ids))

    def _delete(self, ids: Iterable[str]) -> list[tuple[bytes]]:
        """Deletes documents, and gives the digests of their chunks."""
        self._writes += 1
        dropped: list[tuple[bytes]] = []
        for name in ids:
            if (key := self.one("SELECT key FROM documents WHERE id = ?", name)) is not None:
                dropped += self.run("SELECT digest FROM chunks WHERE document = ?", (key,))
                for table, which in (
                    ("words", "rowid IN (SELECT id FROM chunks WHERE document = ?)"),
                    ("chunks", "document = ?"),
                    ("fields", "document = ?"),
                    ("documents", "key = ?"),
                ):
                    self.run(f"DELETE FROM {table} WHERE {which}", (key,))
        return dropped

    def _drop_unused(self, digests: list[tuple[bytes]]) -> None:
        unused = "NOT EXISTS (SELECT 1 FROM chunks WHERE digest = vectors.digest)"
        self._db.executemany(f"DELETE FROM vectors WHERE digest = ? AND {unused}", digests)

    def postings(self, word: str) -> list[int]:
        """A chunk's id for each time that it has `word`, in any of its English endings."""
        self.run("INSERT INTO asked (rowid, text) VALUES (1, ?)", (word,))
        stem = self.one("SELECT CAST(term AS BLOB) FROM stems")
        self.run("INSERT INTO asked (asked) VALUES ('delete-all')")
        found = "SELECT group_concat(doc) FROM postings WHERE term = CAST(? AS TEXT)"
        ids: list[int] = json.loads(f"[{self.one(found, stem) or ''}]")
        return ids

    def caught_up(self, last: int, count: int) -> bool:
        """Whether the `count` chunks up to the id `last` are all still there."""
        later = self.one("SELECT count(*) FROM chunks WHERE id > ?", last)
        return bool(self.one("SELECT count(*) FROM chunks") - later == count)

    def matching(self, where: Mapping[str, Any]) -> list[int]:
        """The chunks whose documents have, for each field, one of the values asked for."""
        tests, values = [], []
        for name, wanted in where.items():
            if isinstance(wanted, Mapping):
                raise ValueError(f"`where` takes a value or a list of them, not {wanted!r:.80}.")
            test = f"SELECT document FROM fields WHERE name = ? AND value {_AMONG}"
            values += [name, json.dumps([_comparable(item) for item in _each(wanted)])]
            if name in ("id", "source"):
                test += f" UNION SELECT key FROM documents WHERE {name} {_AMONG}"
                values.append(json.dumps([str(item) for item in _each(wanted)]))
            tests.append(f"document IN ({test})")
        rows = self.run(f"SELECT id FROM chunks WHERE {' AND '.join(tests)}", values)
        return [number for (number,) in rows]

    def hit(self, number: int, score: float) -> Hit:
        text, heading, first, last, page, name, source, metadata = self.run(
            "SELECT text, heading, first_line, last_line, page, documents.id, source, metadata "
            "FROM chunks JOIN documents ON key = document WHERE chunks.id = ?",
            (number,),
        ).fetchone()
        lines = None if page else (first, last)
        fields = {} if metadata == "{}" else json.loads(metadata)
        return Hit(text, score, source, lines, page, heading, name, fields)


def _json(metadata: Mapping[str, Any]) -> str:
    return json.dumps(metadata) if metadata else "{}"


def _each(value: Any) -> Iterable[Any]:
    return value if isinstance(value, list | tuple | set | frozenset | range) else [value]


def _comparable(value: Any) -> str:
    whole = isinstance(value, float) and value.is_integer()
    return json.dumps(int(value) if whole else value, default=str)
