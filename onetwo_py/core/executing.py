"""Lazy work, and the ways to combine it."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Collection, Generator
from contextvars import copy_context
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    NoReturn,
    ParamSpec,
    Protocol,
    TypeVar,
    overload,
)

from onetwo_py.core import registry, sampling

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_WAVE = 64
"""How many branches start in one turn of the loop. Those that never wait then end young, which
spares the garbage collector most of its work."""

_NOT_THE_RESULT = (
    "This is an Executable, not its result. Get the result with `await e` in async code, "
    "or with `ot.run(e)` elsewhere."
)


class Executable(sampling.Arguments, Generic[T_co]):
    """Work that starts when it is awaited or given to `ot.run`, and can be run again.

    `Executable(fn, *args, **kwargs)` awaits `fn(*args, **kwargs)` each time.
    """

    __slots__ = ("_args", "_fn", "_kwargs")

    def __init__(self, fn: Callable[..., Awaitable[T_co]], /, *args: Any, **kwargs: Any) -> None:
        self._fn, self._args, self._kwargs = fn, args, kwargs

    def __await__(self) -> Generator[Any, None, T_co]:
        return self._fn(*self._args, **self._kwargs).__await__()

    @property
    def arguments(self) -> object:
        return (*self._args, *self._kwargs.values())

    def __repr__(self) -> str:
        name = getattr(getattr(self._fn, "__self__", None), "name", None) or name_of(self._fn)
        return f"<Executable {name}: await it, or pass it to ot.run>"

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(_NOT_THE_RESULT)

    __bool__ = __str__ = __format__ = _refuse

    if not TYPE_CHECKING:  # A type checker should go on flagging these.
        __iter__ = __contains__ = __getitem__ = __add__ = __radd__ = _refuse
        __hash__ = object.__hash__

        def __eq__(self, other):
            return self._refuse() if isinstance(other, str | int | float) else self is other

        def __getattr__(self, name):
            raise AttributeError(f"There is no {name!r} here. {_NOT_THE_RESULT}")


def name_of(fn: object) -> str:
    """What to call a function in a trace or a message."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    name: str = getattr(fn, "__qualname__", type(fn).__name__)
    return name.rpartition("<locals>.")[2]


async def resolve(value: Any) -> Any:
    """What a sync or async function meant to give: `value`, awaited for as long as it can be."""
    while hasattr(type(value), "__await__"):
        value = await value
    return value


def check_awaitable(e: object, taker: str) -> None:
    """Refuses what cannot be run, with the likely reason."""
    if isinstance(e, Executable) or inspect.isawaitable(e):
        return
    if isinstance(e, list | tuple) or inspect.isgenerator(e):
        hint = "Combine several with ot.parallel(*executables)."
    elif hasattr(e, "__anext__"):
        hint = "Loop over it with `for` or `async for`."
    elif callable(e):
        hint = "Call the function first."
    else:
        hint = "If a plain function gave it, decorate that with @ot.make_executable."
    raise TypeError(f"{taker} takes an Executable or a coroutine, not {e!r:.80}. {hint}")


@overload
def make_executable(fn: Callable[P, Awaitable[T]]) -> Callable[P, Executable[T]]: ...
@overload
def make_executable(fn: Callable[P, T]) -> Callable[P, Executable[T]]: ...
def make_executable(fn: Callable[P, Any]) -> Callable[P, Executable[Any]]:
    """Makes a sync or async function or method lazy.

    >>> @ot.make_executable
    ... async def capital(country):
    ...     return await llm.instruct(f"Name the capital of {country}.")
    >>> ot.run(capital("Peru"))
    """

    @functools.wraps(fn, updated=())
    async def execute(*args: P.args, **kwargs: P.kwargs) -> Any:
        if registry.scoped.get() is not None:
            return await resolve(fn(*args, **kwargs))
        with registry.RegistryContext():  # Awaited with no `run` around it.
            return await resolve(fn(*args, **kwargs))

    @functools.wraps(fn)
    def defer(*args: P.args, **kwargs: P.kwargs) -> Executable[Any]:
        return Executable(execute, *args, **kwargs)

    return defer


def spawn(e: Awaitable[T], branch: sampling.Branch) -> asyncio.Task[T]:
    """Starts `e` as a branch: a task whose configuration and samples are its own."""
    context = copy_context()
    context.run(_enter, branch)
    work = e if inspect.iscoroutine(e) else _wait(e)
    return asyncio.get_running_loop().create_task(work, context=context)


