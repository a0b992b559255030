"""One job on the driver: keeping a link to each worker, and sharing the items among them."""

from __future__ import annotations

import asyncio
import functools
import itertools
import math
import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from onetwo_py.backends.base import Backend
from onetwo_py.backends.fake import FakeBackend
from onetwo_py.core import registry, sampling, tracing
from onetwo_py.core.content import Reply
from onetwo_py.core.errors import NotConfiguredError, OneTwoError
from onetwo_py.core.executing import cancel_and_wait
from onetwo_py.core.extras import require
from onetwo_py.core.request import Request
from onetwo_py.distributed.link import Link, LinkLost, detach
from onetwo_py.distributed.packing import Packer
from onetwo_py.distributed.serving import Answer, Item, Outcome, Paths, Step

_MAX_DEATHS = 3


class WorkerDiedError(OneTwoError):
    """An item was running each time that a worker died, the last time alone."""


class _Post:
    """A live worker as the driver sees it, and what that worker can ask of the driver."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.link = Link(self, Packer(job.paths.caches))
        self.items: dict[int, Item] = {}
        self.unstarted: set[int] = set()
        self.reserved = False
        """Whether it is running an item alone."""

    def on_start(self, number: int) -> None:
        self.unstarted.discard(number)
        self._job.share_out()

    def on_fork(self, number: int, digests: Sequence[int]) -> None:
        if item := self.items.get(number):
            item.add_fork(digests)

    def on_record(self, number: int, reply: Reply) -> None:
        if item := self.items.get(number):
            item.record(reply)

    def on_release(self, number: int, hold: int) -> None:
        if item := self.items.get(number):
            item.release(hold)

    async def on_reserve(self, number: int, request: Request) -> int:
        return await self.items[number].reserve(request)

    async def on_request(
        self,
        number: int,
        backend: Backend,
        request: Request,
        branch: sampling.Branch,
        steps: list[Step],
    ) -> Answer:
        copy = self.link.packer.is_copy(backend)
        path, cache = self._job.paths.find(backend) if copy else (backend.path, None)
        # A fake's script and its list of requests are one for the job, so it answers from here.
        scripted = isinstance(backend, FakeBackend) and not copy
        item = self.items[number]
        attempt = None if scripted else functools.partial(self._job.attempt, item, backend)
        serve = functools.partial(path.serve, request, cache=cache, attempt=attempt)
        task = item.answer(request, branch, steps, serve)
        try:
            return await asyncio.shield(task)
        finally:
            if not self.link.closed:
                task.cancel()


@dataclass(frozen=True, slots=True)
class _Waiter:
    number: int
    item: Item
    deaths: int
    post: asyncio.Future[_Post]

    @property
    def alone(self) -> bool:
        """On its last run, an item that kills workers must take no others with it."""
        return self.deaths == _MAX_DEATHS - 1


class Job:
    """Runs `fn` on `actors`. Ray restarts one that dies, and its items go to whoever has room."""

    def __init__(
        self,
        fn: Callable[[Any], Any],
        actors: Sequence[Any],
        paths: Paths,
        *,
        per_worker: int,
        timeout: float,
    ) -> None:
        self.paths = paths
        self._work = fn, registry.copy_registry()
        self._actors, self._per_worker, self._timeout = actors, per_worker, timeout
        self._span = tracing.current.get()
        self._spans: list[list[tracing.Trace]] = []
        self._numbers = itertools.count()
        self._posts: list[_Post] = []
        self._homes: dict[Item, _Post] = {}
        self._waiters: deque[_Waiter] = deque()
        self._keepers: list[asyncio.Task[None]] = []
        self._changed = asyncio.Event()
        self._error: BaseException | None = None

    async def open(self) -> None:
        Packer({}).pack(self._work)  # What cannot be sent is refused without waiting for a worker.
        self._keepers = [detach(self._keep(actor)) for actor in self._actors]
        await self._post_for(None)

    async def close(self) -> None:
        if self._span:  # Only now, so that they are in the items' order, as on one machine.
            for child in itertools.chain.from_iterable(self._spans):
                self._span.adopt(child)
        await cancel_and_wait(self._keepers)

    async def run(self, value: object) -> Any:
        """The stand-in for `fn`."""
        item = Item(value)
        spans: list[tracing.Trace] = []
        if self._span:
            self._spans.append(spans)
        try:
            outcome = await self._persist(item)
        finally:
            self._homes.pop(item, None)
            self._changed.set()
            await cancel_and_wait(item.requests)
        spans += outcome.spans
        if outcome.error is not None:
            raise outcome.error
        return outcome.result

    async def _persist(self, item: Item) -> Outcome:
        for deaths in range(_MAX_DEATHS):
            number = next(self._numbers)
            waiter = _Waiter(number, item, deaths, asyncio.get_running_loop().create_future())
            if waiter.alone:  # Its turn may be long in coming, and others need its permits.
                await cancel_and_wait(item.requests)
            (self._waiters.appendleft if deaths else self._waiters.append)(waiter)
            self.share_out()
            try:
                post = self._homes[item] = await waiter.post
                self._changed.set()
                outcome: Outcome = await post.link.call("run", item.order(number))
                return outcome
            except LinkLost:
                continue
            finally:
                item.release_all()
                self._vacate(number)
        raise WorkerDiedError(
            f"A Ray worker died each of the {_MAX_DEATHS} times that this item ran, the last time "
            "alone. Look for a crash, an exit or a lack of memory in Ray's logs."
        )

    def _vacate(self, number: int) -> None:
        for post in self._posts:
            if post.items.pop(number, None):
                post.unstarted.discard(number)
                post.reserved = False
        self.share_out()

    def share_out(self) -> None:
        """Gives the waiting items, in order, to the least busy workers that have room."""
        while self._waiters:
            waiter = self._waiters[0]
            if self._error and not waiter.post.done():
                waiter.post.set_exception(self._error)
            if not waiter.post.done():
                if not (free := self._with_room(waiter)):
                    return
                post = min(free, key=lambda post: len(post.items))
                post.items[waiter.number], post.reserved = waiter.item, waiter.alone
                post.unstarted.add(waiter.number)
                waiter.post.set_result(post)
            self._waiters.popleft()

    def _with_room(self, waiter: _Waiter) -> list[_Post]:
        if waiter.alone:
            return [post for post in self._posts if not post.items]
        unfinished = len(self._waiters) + sum(len(post.items) for post in self._posts)
        fair = math.ceil(unfinished / len(self._actors))
        # A rerun cannot wait: its requests may hold the permits that the running items need.
        # Others go out no faster than they start, so that heavy items do not queue on one worker.
        room = math.inf if waiter.deaths else min(self._per_worker, fair)
        ahead = math.inf if waiter.deaths else fair / 2
        return [
            post
            for post in self._posts
            if len(post.items) < room and len(post.unstarted) < ahead and not post.reserved
        ]

    async def attempt(self, item: Item, backend: Backend, request: Request) -> Reply:
        """Asks the provider from the item's worker, and follows the item if that one dies."""
        while True:
            with suppress(LinkLost):
                post = await self._post_for(item)
                reply: Reply = await post.link.call("attempt", backend, request)
                return reply

    async def _post_for(self, item: Item | None) -> _Post:
        """The item's live worker. Any will do once it has ended, as a batch may outlast it."""
        while not self._error:
            for post in [self._homes[item]] if item and item in self._homes else self._posts:
                if not post.link.closed:
                    return post
            self._changed.clear()
            await self._changed.wait()
        raise self._error

    async def _keep(self, actor: Any) -> None:
        """Keeps a link to one actor, through its restarts, for as long as the job lasts."""
        try:
            false_starts = 0
            while false_starts < _MAX_DEATHS:
                false_starts = 0 if await self._connect(actor) else false_starts + 1
            raise RuntimeError("It dies before it has loaded the function.")
        except Exception as error:
            self._error = NotConfiguredError(
                f"A Ray worker cannot run this job: {tracing.describe(error)}\nEvery node needs "
                "onetwo_py and what your function imports. Send your own modules with "
                "ray.init(runtime_env={'working_dir': '.'})."
            )
            self._error.__cause__ = error
            self._changed.set()
            self.share_out()

    async def _connect(self, actor: Any) -> bool:
        """Carries packets until the link breaks, and says whether the worker had got ready."""
        name, post = os.urandom(8).hex(), _Post(self)
        link, ray = post.link, require("ray", "ray")

        async def carry(leg: Callable[[], Any]) -> None:
            try:
                await leg()
            except ray.exceptions.RayError:
                pass
            finally:
                link.close()
                if post in self._posts:
                    self._posts.remove(post)

        async def send() -> None:
            while packets := await link.take():
                await actor.give.remote(name, packets)

        async def receive() -> None:
            while packets := await actor.take.remote(name):
                link.give(packets)

        legs: list[asyncio.Task[None]] = []
        try:
            await self._scheduled(actor.open.options(max_task_retries=-1).remote(name))
            legs = [detach(carry(send)), detach(carry(receive))]
            await link.call("prepare", *self._work)
            if link.closed:
                return False
            self._posts.append(post)
            self._changed.set()
            self.share_out()
            for leg in (await asyncio.wait(legs, return_when=asyncio.FIRST_COMPLETED))[0]:
                leg.result()
            return True
        except LinkLost:
            return False
        finally:
            link.close()
            if ray.is_initialized():  # Or the call would start a cluster, as at exit.
                actor.close.remote(name)
            await cancel_and_wait(legs)

    async def _scheduled(self, opening: Any) -> None:
        opened = asyncio.wrap_future(opening.future())
        try:
            while not (await asyncio.wait([opened], timeout=self._timeout))[0]:
                if not self._posts:
                    raise TimeoutError(
                        f"None started within timeout={self._timeout} seconds. `ray status` shows "
                        "whether the cluster has the CPUs and GPUs that were asked for free."
                    )
            opened.result()
        finally:
            opened.cancel()
