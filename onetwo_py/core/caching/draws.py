"""Which stored sample a branch gets.

Each is handed out once. A branch gets the sample that it drew before. Failing that, the program
has changed, and it gets the sample of the likest branch that is not still to come.
"""

from __future__ import annotations

import sqlite3
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import NamedTuple

from onetwo_py.core.caching.store import SPARE, Store
from onetwo_py.core.sampling import Branch, Fork, Step

_POOLS_KEPT, _CANDIDATES, _COUNTS_IN_MEMORY = 256, 32, 50_000


class Draw(NamedTuple):
    """Who asks for a sample. `turn` counts the times that they have asked the same before."""

    trail: tuple[Step, ...] = ()
    history: int = 0
    repeats: tuple[int, ...] = ()
    turn: int = 0

    @property
    def label(self) -> str:
        trail = "/".join([f"{index}:{digest:x}" for index, digest in self.trail])
        repeats = ",".join(map(str, self.repeats)) if self.repeats else ""
        return f"{trail};{self.history:x};{repeats};{self.turn}"

    @classmethod
    def parse(cls, label: str) -> Draw:
        if label.startswith(SPARE):
            return cls(history=-1)
        trail, history, repeats, turn = label.split(";")
        steps = (step.split(":") for step in trail.split("/") if step)
        return cls(
            tuple((int(index), int(digest, 16)) for index, digest in steps),
            int(history, 16),
            tuple(int(number) for number in repeats.split(",") if number),
            int(turn),
        )

    def traits(self) -> Iterator[Hashable]:
        """Ways to look for a like draw."""
        yield "place", *(index for index, _ in self.trail)
        yield from (("arguments", digest) for _, digest in self.trail)
        yield "history", self.history
        yield "repeats", self.repeats
        yield "any"

    def likeness(self, other: Draw) -> tuple[int, ...]:
        pairs = list(zip(self.trail, other.trail, strict=False))
        return (
            len({digest for _, digest in self.trail} & {digest for _, digest in other.trail}),
            self.history == other.history,
            sum(mine[0] == theirs[0] for mine, theirs in pairs),
            -other.turn,
            *(-index for index, _ in other.trail),
        )

    def must_leave(self, other: Draw, forks: tuple[Fork, ...], stored: int) -> bool:
        """Whether the sample that `other` drew is meant for somebody else."""
        if len(self.repeats) == len(other.repeats) and self.repeats != other.repeats:
            return True
        if self.repeats and not other.repeats and max(self.repeats) >= stored:
            return True  # Samples with no number count as the first ones.
        if self[:3] == other[:3]:
            return self.turn < other.turn
        for fork, mine, theirs in zip(forks, self.trail, other.trail, strict=False):
            if mine != theirs and fork.will_run(theirs, besides=mine):
                return True
            if mine[0] != theirs[0] and mine[1] != theirs[1]:
                break
        return False


class _Pool:
    """The samples of one request that are on offer, out of the `size` that are stored."""

    def __init__(self, claims: list[tuple[int, str]], size: int) -> None:
        self.size = size
        self.owners: dict[int, list[Draw]] = defaultdict(list)
        self.by_trait: dict[Hashable, OrderedDict[int, None]] = defaultdict(OrderedDict)
        for reply_id, label in claims:
            self.owners[reply_id].append(draw := Draw.parse(label))
            for trait in draw.traits():
                self.by_trait[trait][reply_id] = None

    def remove(self, reply_id: int) -> None:
        for draw in self.owners.pop(reply_id, ()):
            for trait in draw.traits():
                self.by_trait[trait].pop(reply_id, None)

    def likest(self, draw: Draw, forks: tuple[Fork, ...]) -> int | None:
        """Looks at a bounded number with each of the draw's traits, the rarest trait first."""
        found: set[int] = set()
        for group in sorted(filter(None, map(self.by_trait.get, draw.traits())), key=len):
            if found and len(group) > _CANDIDATES:
                break
            for reply_id in list(islice(group, _CANDIDATES)):
                owners = self.owners[reply_id]
                if any(draw.must_leave(owner, forks, self.size) for owner in owners):
                    group.move_to_end(reply_id)  # So that the next draw gets further.
                else:
                    found.add(reply_id)
        return max(found, key=lambda n: (max(map(draw.likeness, self.owners[n])), -n), default=None)


class _Tally:
    """Counts that spill to a temporary file, so that a million take no more memory than a few."""

    def __init__(self) -> None:
        self._recent: dict[bytes, int] = {}
        self._db: sqlite3.Connection | None = None

    def get(self, name: bytes) -> int:
        if name in self._recent or self._db is None:
            return self._recent.get(name, 0)
        rows = self._db.execute("SELECT n FROM tally WHERE name = ?", (name,)).fetchall()
        return rows[0][0] if rows else 0

    def set(self, name: bytes, count: int) -> None:
        self._recent[name] = count
        if len(self._recent) < _COUNTS_IN_MEMORY:
            return
        if self._db is None:
            self._db = sqlite3.connect("", check_same_thread=False)
            self._db.execute("CREATE TABLE tally (name BLOB PRIMARY KEY, n INTEGER) WITHOUT ROWID")
            weakref.finalize(self, self._db.close)
        self._db.executemany("REPLACE INTO tally VALUES (?, ?)", sorted(self._recent.items()))
        self._recent.clear()


class Draws:
    """The samples handed out since counting began. What was stored after that is not on offer."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.last_id = store.last_id()
        self._taken: dict[int, int] = defaultdict(int)  # A bit for each reply.
        self._pools: dict[bytes, _Pool] = {}
        self._turns = _Tally()

    def begin(self, key: bytes, branch: Branch) -> Draw:
        """Counts one more draw of this request by this branch."""
        asker = branch.place.trail if branch.place else (), branch.history, branch.repeats
        turn = self._turns.get(who := _who(key, asker))
        self._turns.set(who, turn + 1)
        return Draw(*asker, turn)

    def undo(self, key: bytes, draw: Draw) -> None:
        """Uncounts a failed draw, so that the try after it is what a rerun finds first."""
        if self._turns.get(who := _who(key, draw[:3])) == draw.turn + 1:
            self._turns.set(who, draw.turn)

    def take(self, key: bytes, reply_id: int) -> bool:
        """Hands a sample out, unless it is not on offer."""
        if not self._is_free(reply_id):
            return False
        self._taken[reply_id >> 8] |= 1 << (reply_id & 255)
        if key in self._pools:
            self._pools[key].remove(reply_id)
        return True

    def _is_free(self, reply_id: int) -> bool:
        return reply_id <= self.last_id and not self._taken[reply_id >> 8] >> (reply_id & 255) & 1

    def likest(self, key: bytes, draw: Draw, forks: tuple[Fork, ...]) -> int | None:
        """The id of the best sample for a draw that has none of its own."""
        return self._pool(key).likest(draw, forks) if self.last_id else None

    def _pool(self, key: bytes) -> _Pool:
        pool = self._pools.pop(key, None)
        if pool is None:
            claims = self._store.claims(key, self.last_id)
            pool = _Pool([claim for claim in claims if self._is_free(claim[0])], len(dict(claims)))
        self._pools[key] = pool
        if len(self._pools) > _POOLS_KEPT:
            del self._pools[next(iter(self._pools))]
        return pool


def _who(key: bytes, asker: Hashable) -> bytes:
    return key + hash(asker).to_bytes(8, signed=True)
