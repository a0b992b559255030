"""One call of `Index.add`: find what has changed, cut it up, and store it a batch at a time."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onetwo_py.core.extras import MissingExtraError
from onetwo_py.core.secrets import holds_secret
from onetwo_py.retrieval import chunking, reading
from onetwo_py.retrieval.documents import Document, digest
from onetwo_py.retrieval.embedding import Embedder
from onetwo_py.retrieval.store import Entry, Store

Item = str | Document | os.PathLike[str]

_BATCH_CHUNKS = 4096
_HOLDS_KEY = "it holds what looks like a secret key or a password"


class LeftOutWarning(UserWarning):
    """Some files could not be added. The rest are in."""


@dataclass(slots=True, repr=False)
class Added:
    """What an `add` did, in documents. The dicts give the reason for each file, by its name."""

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    removed: int = 0
    unreadable: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def problems(self) -> list[str]:
        """A line for each file that was left out and would be missed."""
        keyed = {name: why for name, why in self.skipped.items() if why == _HOLDS_KEY}
        return [f"Left out {name}: {why}." for name, why in (self.unreadable | keyed).items()]

    def __repr__(self) -> str:
        counts = {
            name: getattr(self, name) for name in ("added", "updated", "unchanged", "removed")
        }
        counts |= {"unreadable": len(self.unreadable), "skipped": len(self.skipped)}
        return ", ".join(f"{n:,} {name}" for name, n in counts.items() if n or name == "added")


def each_item(items: Item | Iterable[Item]) -> Iterator[str | Document | Path]:
    single = isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable)
    for item in [items] if single else items:  # type: ignore[union-attr]
        if not isinstance(item, str | Document | os.PathLike):
            raise TypeError(f"An index takes a str, a Document or a Path, not {item!r:.80}.")
        yield item if isinstance(item, str | Document) else Path(item).expanduser()


def storable(text: str) -> str:
    """`text` with any half of a surrogate pair spelt out, as SQLite needs."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def file_id(path: Path, home: Path | None) -> str:
    """One id for all spellings of a path. It starts from `home`, so that both can move together."""
    real = Path(os.path.realpath(path))
    near = home is not None and home.anchor == real.anchor
    return storable(Path(os.path.relpath(real, home) if near else real).as_posix())


def files_under(store: Store, home: Path | None, paths: Iterable[Path]) -> set[str]:
    """The ids of the stored files that are among `paths`, or in those folders."""
    tops = {Path(storable(os.path.realpath(path))) for path in paths}
    rows = store.run("SELECT id FROM documents WHERE is_file") if tops else ()
    places = {name: Path(os.path.normpath((home or Path()) / name)) for (name,) in rows}
    return {name for name, place in places.items() if tops & {place, *place.parents}}


@dataclass(slots=True)
class Addition:
    """The state of one `add`."""

    store: Store
    home: Path | None
    embedder: Embedder | None
    size: int
    overlap: int
    metadata: Mapping[str, Any]
    report: Added = field(default_factory=Added)
    _seen: dict[str, bytes] = field(default_factory=dict)
    _batch: list[Entry] = field(default_factory=list)
    _chunks: int = 0

    async def run(self, items: list[str | Document | Path], prune: bool) -> Added:
        if self.embedder:
            await self.embedder.check()
            await self.embedder.catch_up()
        for item in items:
            if not isinstance(item, Path):
                await self._add_text(item if isinstance(item, Document) else Document(item))
            elif os.path.isdir(item):  # noqa: PTH112 (A closed folder is reported, not raised.)
                for path, objection in await asyncio.to_thread(list, reading.walk(item)):
                    if objection:
                        self.report.skipped[str(path)] = objection
                    else:
                        await self._add_file(path, named=False)
            else:
                await self._add_file(item, named=True)
        await self._flush()
        if prune:
            self._prune(item for item in items if isinstance(item, Path))
        return self.report

    async def _add_text(self, given: Document) -> None:
        name, metadata = given.id, {**self.metadata, **given.metadata}
        if self.metadata and given.is_unnamed:  # The same text for two owners is two documents.
            name = Document(given.text, source=given.source, metadata=metadata).id
        document = Document("", id=storable(name), source=storable(given.source), metadata=metadata)
        mark = self._mark(document, document.source, given.text)
        if self._seen.get(document.id, mark) != mark:
            raise ValueError(f"Two different documents have the id {name!r}. Give each its own.")
        if self._is_new(document, mark):
            text = given.text.replace("\r\n", "\n")
            await self._queue(Entry(document, False, mark, self._cut(document, [text], False)))

    async def _add_file(self, path: Path, *, named: bool) -> None:
        name, source = file_id(path, self.home), storable(path.as_posix())
        document = Document("", id=name, source=source, metadata=self.metadata)
        try:
            data = reading.read_bytes(path)
            if not self._is_new(document, mark := self._mark(document, digest(data).hex())):
                return
            pages = await asyncio.to_thread(reading.pages_of, path, data)
        except (OSError, ValueError, MissingExtraError) as error:
            reason = getattr(error, "strerror", None) or str(error)
            self.report.unreadable[str(path)] = reason.rstrip(".")
            return
        if not named and any(map(holds_secret, pages)):
            self.report.skipped[str(path)] = _HOLDS_KEY
            del self._seen[name]
        else:
            passages = self._cut(document, pages, reading.is_pdf(path))
            await self._queue(Entry(document, True, mark, passages))

    def _mark(self, document: Document, *content: str) -> bytes:
        settings = json.dumps([self.size, self.overlap, document.metadata])
        return digest("\0".join([settings, *content]))

    def _is_new(self, document: Document, mark: bytes) -> bool:
        if self._seen.get(document.id) != mark:
            self._seen[document.id] = mark
            if self.store.digest_of(document.id) != mark:
                return True
        self.report.unchanged += 1
        return False

    def _cut(self, document: Document, pages: list[str], paged: bool) -> list[chunking.Passage]:
        headings = not paged and reading.has_headings(document.source)
        return [
            passage
            for number, text in enumerate(pages, 1)
            for passage in chunking.split(
                storable(text),
                self.size,
                self.overlap,
                headings=headings,
                page=number if paged else None,
            )
        ]

    async def _queue(self, entry: Entry) -> None:
        self._batch.append(entry)
        self._chunks += len(entry.passages) + 1
        if self._chunks >= _BATCH_CHUNKS:
            await self._flush()
            await asyncio.sleep(0)

    async def _flush(self) -> None:
        """Stores the batch. A document goes in whole, and only once it has all its vectors."""
        batch, self._batch, self._chunks = self._batch, [], 0
        try:
            if self.embedder:
                await self.embedder.store(p.searched for entry in batch for p in entry.passages)
        except BaseException:
            lacking = self.embedder.lacking if self.embedder else list
            batch = [e for e in batch if not lacking(p.searched for p in e.passages)]
            raise
        finally:
            if batch:
                with self.store.transaction(write=True):
                    replaced = self.store.put(batch)
                    self.store.set("sizes", [self.size, self.overlap])
                self.report.updated += replaced
                self.report.added += len(batch) - replaced

    def _prune(self, paths: Iterable[Path]) -> None:
        """What was stored of an unreadable file or folder stays: its drive may be back later."""
        with self.store.transaction(write=True):
            gone = files_under(self.store, self.home, paths) - self._seen.keys()
            gone -= files_under(self.store, self.home, map(Path, self.report.unreadable))
            self.store.remove(gone)
        self.report.removed = len(gone)
