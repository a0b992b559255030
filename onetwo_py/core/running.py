"""The bridges from sync code: running an executable, or previewing its requests."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Iterable
from contextlib import nullcontext
from typing import Any, Literal, TypeVar, overload

from onetwo_py.core import loops, registry, sampling
from onetwo_py.core.dispatch import Preview, previewing
from onetwo_py.core.executing import check_awaitable
from onetwo_py.core.metering import Budget
from onetwo_py.core.request import Requests
from onetwo_py.core.tracing import Trace, traced

T = TypeVar("T")

_STRAGGLER_SECONDS = 5


@overload
def run(
    e: Awaitable[T], *, enable_tracing: Literal[False] = False, budget: Budget | None = None
) -> T: ...
@overload
def run(
    e: Awaitable[T], *, enable_tracing: Literal[True], budget: Budget | None = None
) -> tuple[T, Trace]: ...
def run(e: Awaitable[Any], *, enable_tracing: bool = False, budget: Budget | None = None) -> Any:
    """Runs an executable or a coroutine, and gives its result, or `(result, trace)`.

    It works in scripts, notebooks and threads, and inside another run.

    >>> answer, trace = ot.run(llm.instruct("Name a fish."), enable_tracing=True)
    """
    check_awaitable(e, "ot.run")
    if budget is not None and not isinstance(budget, Budget):
        raise TypeError(f"budget is an ot.Budget(requests=..., tokens=...), not {budget!r:.80}.")
    configuration = registry.copy_registry()  # Read here, since the run may move to a thread.

    async def main() -> Any:
        registry.scoped.set(configuration)
        here = sampling.branch.get()
        sampling.branch.set(here.child(sampling.OPEN_FORK, 0, sampling.arguments_of(e)))
        with budget or nullcontext():
            return await (traced(e) if enable_tracing else e)

    return loops.run_sync(main)


def preview(e: Awaitable[Any], replies: Iterable[Any] = ()) -> Requests:
    """The requests that `e` would make. Nothing is sent, so no key or backend is needed.

    Requests are answered from `replies`; when those run out, each branch stops at its next one.

    >>> print(ot.preview(llm.instruct("Name a fish."))[0].prompt)
    """
    check_awaitable(e, "ot.preview")
    collector = Preview([replies] if isinstance(replies, str) else replies)

    async def main() -> None:
        previewing.set(collector)
        try:
            await e
        except asyncio.CancelledError:
            if not collector.stopped:
                raise
            # `asyncio.gather` gives up at the first branch to stop; the others have more to show.
            if others := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(others, timeout=_STRAGGLER_SECONDS)

    run(main())
    return collector.requests
