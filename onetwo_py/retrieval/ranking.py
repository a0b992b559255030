"""Ranking a store's chunks: by BM25, by cosine, and by both."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from onetwo_py.core.errors import NotConfiguredError
from onetwo_py.core.extras import require
from onetwo_py.retrieval.store import Store
from onetwo_py.retrieval.words import query_words

Ranking = list[tuple[int, float]]
"""Chunk ids with their scores, best first. Of two equals, the one added first leads."""

_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75
_MAX_REMEMBERED = 2_000_000
_ROWS_AT_ONCE = 512


def _best(scores: dict[int, float], k: int) -> Ranking:
    floor = heapq.nlargest(k, scores.values())[-1] if scores else 0
    leaders = [(number, score) for number, score in scores.items() if score >= floor]
    return sorted(leaders, key=lambda pair: (-pair[1], pair[0]))[:k]


class Keywords:
    """BM25 over the postings that FTS5 keeps.

    FTS5's own `bm25()` scores every match afresh for each query, and gives no weight to a word
    that half the chunks have, which in a small index is most words.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._revision: object = None
        self._lengths: dict[int, int] = {}
        self._remembered: dict[str, tuple[float, dict[int, float]]] = {}
        self._size = 0
        self._average = 1.0

    def rank(self, query: str, k: int, allowed: Sequence[int] | None) -> Ranking:
        if self._revision != self._store.revision:
            self._catch_up()
        words = sorted(map(self._scores, query_words(query)), key=lambda pair: pair[0])
        reaches = list(accumulate(top for top, _ in words))
        only = None if allowed is None else set(allowed)
        totals: dict[int, float] = {}
        for (_, scores), reach in zip(reversed(words), reversed(reaches), strict=True):
            # Rare words come first. Once the rest cannot lift a new chunk among the best k, they
            # are only added to those that can still get there (MaxScore). The result is exact.
            late = len(totals) >= k and 2 * reach < reaches[-1]
            if late and (floor := heapq.nlargest(k, totals.values())[-1] - reach - 1e-9) > 0:
                totals = {n: s + scores.get(n, 0) for n, s in totals.items() if s >= floor}
                continue
            if only is not None:
                scores = {number: scores[number] for number in scores.keys() & only}
            both = {n: totals[n] + scores[n] for n in totals.keys() & scores.keys()}
            totals |= scores
            totals |= both
        return _best(totals, k)

    def _catch_up(self) -> None:
        last = next(reversed(self._lengths), 0)
        if not self._store.caught_up(last, len(self._lengths)):
            self._lengths, last = {}, 0
        self._lengths.update(self._store.run("SELECT id, length FROM chunks WHERE id > ?", (last,)))
        self._average = (sum(self._lengths.values()) or 1) / (len(self._lengths) or 1)
        self._remembered, self._size, self._revision = {}, 0, self._store.revision

    def _scores(self, word: str) -> tuple[float, dict[int, float]]:
        """The most that `word` adds to any chunk, and what it adds to each."""
        if (known := self._remembered.pop(word, None)) is None:
            counts, lengths = Counter(self._store.postings(word)), self._lengths
            rarity = math.log(1 + (len(lengths) - len(counts) + 0.5) / (len(counts) + 0.5))
            base = _SATURATION * (1 - _LENGTH_WEIGHT)
            slope = _SATURATION * _LENGTH_WEIGHT / self._average
            scores = {n: rarity * c / (c + base + slope * lengths[n]) for n, c in counts.items()}
            known = max(scores.values(), default=0.0), scores
            self._size += len(scores) + 5
            while self._size > _MAX_REMEMBERED and self._remembered:
                self._size -= len(self._remembered.pop(next(iter(self._remembered)))[1]) + 5
        self._remembered[word] = known  # Last, as the most recently used.
        return known


class Vectors:
    """Exact search: one product with every chunk's unit vector."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._revision: object = None
        self._ids: Any = ()
        self._columns: Any = None  # A column for each chunk: BLAS is quicker that way round.

    def rank(self, vector: Any, k: int, allowed: Sequence[int] | None) -> Ranking:
        np = require("numpy", "full")
        if self._revision != self._store.revision:
            self._catch_up(np, len(vector))
        ids, scores = self._ids, vector @ self._columns
        if allowed is not None:
            kept = np.searchsorted(ids, sorted(allowed))
            ids, scores = ids[kept], scores[kept]
        if len(ids) > k:
            kept = (scores >= np.partition(scores, -k)[-k]).nonzero()[0]
            ids, scores = ids[kept], scores[kept]
        order = (-scores).argsort(kind="stable")[:k]
        return list(zip(ids[order].tolist(), scores[order].tolist(), strict=True))

    def _catch_up(self, np: Any, size: int) -> None:
        done = len(self._ids)
        if done and not self._store.caught_up(int(self._ids[-1]), done):
            done = 0
        count = self._store.one("SELECT count(*) FROM chunks")
        ids, columns = np.empty(count, "i8"), np.empty((size, count), "f4")
        if done:
            ids[:done], columns[:, :done] = self._ids, self._columns
        rows = self._store.run(
            "SELECT id, vector FROM chunks CROSS JOIN vectors USING (digest) "
            "WHERE id > ? ORDER BY id",
            (int(ids[done - 1]) if done else 0,),
        )
        while block := rows.fetchmany(_ROWS_AT_ONCE):
            numbers, vectors = zip(*block, strict=True)
            here = slice(done, done := done + len(block))
            ids[here] = numbers
            columns[:, here] = np.frombuffer(b"".join(vectors), "<f4").reshape(-1, size).T
        if done < count:
            raise unembedded(count - done)
        self._ids, self._columns, self._revision = ids, columns, self._store.revision


def unembedded(count: int) -> NotConfiguredError:
    return NotConfiguredError(
        f"{count:,} of this index's chunks have no embedding yet. Run `index.add([])` to embed "
        "them, or search with mode='keyword'."
    )


def fuse(rankings: Sequence[Ranking], depth: int, k: int) -> Ranking:
    """The mean of the rankings' scores, each scaled from 0 at `depth` to 1 at its best.

    Scores say how far ahead a leader is, which ranks alone do not.
    """
    totals: dict[int, float] = {}
    for ranking in filter(None, rankings):
        low = ranking[-1][1] if len(ranking) == depth else min(0, ranking[-1][1])
        span = ranking[0][1] - low
        for number, score in ranking:
            scaled = (score - low) / span if span else float(score > 0)
            totals[number] = totals.get(number, 0) + scaled / len(rankings)
    return _best(totals, k)
