"""The cache as users hold it, and as the request path calls it."""

from __future__ import annotations

import asyncio
import functools
import json
import os
import sys
import threading
import weakref
import zlib
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self, get_args

from onetwo_py.core import sampling
from onetwo_py.core.caching import keys
from onetwo_py.core.caching.draws import Draws
from onetwo_py.core.caching.recording import is_recording, open_store, write_recording
from onetwo_py.core.caching.store import Entry, Store
from onetwo_py.core.content import NO_USAGE, Reply, Usage
from onetwo_py.core.errors import BackendError, CacheMissError, suggest
from onetwo_py.core.files import StrPath
from onetwo_py.core.gate import UNTIL_ONE_LEAVES, Gate
from onetwo_py.core.request import Request
from onetwo_py.core.serial import revive

Mode = Literal["use", "replay", "refresh"]
Pay = Callable[[], Awaitable[Reply]]

_COMPARED_ON_MISS = 2000
_MAX_UNSAVED_CLAIMS = 1000

_open_caches: weakref.WeakSet[Cache] = weakref.WeakSet()


@dataclass
class _Flight:
    """Those who want the same deterministic reply at the same time."""

    gate: Gate = field(default_factory=Gate)
    error: BackendError | None = None


class _Writer:
    """Changes on their way to the store. Replies that arrive together share one commit."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.lock = threading.RLock()
        self.changes: list[Callable[[], object]] = []

    def flush(self) -> None:
        with self.lock:
            if self.changes:
                with self.store.writing():
                    for change in self.changes:
                        change()
                self.changes.clear()

    def close(self) -> None:
        with self.lock, closing(self.store):
            self.flush()


class Cache:
    """Stores each reply as it arrives, and gives it back when the same request is made again.

    A path ending in `.jsonl` is a readable recording; any other is a SQLite file. In mode "replay"
    a miss is an error, and in "refresh" every request is sent and its stored reply replaced.
    Identical sampled requests stay different samples.

    >>> OpenAIBackend("gpt-6.2-sol", cache=ot.Cache("run.db", mode="replay")).register()
    """

    def __init__(self, path: StrPath, mode: Mode = "use") -> None:
        if mode not in get_args(Mode):
            raise ValueError(f"{mode!r} is not a cache mode. {suggest(mode, get_args(Mode))}")
        self.path, self.mode = Path(path).expanduser().absolute(), mode
        self._open()
        _open_caches.add(self)
        _watch_for_cells_and_forks()

    def _open(self) -> None:
        self._store = open_store(self.path, create=self.mode != "replay")
        self._writer = _Writer(self._store)
        self._lock = self._writer.lock
        self._flights: weakref.WeakValueDictionary[bytes, _Flight] = weakref.WeakValueDictionary()
        self._close = weakref.finalize(self, self._writer.close)
        self.rewind()

    def rewind(self) -> None:
        """Starts counting samples again, so that what has run so far replays."""
        with self._lock:
            self._writer.flush()
            self._draws = Draws(self._store)
        if sampling.branch.get().place is None:
            sampling.branch.set(sampling.ROOT)

    async def through(self, request: Request, pay: Pay) -> Reply:
        """The stored reply to `request`, or else what `pay` gives, which is then stored."""
        if not self._close.alive:
            raise ValueError(f"The cache at {self.path} has been closed. Open it again.")
        identity = keys.identify(request)
        key, branch = keys.key_of(identity), sampling.branch.get()
        if request.is_sampled:
            reply, turn = await self._sample(key, identity, branch, pay)
        else:
            reply, turn = self._find_shared(key) or await self._share(key, identity, pay), 0
        history = zlib.crc32(key, (branch.history + turn) & 0xFFFFFFFF)
        sampling.branch.set(sampling.Branch(branch.place, history, branch.repeats, branch.tasks))
        return reply

    async def _sample(
        self, key: bytes, identity: str, branch: sampling.Branch, pay: Pay
    ) -> tuple[Reply, int]:
        with self._lock:
            draws = self._draws
            draw = draws.begin(key, branch)
            label = draw.label
            own = self._store.find(key, label) if draws.last_id else None
            if self.mode != "refresh":
                if own and draws.take(key, own[0]):
                    return _replayed(own[1]), draw.turn
                other = draws.likest(key, draw, branch.place.forks if branch.place else ())
                if other and (text := self._store.reply(other)) and draws.take(key, other):
                    self._claim(key, label, other)
                    return _replayed(text), draw.turn
        try:
            # A claim from before counting began has gone to another branch, or is being refreshed.
            replace = own is not None and own[0] <= draws.last_id
            return await self._buy(key, identity, label, pay, replace=replace), draw.turn
        except BaseException:
            with self._lock:
                draws.undo(key, draw)
            raise

    def _claim(self, key: bytes, label: str, reply_id: int) -> None:
        if self.mode != "replay":
            self._writer.changes.append(functools.partial(self._store.claim, key, label, reply_id))
            if len(self._writer.changes) >= _MAX_UNSAVED_CLAIMS:
                self._writer.flush()

    def _find_shared(self, key: bytes) -> Reply | None:
        with self._lock:
            found = self._store.find(key, "")
        if found and (self.mode != "refresh" or found[0] > self._draws.last_id):
            return _replayed(found[1])
        return None

    async def _share(self, key: bytes, identity: str, pay: Pay) -> Reply:
        with self._lock:
            flight = self._flights.setdefault(key, _Flight())
        loop = await flight.gate.enter(lambda inside: UNTIL_ONE_LEAVES if inside else 0)
        try:
            if flight.error:
                raise flight.error.with_traceback(None)
            replace = self.mode == "refresh"
            return self._find_shared(key) or await self._buy(
                key, identity, "", pay, replace=replace
            )
        except BackendError as error:
            flight.error = error  # For those already waiting; whoever comes later tries afresh.
            with self._lock:
                if self._flights.get(key) is flight:
                    del self._flights[key]
            raise
        finally:
            flight.gate.leave(loop)

    async def _buy(
        self, key: bytes, identity: str, label: str, pay: Pay, *, replace: bool
    ) -> Reply:
        if self.mode == "replay":
            raise self._miss(key, identity)
        reply = await pay()
        entry = Entry(key, identity, keys.dump(reply.to_json()), (label,), replace)
        with self._lock:
            self._writer.changes.append(functools.partial(self._store.add, entry))
        try:
            await asyncio.sleep(0)
        finally:
            self._writer.flush()
        return reply

    def _miss(self, key: bytes, identity: str) -> CacheMissError:
        with self._lock:
            samples = len(dict(self._store.claims(key, self._draws.last_id)))
            stored = [] if samples else self._store.requests(_COMPARED_ON_MISS)
        if samples:
            why = f"This run needs more samples of it than the {samples:,} stored."
        elif diff := keys.difference(identity, stored):
            why = f"It differs from the nearest stored request:\n{diff}"
        else:
            why = "That cache is empty." if self.path.exists() else "That file does not exist."
        return CacheMissError(
            f"{self.path} has no reply to this request. Run in mode 'use' to record one. {why}"
        )

    def stats(self) -> dict[str, Usage]:
        """What the stored replies cost, by model."""
        totals: dict[str, Usage] = {}
        with self._lock:
            for entry in self._store.entries():
                model, usage = json.loads(entry.request)["model"], _replayed(entry.reply).usage
                totals[model] = totals.get(model, NO_USAGE) + usage
        return totals

    def export(self, path: StrPath) -> None:
        """Writes everything as a `.jsonl` recording, in an order that stays put between runs."""
        if not is_recording(target := Path(path)):
            raise ValueError(f"A recording's name ends in .jsonl, unlike {path}.")
        with self._lock:
            self._writer.flush()
            write_recording(target, self._store.entries())

    def merge(self, path: StrPath) -> int:
        """Adds the replies of another cache that this one lacks, and says how many."""
        source = Path(path).expanduser().resolve(strict=True)
        if source == self.path.resolve():
            return 0
        with closing(open_store(source)) as other, self._lock, self._store.writing():
            added = sum(map(self._store.add, other.entries()))
        self.rewind()
        return added

    def close(self) -> None:
        """Lets go of the file. This happens by itself at exit, and no reply waits for it."""
        _open_caches.discard(self)
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Cache({str(self.path)!r}, mode={self.mode!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.mode)


def _as_replayed(fields: dict[str, Any]) -> Any:
    if (kind := fields.get("$type")) == "Usage":
        tokens = fields.get("input_tokens", 0), fields.get("output_tokens", 0)
        return Usage(*tokens, 1, sum(tokens), 1)
    if kind == "Reply":
        fields["cached"] = True
    return revive(fields)


_replayed: Callable[[str], Reply] = json.JSONDecoder(object_hook=_as_replayed).decode


def _rewind_all(*_: object) -> None:
    for cache in list(_open_caches):
        cache.rewind()


_inherited: list[object] = []


def _reopen_all() -> None:
    for cache in list(_open_caches):
        # A forked child must neither use nor close its parent's connections.
        cache._close.detach()
        _inherited.append(vars(cache).copy())
        cache._open()


def _watch_for_cells_and_forks() -> None:
    _watch_forks()
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is not None:
        shell.events.register("pre_run_cell", _rewind_all)  # Registering twice changes nothing.


@functools.cache
def _watch_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_reopen_all)
