"""The driver's side of one item: its requests go through the driver's own request path."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onetwo_py.backends.base import Backend
from onetwo_py.backends.path import RequestPath
from onetwo_py.core import sampling, tracing
from onetwo_py.core.caching import Cache
from onetwo_py.core.content import Reply
from onetwo_py.core.metering import Budget, meters
from onetwo_py.core.request import Request
from onetwo_py.distributed.link import detach
from onetwo_py.distributed.packing import CacheName


class Order(NamedTuple):
    """An item for a worker, and who is watching it."""

    number: int
    item: Any
    branch: sampling.Branch
    traced: bool
    metered: bool
    budgeted: bool


class Outcome(NamedTuple):
    """What came of an item."""

    result: Any
    error: BaseException | None
    spans: list[tracing.Trace]


class Step(NamedTuple):
    """One fork on the way from an item's own branch to a request."""

    fork: int
    position: int
    digest: int


class Answer(NamedTuple):
    """What came of a request, and the branch's history after it."""

    reply: Reply | BaseException
    history: int
    retries: tuple[str, ...]


@dataclass(slots=True)
class Paths:
    """The request paths of backends that were made on workers: one for all that are alike."""

    caches: dict[CacheName, Cache] = field(default_factory=dict)
    _paths: dict[object, RequestPath] = field(default_factory=dict)

    def find(self, copy: Backend) -> tuple[RequestPath, Cache | None]:
        path = copy.path
        name: Any = path.cache
        limits = path.limiter.__reduce__()[1], path.max_retries, path.timeout
        alike = type(copy), copy.model, copy.embed_model, copy.endpoint, name, limits
        if name and name not in self.caches:
            self.caches[name] = Cache(name.path, name.mode)
        return self._paths.setdefault(alike, path), self.caches.get(name)


class Item:
    """An item in the branch where `map` started it, through any number of runs.

    Its requests outlive a worker. A later run that makes the same ones is given their answers,
    so it pays for nothing twice, and draws the samples that a replay will find.
    """

    def __init__(self, value: object) -> None:
        self._value = value
        self._context = copy_context()
        self._branch = sampling.branch.get()
        self._meters = tuple(dict.fromkeys(meters.get()))
        self._asked: list[tuple[object, asyncio.Task[Answer]]] = []
        self._asked_before: list[tuple[object, asyncio.Task[Answer]]] = []
        self._holds: dict[int, list[Callable[[], None]]] = {}
        self._hold_numbers = itertools.count()
        self._forks: list[sampling.Fork] = []

    def order(self, number: int) -> Order:
        """Begins a run."""
        self._asked_before, self._asked, self._forks = self._asked + self._asked_before, [], []
        traced = self._context.get(tracing.current) is not None
        budgeted = any(isinstance(meter, Budget) for meter in self._meters)
        branch = self._branch._replace(place=None)
        return Order(number, self._value, branch, traced, bool(self._meters), budgeted)

    def add_fork(self, digests: Sequence[int]) -> None:
        self._forks.append(sampling.Fork([sampling.Digested(digest) for digest in digests]))

    def answer(
        self,
        request: Request,
        branch: sampling.Branch,
        steps: Sequence[Step],
        serve: Callable[[], Awaitable[Reply]],
    ) -> asyncio.Task[Answer]:
        """Runs `serve` in the very branch where one machine would have made `request`."""
        asking = [step[1:] for step in steps], branch, request
        for index, (asked, task) in enumerate(self._asked_before):
            if asked == asking and not task.cancelled():
                del self._asked_before[index]
                break
        else:
            place = self._branch.place
            for fork, position, digest in steps:
                place = sampling.Place(
                    place, self._forks[fork], position, sampling.Digested(digest)
                )
            task = detach(_answer(serve, branch._replace(place=place)), self._context.copy())
        self._asked.append((asking, task))
        return task

    async def reserve(self, request: Request) -> int:
        """Holds room in the budgets for a request that a plain function will answer."""
        number = next(self._hold_numbers)
        releases = self._holds[number] = []
        try:
            for meter in self._meters:
                if release := await meter.reserve(request):
                    releases.append(release)
        except BaseException:
            self.release(number)
            raise
        return number

    def record(self, reply: Reply) -> None:
        for meter in self._meters:
            meter.record(reply)

    def release(self, number: int) -> None:
        for release in self._holds.pop(number, ()):
            release()

    def release_all(self) -> None:
        for number in list(self._holds):
            self.release(number)

    @property
    def requests(self) -> list[asyncio.Task[Answer]]:
        return [task for _, task in self._asked + self._asked_before]


async def _answer(serve: Callable[[], Awaitable[Reply]], branch: sampling.Branch) -> Answer:
    sampling.branch.set(branch)
    tracing.current.set(span := tracing.Span("request"))  # The path notes its retries there.
    reply: Reply | BaseException
    try:
        reply = await serve()
    except Exception as error:
        reply = error
    return Answer(reply, sampling.branch.get().history, span.trace.retries)
