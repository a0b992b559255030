"""What stands between real backends and their providers during a test."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal, Self

from onetwo_py.backends.base import Backend, interceptors
from onetwo_py.backends.fake import FakeBackend, Scripted
from onetwo_py.core.caching import Cache
from onetwo_py.core.content import Reply, Usage
from onetwo_py.core.dispatch import previewing
from onetwo_py.core.errors import CacheMissError, OneTwoError
from onetwo_py.core.files import StrPath
from onetwo_py.core.request import Request
from onetwo_py.testing.isolation import isolated

Record = Literal["all", "missing"]

_RECORD_VARIABLE = "ONETWO_LLM_RECORD"


class RealRequestError(OneTwoError, AssertionError):
    """A real backend made a request in a test that has a fake model. It was not sent."""

    fatal = True


class Guard:
    """A block in which no real backend sends anything, on any thread.

    It remembers what it refused, so that code which swallows exceptions cannot hide that.
    """

    def __init__(self) -> None:
        self._refused: list[Exception] = []
        self.cut_short = False
        """Whether the test failed, and so may not have made all its requests."""

    async def answer(self, backend: Backend, request: Request) -> Reply:
        raise self.refuse(
            RealRequestError(
                f"{backend!r} was about to send a real request in a test that uses fake_llm. Keep "
                "the code under test from registering it, or record its replies with llm_replay."
                f"\n{request}"
            )
        )

    def refuse(self, error: Exception) -> Exception:
        self._refused.append(error)
        return error

    def conclude(self, raised: BaseException | None) -> None:
        """Raises the first refusal, unless the test has ended with an error anyway."""
        __tracebackhide__ = True
        refused, self._refused = self._refused, []
        self.cut_short |= raised is not None
        if not refused or raised in refused:
            return
        if isinstance(raised, KeyboardInterrupt | SystemExit):
            return
        refused[0].add_note(
            "The code under test caught this error. It fails the test all the same."
        )
        raise refused[0]

    def _intercept(self, backend: Backend, request: Request) -> Awaitable[Reply]:
        if isinstance(backend, FakeBackend) or previewing.get():
            return backend.path.serve(request)
        return self.answer(backend, request)

    def __enter__(self) -> Self:
        interceptors.append(self._intercept)
        return self

    def __exit__(self, _: object, raised: BaseException | None, __: object) -> None:
        interceptors.remove(self._intercept)
        self.conclude(raised)


class _Replayer(Guard):
    def __init__(self, cache: Cache, how_to_record: str) -> None:
        super().__init__()
        self._cache, self._how_to_record = cache, how_to_record

    async def answer(self, backend: Backend, request: Request) -> Reply:
        try:
            return await backend.path.serve(request, cache=self._cache)
        except CacheMissError as error:
            miss = CacheMissError(str(error).replace("in mode 'use'", self._how_to_record, 1))
        miss.fatal = True
        raise self.refuse(miss)


class _Recorder(Guard):
    def __init__(self, draft: Cache) -> None:
        super().__init__()
        self._draft = draft

    async def answer(self, backend: Backend, request: Request) -> Reply:
        try:
            return await backend.path.serve(request, cache=self._draft)
        except Exception:
            self.cut_short = True
            raise


class _Draft(Cache):
    """A new recording, which takes what it can from an old one. So it holds only what is used."""

    old: Cache | None = None

    async def through(self, request: Request, pay: Callable[[], Awaitable[Reply]]) -> Reply:
        async def reuse_or_pay() -> Reply:
            if self.old is not None:
                try:
                    reply = await self.old.through(request, pay)
                except CacheMissError:
                    pass
                else:
                    used = reply.usage
                    return reply.with_usage(Usage(used.input_tokens, used.output_tokens, 1))
            return await pay()

        return await super().through(request, reuse_or_pay)


@contextmanager
def recording(path: Path, record: str | None, how_to_record: str) -> Iterator[Guard]:
    """A guard that replays `path`, or records it."""
    record = record or os.environ.get(_RECORD_VARIABLE)
    if path.suffix.lower() != ".jsonl":
        raise ValueError(f"A recording's name ends in .jsonl, unlike {path}.")
    if not record:
        with Cache(path, mode="replay") as cache, _Replayer(cache, how_to_record) as replayer:
            yield replayer
        return
    if record not in ("all", "missing"):
        raise ValueError(f"record (or {_RECORD_VARIABLE}) is 'all' or 'missing', not {record!r}.")
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        draft = stack.enter_context(_Draft(Path(folder, "draft.jsonl")))
        if record == "missing":
            draft.old = stack.enter_context(Cache(path, mode="replay"))
        try:
            with (recorder := _Recorder(draft)):
                yield recorder
        finally:
            if draft.stats():
                if recorder.cut_short and path.exists():  # What was not reached is still needed.
                    draft.merge(path)
                draft.export(path)


@contextmanager
def llm_replay(path: StrPath, record: Record | None = None) -> Iterator[None]:
    """Answers real backends from the `.jsonl` file at `path`, with no key. A miss fails the block.

    With `record`, which defaults to $ONETWO_LLM_RECORD, "all" or only the "missing" requests are
    sent, and the file is written.

    >>> with llm_replay("recordings/summary.jsonl"):
    ...     assert "Paris" in ot.run(summarise(text))
    """
    file = Path(path).expanduser().absolute()
    with isolated(), recording(file, record, f"with {_RECORD_VARIABLE}=missing"):
        yield


@contextmanager
def fake_llm(*replies: Scripted | Callable[[Request], Any]) -> Iterator[FakeBackend]:
    """A registered `FakeBackend`, with these replies or this one function from request to reply.

    A request from any real backend fails the block, and is not sent.

    >>> with fake_llm("Paris") as fake:
    ...     assert ot.run(capital("France")) == "Paris"
    """
    script: Any = replies
    if len(script) == 1 and callable(script[0]) and not isinstance(script[0], type):
        script = script[0]
    with isolated(), Guard():
        (fake := FakeBackend(script)).register()
        yield fake