def _enter(branch: sampling.Branch) -> None:
    sampling.branch.set(branch)
    if registry.scoped.get() is None:
        registry.scoped.set(registry.copy_registry())


async def _wait(e: Awaitable[T]) -> T:
    return await e


async def cancel_and_wait(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Ends the tasks that are still running, and drops their errors."""
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running)
        for task in running:
            if not task.cancelled():
                task.exception()


@overload
def parallel(
    *es: Awaitable[T], return_exceptions: Literal[False] = False
) -> Executable[list[T]]: ...
@overload
def parallel(*es: Awaitable[T], return_exceptions: bool) -> Executable[list[T | Exception]]: ...
def parallel(*es: Awaitable[Any], return_exceptions: bool = False) -> Executable[list[Any]]:
    """Runs all at once, and gives their results in order. The first failure cancels the rest.

    >>> ot.run(ot.parallel(llm.instruct("Name a fish."), llm.instruct("Name a bird.")))
    """
    for e in es:
        check_awaitable(e, "ot.parallel")

    async def parallel() -> list[Any]:
        results: list[Any] = [None] * len(es)
        failures: list[BaseException] = []
        finished = asyncio.Event()
        tasks: dict[int, asyncio.Task[None]] = {}
        running = len(es)

        async def run_one(index: int) -> None:
            nonlocal running
            try:
                results[index] = await es[index]
            except asyncio.CancelledError as stop:  # It stopped by itself; the others go on.
                failures.append(stop)
            except BaseException as error:
                if return_exceptions and isinstance(error, Exception):
                    results[index] = error
                elif not finished.is_set():
                    failures.insert(0, error)
                    finished.set()
                    for other, task in tasks.items():
                        if other != index:  # At once, before those not yet started send anything.
                            task.cancel()
            tasks.pop(index, None)
            running -= 1
            if not running:
                finished.set()

        sources = [sampling.arguments_of(e) for e in es]
        here, fork = sampling.branch.get(), sampling.Fork(sources)
        try:
            for index, source in enumerate(sources):
                if index and not index % _WAVE:
                    await asyncio.sleep(0)
                if finished.is_set():
                    break
                tasks[index] = spawn(run_one(index), here.child(fork, index, source))
            if es:
                await finished.wait()
        finally:
            if running:
                await cancel_and_wait(tasks.values())
                for e in filter(inspect.iscoroutine, es):
                    e.close()
        if failures:
            raise failures[0]
        return results

    return Executable(parallel)


def repeat(e: Executable[T], n: int, start_index: int = 0) -> list[Executable[T]]:
    """`n` executables, each its own sample of `e`, numbered from `start_index` for the cache.

    >>> ot.run(ot.parallel(*ot.repeat(llm.instruct("Name a colour."), 5)))
    """
    if not isinstance(e, Executable):
        raise TypeError(
            f"ot.repeat needs an Executable, which can run many times, not {e!r:.80}. "
            "Decorate your function with @ot.make_executable."
        )
    if n < 0 or start_index < 0:
        raise ValueError(f"n and start_index cannot be negative, but are {n} and {start_index}.")
    return [Executable(sample, e, number) for number in range(start_index, start_index + n)]


async def sample(e: Awaitable[T], number: int) -> T:
    """Awaits `e` as the sample with this number."""
    place, history, repeats, tasks = before = sampling.branch.get()
    sampling.branch.set(sampling.Branch(place, history, (*repeats, number), tasks))
    try:
        return await e
    finally:
        sampling.branch.set(before)


class Registers(Protocol):
    """Anything that configures builtins, such as a backend."""

    def register(self) -> object: ...


def with_registry(e: Awaitable[T], saved: registry.Registry) -> Executable[T]:
    """`e`, run with a configuration that `copy_registry` gave."""
    check_awaitable(e, "ot.with_registry")
    return Executable(_configured, e, lambda: registry.scoped.set(saved))


def with_backend(e: Awaitable[T], backend: Registers) -> Executable[T]:
    """`e`, run on `backend`, whatever is registered elsewhere."""
    check_awaitable(e, "ot.with_backend")
    if not hasattr(backend, "register"):
        raise TypeError(f"{backend!r:.80} is not a backend. Make one from a name with ot.backend.")
    return Executable(_configured, e, backend.register)


async def _configured(e: Awaitable[T], configure: Callable[[], object]) -> T:
    with registry.RegistryContext():
        configure()
        return await e
