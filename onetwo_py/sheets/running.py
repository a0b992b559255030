"""Submitting a sheet, and streaming the reply back into it."""

from __future__ import annotations

import asyncio
import contextlib
import random
import time
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from onetwo_py.agents import Turn
from onetwo_py.core import sampling, streaming
from onetwo_py.core.content import Chunk, Message, Part, Thinking
from onetwo_py.core.dispatch import previewing
from onetwo_py.core.executing import Executable, Registers, cancel_and_wait, repeat, spawn
from onetwo_py.core.files import StrPath
from onetwo_py.sheets.draft import TICK, Draft
from onetwo_py.sheets.sheet import Choice, open_sheet
from onetwo_py.sheets.syntax import SheetError, trim
from onetwo_py.sheets.turns import role_of
from onetwo_py.sheets.writing import note, write_turns


def run_chat_sheet(
    path: StrPath,
    *,
    backend: Registers | str | None = None,
    namespace: dict[str, Any] | None = None,
) -> Executable[str]:
    """Runs a sheet's chunks, sends it, and streams the reply into it. Gives the reply's text.

    If the sheet ends in a user turn the reply is added; otherwise it replaces the last one.
    `backend` beats the sheet's own model. With `namespace=globals()`, chunks share your variables.

    >>> ot.run(run_chat_sheet("trip.md"))
    """
    return submit(path, Choice(backend), namespace)


def submit(
    path: StrPath, choice: Choice, namespace: dict[str, Any] | None = None
) -> Executable[str]:
    """`run_chat_sheet`, with every way to choose the model."""

    async def run_chat_sheet() -> str:
        with naming(path):
            sheet = open_sheet(path, choice, namespace)
            place = sheet.place()
            chat = sheet.chat(place.messages)
            # No cache has seen this number, whichever process wrote the reply that is replaced.
            sample = random.SystemRandom().randrange(1, 2**48) if place.replaces else 0
            [turn] = repeat(chat.turn(()), 1, sample)
            if previewing.get():
                return (await turn).text

            draft = Draft(sheet.path, sheet.data, place.start, place.end)
            arriving = _Arriving(sheet.path)
            try:
                result = await _follow(turn, arriving, draft)
            except BaseException:
                done = chat.history[len(place.messages) :]
                so_far = [] if place.replaces else [*done, *arriving.unfinished(done)]
                await draft.finish(_written(so_far, sheet.path, "interrupted"), whole=False)
                raise
            cut = "cut at max_tokens" if result.stop_reason == "length" else ""
            await draft.finish(_written(result.new_messages, sheet.path, cut), whole=True)
            return result.text

    return Executable(run_chat_sheet)


@contextlib.contextmanager
def naming(path: StrPath) -> Iterator[None]:
    """A block whose errors about a sheet say which one."""
    try:
        yield
    except SheetError as error:
        raise type(error)(error.problem, error.line, path) from error.__cause__


async def _follow(turn: Executable[Turn[Any]], arriving: _Arriving, draft: Draft) -> Turn[Any]:
    """Runs `turn`, and brings the file up to date every tick."""
    events = streaming.events(turn)

    async def listen() -> None:
        async with contextlib.aclosing(aiter(events)) as stream:  # type: ignore[type-var]
            async for event in stream:
                if not isinstance(event, streaming.SpanEvent):
                    arriving.add(event)
                    streaming.emit(event)

    draft.show(arriving.written())  # A sheet that cannot be written fails before it costs anything.
    listener = spawn(listen(), sampling.branch.get())
    try:
        pause = TICK
        while not (await asyncio.wait([listener], timeout=pause))[0]:
            start = time.monotonic()
            draft.show(arriving.written())
            pause = max(TICK, 4 * (time.monotonic() - start))
        listener.result()
        return events.result
    finally:
        await cancel_and_wait([listener])


def _written(messages: list[Message], sheet: Path, unfinished: str = "") -> str:
    text = write_turns(messages, sheet, as_reply=True)
    return text + note(unfinished=unfinished) + "\n\n" if text and unfinished else text


class _Arriving:
    """The reply as far as its events have told it."""

    def __init__(self, sheet: Path) -> None:
        self._sheet = sheet
        self._runs: list[tuple[str, list[Any]]] = []
        self._written: str | None = None

    def add(self, event: streaming.Event) -> None:
        if not self._runs or self._runs[-1][0] != event.kind:
            self._runs.append((event.kind, []))
        self._runs[-1][1].append(event)
        self._written = None

    def written(self) -> str:
        if self._written is None:
            self._written = _written(self._messages(self._runs), self._sheet) or "# LLM\n\n"
        return self._written

    def unfinished(self, done: list[Message]) -> list[Message]:
        """What has arrived since the messages that are `done`."""
        if done and done[-1].role == "assistant":
            return []
        tools = [i for i, (kind, _) in enumerate(self._runs) if kind.startswith("tool")]
        return self._messages(self._runs[tools[-1] + 1 if tools else 0 :])

    @staticmethod
    def _messages(runs: list[tuple[str, list[Any]]]) -> list[Message]:
        parts: list[Part] = []
        for kind, events in runs:
            if kind.startswith("tool"):
                parts += [e.call if kind == "tool_call" else e.result for e in events]
            elif text := trim("".join(event.text for event in events))[1]:
                parts.append(Chunk(text) if kind == "text" else Thinking(text))
        messages = []
        for role, run in groupby(parts, lambda part: role_of(part, "assistant")):
            own = list(run)
            messages += [Message(role, p) for p in own] if role == "tool" else [Message(role, own)]
        return messages
