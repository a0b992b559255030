"""Where in a program a sample is drawn, so that a cache can hand it back to the same place.

A program is a tree: `run` starts a branch, and `parallel`, `map` and new tasks fork it. A branch
is known by its trail (at each fork, its position and a digest of its arguments) and by the
requests that it has made so far. Digests are worked out only when a cache asks.
"""

from __future__ import annotations

import dataclasses
import functools
import zlib
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from itertools import islice
from typing import Any, NamedTuple

Step = tuple[int, int]
"""A position among siblings, and the digest of the arguments there."""

_MAX_DEPTH, _MAX_ITEMS = 5, 32


class Arguments:
    """Something that tells branches apart by its `arguments`."""

    __slots__ = ()

    @property
    def arguments(self) -> object:
        raise NotImplementedError


class Digested(int):
    """A digest that stands in for arguments which stayed in another process."""


def digest(value: object) -> int:
    """A number that is the same in every process for equal plain data."""
    if type(value) is Digested:
        return int(value)
    return zlib.crc32(repr(_outline(value, _MAX_DEPTH)).encode())


def _outline(value: Any, depth: int) -> object:
    if isinstance(value, Arguments):
        return _outline(value.arguments, depth)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, str | bytes):
        return len(value), value[:500], value[500:][-500:]
    if isinstance(value, Mapping):
        value = value.values()
    elif dataclasses.is_dataclass(value):
        value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    elif not isinstance(value, list | tuple):
        return None  # Other objects print their address, which changes from run to run.
    return [_outline(item, depth - 1) for item in islice(value, _MAX_ITEMS)] if depth else None


class Fork:
    """The branches that start at one point, where they are known in advance."""

    def __init__(self, sources: Sequence[object] = ()) -> None:
        self._sources = sources

    @functools.cached_property
    def digests(self) -> list[int]:
        return [digest(source) for source in self._sources]

    @functools.cached_property
    def _known(self) -> set[int]:
        return set(self.digests)

    def will_run(self, step: Step, *, besides: Step) -> bool:
        """Whether the branch that `step` describes is here, and is not `besides`."""
        index, mark = step
        if mark != besides[1]:
            return mark in self._known
        return index != besides[0] and self.digests[index : index + 1] == [mark]


class Place:
    """One branch's position in the tree."""

    __slots__ = ("_source", "_trail", "fork", "index", "parent")

    def __init__(self, parent: Place | None, fork: Fork, index: int, source: object) -> None:
        self.parent, self.fork, self.index, self._source = parent, fork, index, source
        self._trail: tuple[Step, ...] | None = None

    @property
    def trail(self) -> tuple[Step, ...]:
        if self._trail is None:
            above = self.parent.trail if self.parent else ()
            self._trail = (*above, (self.index, digest(self._source)))
        return self._trail

    @property
    def forks(self) -> tuple[Fork, ...]:
        return (*(self.parent.forks if self.parent else ()), self.fork)


class Branch(NamedTuple):
    """What the running code knows of itself."""

    place: Place | None = None
    history: int = 0
    """A digest of the cached requests made on the way here."""
    repeats: tuple[int, ...] = ()
    """The sample numbers that enclosing `repeat`s gave."""
    tasks: int = 0
    """How many asyncio tasks it has started."""

    def child(self, fork: Fork, index: int, source: object) -> Branch:
        return Branch(Place(self.place, fork, index, source), self.history, self.repeats)


OPEN_FORK = Fork()
ROOT = Branch()
branch: ContextVar[Branch] = ContextVar("branch", default=ROOT)


def arguments_of(source: Any) -> object:
    """What marks a branch: an executable itself, or a coroutine's arguments before it starts."""
    if isinstance(source, Arguments):
        return source
    frame = getattr(source, "cr_frame", None)
    return dict(frame.f_locals) if frame else None
