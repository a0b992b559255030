"""The Ray actor that runs items, and asks the driver before each request.

Items run on a loop of their own. Links and attempts stay on the actor's, so that an item which
computes, blocks or starts a nested run holds up neither.
"""

from __future__ import annotations

import asyncio
import functools
import threading
import traceback
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from onetwo_py.backends.base import Backend, interceptors
from onetwo_py.core import loops, registry, sampling, tracing
from onetwo_py.core.content import Reply
from onetwo_py.core.dispatch import dispatch
from onetwo_py.core.errors import UnsupportedError
from onetwo_py.core.executing import resolve
from onetwo_py.core.metering import Meter, meters
from onetwo_py.core.request import Request
from onetwo_py.distributed.link import Link, Packet
from onetwo_py.distributed.packing import Packer
from onetwo_py.distributed.serving import Answer, Order, Outcome, Step

T = TypeVar("T")

_item: ContextVar[_Item | None] = ContextVar("item", default=None)


def _on(loop: loops.Loop, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


class Worker:
    """One process, which serves any number of jobs and keeps its models between them."""

    def __init__(self) -> None:
        interceptors.append(_intercept)
        self._links: dict[str, Link] = {}
        started: Future[loops.Loop] = Future()

        async def stay() -> None:
            started.set_result(asyncio.get_running_loop())
            await asyncio.Event().wait()

        threading.Thread(target=loops.run_sync, args=(stay,), name="items", daemon=True).start()
        self._items_loop = started.result()

    async def open(self, name: str) -> None:
        self._links[name] = _Job(self._items_loop).link

    async def give(self, name: str, packets: list[Packet]) -> None:
        if link := self._links.get(name):
            link.give(packets)

    async def take(self, name: str) -> list[Packet]:
        """Nothing, if the link has closed or belonged to a process that this one replaced."""
        return await link.take() if (link := self._links.get(name)) else []

    async def close(self, name: str) -> None:
        if link := self._links.pop(name, None):
            link.close()


class _Job:
    """What the driver can ask of this worker."""

    def __init__(self, items_loop: loops.Loop) -> None:
        self.link = Link(self, Packer(WeakValueDictionary()))
        self._items_loop = items_loop

    def on_prepare(self, fn: Callable[[Any], Any], configuration: registry.Registry) -> None:
        self._fn, self._configuration = fn, configuration

    async def on_run(self, order: Order) -> Outcome:
        item = _Item(self.link, order)
        return await _on(self._items_loop, item.run(self._fn, self._configuration))

    async def on_attempt(self, backend: Backend, request: Request) -> Reply:
        return await backend.path.attempt(request)


class _Item(Meter):
    """One item at work. As a meter, it reports the requests that plain functions answer."""

    def __init__(self, link: Link, order: Order) -> None:
        super().__init__()
        self._link, self._order = link, order
        self._home = asyncio.get_running_loop()
        self._forks: dict[sampling.Fork, int] = {}

    async def run(self, fn: Callable[[Any], Any], configuration: registry.Registry) -> Outcome:
        self._tell("start")
        _item.set(self)
        registry.scoped.set(configuration)
        sampling.branch.set(self._order.branch)
        meters.set((self,) if self._order.metered else ())
        span = tracing.Span("item", keep=True)
        try:
            with span if self._order.traced else nullcontext():
                return Outcome(await resolve(fn(self._order.item)), None, span.trace.children)
        except BaseException as error:
            frames = traceback.format_exception(error)
            vars(error).setdefault("__notes__", []).append(f"On a Ray worker:\n{''.join(frames)}")
            return Outcome(None, error, span.trace.children)

    async def request(self, backend: Backend, request: Request) -> Reply:
        """Has the driver's request path answer, and accounts for that here as well."""

        async def send() -> Reply:
            here = sampling.branch.get()
            trail, forks = (here.place.trail, here.place.forks) if here.place else ((), ())
            asked = self._ask(backend, request, here._replace(place=None), trail, forks)
            answer: Answer = await _on(self._home, asked)
            sampling.branch.set(here._replace(history=answer.history))
            if span := tracing.current.get():
                span.trace.retries += answer.retries
            if isinstance(answer.reply, BaseException):
                raise answer.reply
            return answer.reply

        token = meters.set(tuple(meter for meter in meters.get() if meter is not self))
        try:
            return await dispatch(request, send)
        finally:
            meters.reset(token)

    async def _ask(
        self,
        backend: Backend,
        request: Request,
        branch: sampling.Branch,
        trail: tuple[sampling.Step, ...],
        forks: tuple[sampling.Fork, ...],
    ) -> Any:
        steps = []
        for (index, mark), fork in zip(trail, forks, strict=True):
            if fork not in self._forks:
                self._forks[fork] = len(self._forks)
                self._link.tell("fork", self._order.number, fork.digests)
            steps.append(Step(self._forks[fork], index, mark))
        return await self._link.call("request", self._order.number, backend, request, branch, steps)

    async def reserve(self, request: Request) -> Callable[[], None] | None:
        if not self._order.budgeted:
            return None
        hold = await _on(self._home, self._link.call("reserve", self._order.number, request))
        return functools.partial(self._tell, "release", hold)

    def record(self, reply: Reply) -> None:
        self._tell("record", reply)

    def _tell(self, method: str, *args: object) -> None:
        self._home.call_soon_threadsafe(self._link.tell, method, self._order.number, *args)


async def _intercept(backend: Backend, request: Request) -> Reply:
    if item := _item.get():
        return await item.request(backend, request)
    raise UnsupportedError(
        "On a Ray worker, a request outside any item would escape the job's cache, limits and "
        "budget. Start threads with asyncio.to_thread, and make no request at import."
    )
