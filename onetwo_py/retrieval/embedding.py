"""An index's vectors: made through `llm.embed`, and all by the same embedder."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from onetwo_py.builtins import llm
from onetwo_py.core import mapping, registry, tracing
from onetwo_py.core.dispatch import Preview, previewing
from onetwo_py.core.errors import ContextLengthError, MapError, NotConfiguredError
from onetwo_py.core.executing import parallel
from onetwo_py.core.extras import require
from onetwo_py.retrieval.chunking import Passage
from onetwo_py.retrieval.documents import digest
from onetwo_py.retrieval.ranking import unembedded
from onetwo_py.retrieval.store import Store

_AT_ONCE = 256
_SHORTEST_TO_HALVE = 32
_SAME_COSINE = 0.98
_PASSAGE = "text, heading, first_line, last_line"


class EmbedderError(NotConfiguredError):
    """The index holds another embedder's vectors, which cannot be compared with this one's."""


async def unit_vector(text: str) -> Any:
    """The embedding of `text`. One that is too long for the model is the mean of its halves."""
    np = require("numpy", "full")
    try:
        given: Any = await llm.embed(text)
    except ContextLengthError:
        if len(text) < _SHORTEST_TO_HALVE:
            raise
        middle = len(text) // 2
        middle = max(text.rfind(" ", middle * 3 // 4, middle), 0) or middle
        halves = filter(str.strip, [text[:middle], text[middle:]])
        given = sum(await parallel(*(unit_vector(half.strip()) for half in halves)))
    try:
        vector = np.asarray(given, "<f4")
        length = float(vector @ vector) ** 0.5 if vector.ndim == 1 and vector.size else np.nan
    except (TypeError, ValueError):
        length = np.nan
    if not length < np.inf:
        raise ValueError(f"`llm.embed` must give a list of finite numbers, not {given!r:.80}.")
    return vector / (length or 1)


async def _identify() -> tuple[str, str]:
    """The model and the endpoint that `llm.embed` would ask. Nothing is sent or traced."""
    probe = Preview([[1.0]])
    tokens = previewing.set(probe), tracing.current.set(None)
    try:
        await llm.embed("?")
    finally:
        previewing.reset(tokens[0])
        tracing.current.reset(tokens[1])
    return probe.requests[0].model, probe.requests[0].endpoint


class Embedder:
    """Embeds for one store, and refuses to mix two embedders in it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._checked: object = None
        self._size: int | None = None
        self._complete_to = 0

    async def check(self) -> None:
        """Makes sure, once for each configuration, that `llm.embed` made the stored vectors."""
        binding = registry.copy_registry().get(llm.embed)
        if binding is self._checked or not llm.embed.is_configured:
            return
        with self._store.transaction():
            recorded = self._store.get("embedder")
            sample = self._store.run(
                f"SELECT {_PASSAGE}, vector FROM chunks JOIN vectors USING (digest) LIMIT 1"
            ).fetchall()
        if recorded is None:
            return
        model, endpoint = await _identify()
        if model != recorded["model"]:
            raise self._refusal(recorded, repr(model))
        self._size = recorded["size"]
        # A name says little of a plain function, or on another server, so a passage is compared.
        if not (endpoint and endpoint == recorded["endpoint"]) and sample:
            if previewing.get():
                return
            *passage, stored = sample[0]
            vector = await self.vector(Passage(*passage).searched)
            before = require("numpy", "full").frombuffer(stored, "<f4")
            if ((vector - before) ** 2).sum() > 2 * (1 - _SAME_COSINE):
                raise self._refusal(recorded, "one of that name that gives other vectors")
        self._checked = binding

    def _refusal(self, recorded: dict[str, Any], now: str) -> EmbedderError:
        return EmbedderError(
            f"{self._store.path or 'This index'} was embedded with {recorded['model']!r}, but "
            f"`llm.embed` is now {now}. Register the first again, add the documents to a new "
            "index, or open this one with embed=False for keywords alone."
        )

    async def vector(self, text: str) -> Any:
        vector = await unit_vector(text)
        if self._size not in (None, len(vector)):
            with self._store.transaction():
                recorded = self._store.get("embedder")
            raise self._refusal(recorded, f"giving {len(vector)} numbers in place of {self._size}")
        return vector

    async def query(self, text: str) -> Any:
        """The vector to search with, or `None` if there is nothing to search."""
        await self.check()
        if self._size is None and llm.embed.is_configured:
            if count := self._store.count("chunks"):
                raise unembedded(count)
            return None
        return await self.vector(text)

    async def catch_up(self) -> None:
        """Embeds the chunks that were stored while the index was open for keywords alone."""
        with self._store.transaction():
            last = self._store.one("SELECT max(id) FROM chunks") or 0
            rows = self._store.run(
                f"SELECT {_PASSAGE} FROM chunks "
                "WHERE id > ? AND digest NOT IN (SELECT digest FROM vectors)",
                (self._complete_to,),
            ).fetchall()
        await self.store(Passage(*row).searched for row in rows)
        self._complete_to = last

    def lacking(self, texts: Iterable[str]) -> list[str]:
        """Those of `texts` that have no stored vector, each once."""
        known = "SELECT 1 FROM vectors WHERE digest = ?"
        with self._store.transaction():
            return [t for t in dict.fromkeys(texts) if not self._store.one(known, digest(t))]

    async def store(self, texts: Iterable[str]) -> None:
        """Embeds what is lacking. Whatever has been paid for is kept, however this ends."""
        if not (lacking := self.lacking(texts)):
            return
        await self.check()
        model, endpoint = await _identify()
        arrived: list[tuple[bytes, bytes]] = []

        def save() -> None:
            with self._store.transaction(write=True):
                size = len(arrived[0][1]) // 4
                if (recorded := self._store.get("embedder")) is None:
                    self._store.set(
                        "embedder", {"model": model, "endpoint": endpoint, "size": size}
                    )
                    self._checked, self._size = registry.copy_registry().get(llm.embed), size
                elif recorded["model"] != model:  # Another process was first.
                    raise self._refusal(recorded, repr(model))
                else:
                    size = recorded["size"]
                if any(len(vector) != 4 * size for _, vector in arrived):
                    raise EmbedderError("`llm.embed` gave vectors of different lengths.")
                for row in arrived:
                    self._store.run("INSERT OR IGNORE INTO vectors VALUES (?, ?)", row)
            arrived.clear()

        async def embed(text: str) -> None:
            vector = await self.vector(text)
            arrived.append((digest(text), vector.tobytes()))
            if len(arrived) >= _AT_ONCE:
                save()

        try:
            await mapping.map(embed, lacking, concurrency=_AT_ONCE)
        except MapError as error:
            first = next(filter(None, error.results))
            first.error.add_note(
                f"This was while embedding {first.item!r:.100}. Add again to go on."
            )
            raise first.error from None
        finally:
            if arrived:
                save()
