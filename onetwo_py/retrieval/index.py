"""The index: documents in, ranked passages out."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self, get_args
from weakref import WeakKeyDictionary

from onetwo_py.core.dispatch import Preview, previewing
from onetwo_py.core.errors import suggest
from onetwo_py.core.executing import Executable
from onetwo_py.core.files import StrPath
from onetwo_py.core.tracing import trace
from onetwo_py.retrieval import adding, ranking
from onetwo_py.retrieval.adding import Added, Item
from onetwo_py.retrieval.documents import Document, Hit
from onetwo_py.retrieval.embedding import Embedder
from onetwo_py.retrieval.store import Store

Mode = Literal["keyword", "vector", "hybrid"]

_MODES = get_args(Mode)
_FUSION_DEPTH = 50
_FEWEST_TOKENS = 8


class _Parts:
    """A store, with all that is kept in memory about it."""

    def __init__(self, store: Store) -> None:
        self.store, self.embedder = store, Embedder(store)
        self.keywords, self.vectors = ranking.Keywords(store), ranking.Vectors(store)


class Index:
    """Searchable documents, in memory or in one SQLite file.

    It searches by keywords, and with `embed=True` by meaning too, through `llm.embed`. Left unset,
    `embed` is as the file was made. Sizes are in estimated tokens.

    >>> index = Index("docs.db")
    >>> ot.run(index.add(Path("docs")))
    >>> ot.run(index.search("How do I get a refund?"))[0].citation
    """

    def __init__(
        self,
        path: StrPath | None = None,
        *,
        embed: bool | None = None,
        chunk_tokens: int | None = None,
        overlap_tokens: int | None = None,
    ) -> None:
        if not isinstance(embed, bool | None):
            raise TypeError(f"embed is True or False, not {embed!r:.80}. Configure `llm.embed`.")
        self.path = None if path is None else Path(path).expanduser().resolve()
        if self.path and self.path.is_dir():
            raise IsADirectoryError(
                f"{path} is a folder, and an index is one file. To index it, use .add(Path(...))."
            )
        self._parts = _Parts(Store(self.path if self.path and self.path.exists() else None))
        self._previews: WeakKeyDictionary[Preview, _Parts] = WeakKeyDictionary()
        with self._parts.store.transaction():
            recorded, sizes = map(self._parts.store.get, ("embedder", "sizes"))
        self.embed = recorded is not None if embed is None else embed
        size, overlap = sizes if sizes and chunk_tokens is None else (chunk_tokens, None)
        size = 200 if size is None else size
        overlap = next(n for n in (overlap_tokens, overlap, size * 15 // 100) if n is not None)
        if size < _FEWEST_TOKENS or not 0 <= overlap <= size // 2:
            raise ValueError(
                f"chunk_tokens must be at least {_FEWEST_TOKENS}, and overlap_tokens at most half "
                f"of it, but they are {size} and {overlap}."
            )
        self.chunk_tokens, self.overlap_tokens = size, overlap

    def _open(self, *, write: bool = False) -> _Parts:
        """The file is made by the first change. A preview changes a copy of its own."""
        preview = previewing.get()
        waiting = self.path and not self._parts.store.path
        if self.path and waiting and ((write and not preview) or self.path.exists()):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._parts = _Parts(Store(self.path))
        if preview is None:
            return self._parts
        if write and preview not in self._previews:
            self._previews[preview] = _Parts(Store(None, self._parts.store.dump()))
        return self._previews.get(preview, self._parts)

    def add(
        self,
        items: Item | Iterable[Item],
        *,
        metadata: Mapping[str, Any] | None = None,
        prune: bool = False,
    ) -> Executable[Added]:
        """Adds texts, `Document`s, and the `Path`s of files or folders, each with `metadata`.

        What is there already costs nothing, and what has changed is replaced. With `prune`, files
        that have left these folders leave the index. An unreadable file gives a warning.
        """
        listed = list(adding.each_item(items))
        if isinstance(items, str) and "/" in items and os.path.lexists(items):
            warnings.warn(
                f"{items!r} is added as text. For its content, pass a Path.", stacklevel=2
            )
        return Executable(self._add, listed, Document("", metadata=metadata).metadata, prune)

    @trace(name="Index.add")
    async def _add(self, items: list[Any], metadata: Mapping[str, Any], prune: bool) -> Added:
        if len(items) == 1 and isinstance(items[0], Path):
            items[0].stat()  # With nothing else to add, a wrong path is an error.
        parts, sizes = self._open(write=True), (self.chunk_tokens, self.overlap_tokens)
        embedder = parts.embedder if self.embed else None
        addition = adding.Addition(parts.store, self._home, embedder, *sizes, metadata)
        report = await addition.run(items, prune)
        if report.problems:
            warnings.warn("\n".join(report.problems), adding.LeftOutWarning, stacklevel=1)
        return report

    def search(
        self,
        query: str,
        k: int = 5,
        where: Mapping[str, Any] | None = None,
        *,
        mode: Mode | None = None,
    ) -> Executable[list[Hit]]:
        """The `k` passages that best match `query`, which is plain text with no operators.

        `where` keeps the documents whose metadata, `source` or `id` has a value, or one of a list.
        `mode` is "hybrid" for an index that embeds, and otherwise "keyword".
        """
        if not isinstance(query, str):
            raise TypeError(f"A query is a str, not {query!r:.80}.")
        if k < 1:
            raise ValueError(f"k must be at least 1, not {k}.")
        if where is not None and not isinstance(where, Mapping):
            raise TypeError(f"`where` is a dict, as in {{'lang': 'en'}}, not {where!r:.80}.")
        mode = mode or ("hybrid" if self.embed else "keyword")
        if mode not in _MODES:
            raise ValueError(f"{mode!r} is not a mode. {suggest(mode, _MODES)}")
        if mode != "keyword" and not self.embed:
            raise ValueError(f"A {mode} search needs Index(..., embed=True).")
        return Executable(self._search, query, k, where, mode)

    @trace(name="Index.search")
    async def _search(
        self, query: str, k: int, where: Mapping[str, Any] | None, mode: Mode
    ) -> list[Hit]:
        parts = self._open()
        if not query.strip():
            return []
        if mode != "keyword" and (vector := await parts.embedder.query(query)) is None:
            return []
        depth = max(k, _FUSION_DEPTH) if mode == "hybrid" else k
        with parts.store.transaction():
            allowed = parts.store.matching(where) if where else None
            found = []
            if mode != "vector":
                found.append(parts.keywords.rank(query, depth, allowed))
            if mode != "keyword":
                found.append(parts.vectors.rank(vector, depth, allowed))
            best = ranking.fuse(found, depth, k) if mode == "hybrid" else found[0]
            return [parts.store.hit(number, score) for number, score in best]

    def remove(self, items: Item | Iterable[Item]) -> int:
        """Removes documents at once, and gives how many there were.

        A `Path` is a file or a folder. A `str` is an id, a source, or a text as it was added.
        """
        listed, store = list(adding.each_item(items)), self._open(write=True).store
        with store.transaction(write=True):
            ids = adding.files_under(store, self._home, [i for i in listed if isinstance(i, Path)])
            names = [i.id for i in listed if isinstance(i, Document)]
            texts = [adding.storable(i) for i in listed if isinstance(i, str) and i]
            ids |= store.named([*names, *texts, *(Document(text).id for text in texts)], texts)
            store.remove(ids)
        return len(ids)

    @property
    def _home(self) -> Path | None:
        return self.path.parent if self.path else None

    @property
    def embedder(self) -> str | None:
        """The name of the model that made the stored vectors."""
        with (store := self._open().store).transaction():
            name: str | None = (store.get("embedder") or {}).get("model")
        return name

    @property
    def chunk_count(self) -> int:
        return self._open().store.count("chunks")

    def __len__(self) -> int:
        """How many documents there are."""
        return self._open().store.count("documents")

    def close(self) -> None:
        """Lets go of the file now. All changes are stored already."""
        self._parts.store.close()

    def __getstate__(self) -> tuple[dict[str, Any], bytes | None]:
        """For another process: a file is opened again there, and memory is copied."""
        settings = {name: value for name, value in vars(self).items() if name[0] != "_"}
        return settings, None if self.path else self._parts.store.dump()

    def __setstate__(self, state: tuple[dict[str, Any], bytes | None]) -> None:
        vars(self).update(state[0], _previews=WeakKeyDictionary())
        self._parts = _Parts(Store(None, state[1]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        place = f"{str(self.path)!r}, " if self.path else ""
        return f"Index({place}embed={self.embed})"
