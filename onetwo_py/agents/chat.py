"""A conversation that keeps its history."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self, Unpack
from weakref import WeakKeyDictionary

from onetwo_py.agents.bots import Bot, Setup
from onetwo_py.agents.loop import Steps, Turn, take_turn
from onetwo_py.agents.settings import Settings
from onetwo_py.agents.state import TurnState
from onetwo_py.agents.tools import Tools
from onetwo_py.agents.transcript import Memory, cut_before, read, starts_of_turns
from onetwo_py.core import files
from onetwo_py.core.content import NO_USAGE, Message, Reply, ToolResult, Usage
from onetwo_py.core.dispatch import Preview, previewing
from onetwo_py.core.errors import FormatError, OneTwoError
from onetwo_py.core.executing import Executable
from onetwo_py.core.gate import UNTIL_ONE_LEAVES, Gate
from onetwo_py.core.messages import MessagesLike
from onetwo_py.core.metering import Meter, meters

_KIND, _VERSION = "chat", 1


@dataclass(slots=True)
class _Record:
    history: list[Message]
    usage: Usage = NO_USAGE
    unstored: list[Message] = field(default_factory=list)
    """What the memory has yet to be given: appended messages, and turns that failed."""

    def copy(self) -> _Record:
        return replace(self, history=self.history[:], unstored=self.unstored[:])


class _OneAtATime:
    """The queue of a chat's turns, from any thread or loop. A copy of it is an empty one."""

    def __init__(self) -> None:
        self._gate = Gate()
        self._open: set[Meter] = set()

    @asynccontextmanager
    async def next(self) -> AsyncIterator[Meter]:
        if not self._open.isdisjoint(meters.get()):
            raise OneTwoError(
                "A tool cannot ask the chat that is waiting for it. Ask chat.fork() instead."
            )
        place = await self._gate.enter(lambda inside: UNTIL_ONE_LEAVES if inside else 0)
        self._open.add(meter := Meter())
        try:
            with meter:
                yield meter
        finally:
            self._open.remove(meter)
            self._gate.leave(place)

    def __reduce__(self) -> tuple[Any, ...]:
        return _OneAtATime, ()


_in_previews: WeakKeyDictionary[Preview, dict[Chat, _Record]] = WeakKeyDictionary()


class Chat(Bot):
    """A conversation. Each call is a turn, with its tool calls, and is added to `history`.

    With no message, a call answers the history as it stands.

    >>> chat = Chat("You are a travel agent.", tools=[weather])
    >>> ot.run(chat("Do I need a coat in Oslo?"))
    """

    def __init__(
        self,
        system_prompt: MessagesLike | None = None,
        *,
        tools: Tools | None = (),
        **setup: Unpack[Setup],
    ) -> None:
        super().__init__(system_prompt, tools=tools, **setup)
        self._kept, self._turns = _Record(self._system[:]), _OneAtATime()

    @property
    def history(self) -> list[Message]:
        """Every message, from the system prompt on, with calls and their results."""
        return self._record.history

    @history.setter
    def history(self, messages: MessagesLike) -> None:
        self._record.history = read(messages, self.renderer)

    @property
    def usage(self) -> Usage:
        """What all its turns have used, those that failed included."""
        return self._record.usage

    @property
    def _record(self) -> _Record:
        """Inside a preview, a copy that lasts as long as the preview does."""
        if (preview := previewing.get()) is None:
            return self._kept
        return _in_previews.setdefault(preview, {}).setdefault(self, self._kept.copy())

    def append(self, message: MessagesLike | ToolResult) -> None:
        """Adds to the history without a request."""
        self._add(read(message, self.renderer))

    def complete_once(
        self, message: MessagesLike = (), **settings: Unpack[Settings]
    ) -> Executable[tuple[Reply, list[Any]]]:
        """Makes one request and runs its calls. Gives the reply, and each call's raw value."""

        async def once(state: TurnState) -> None:
            await state.ask()
            await state.run_all()
            state.value = state.reply

        async def complete_once(e: Executable[Turn[Any]]) -> tuple[Reply, list[Any]]:
            turn = await e
            return turn.value, turn.tool_results

        return Executable(complete_once, self._defer(message, settings, once))

    async def _exchange(
        self, asked: list[Message], settings: Mapping[str, Any], steps: Steps
    ) -> Turn[Any]:
        async with self._turns.next() as meter:
            try:
                return await self._take(asked, settings, steps)
            finally:
                self._record.usage += meter.usage

    async def _take(
        self, asked: list[Message], settings: Mapping[str, Any], steps: Steps
    ) -> Turn[Any]:
        record = self._record
        if self.memory is None:
            sent = [*record.history, *asked]
        else:
            recent = [*record.unstored, *asked]
            sent = [*self._system, *await self._recall(recent), *recent]
        state = TurnState(sent, settings)
        try:
            turn = await take_turn(state, steps, type(self).__name__)
        finally:
            # A turn that failed before any reply leaves no trace, so it can simply be asked again.
            if answered := state.history[len(sent) :]:
                self._add([*asked, *answered])
        if await self._remember(exchange := record.unstored[:]):
            del record.unstored[: len(exchange)]
        return turn

    def _add(self, messages: list[Message]) -> None:
        self._record.history += messages
        if self.memory is not None:
            self._record.unstored += messages

    def fork(self, upto: int | None = None, *, memory: Memory | None = None) -> Self:
        """A copy that goes its own way, from `history[:upto]`. A call never loses its results."""
        if self.memory is not None and upto is not None:
            raise ValueError(
                "This chat's past is in its memory, which cannot be cut. Fork it whole."
            )
        if self.memory is not None and memory is None:
            if not hasattr(self.memory, "copy"):
                raise ValueError("This memory has no copy(). Pass one, with fork(memory=...).")
            memory = self.memory.copy()
        twin = copy.copy(self)
        twin.memory, twin._kept, twin._turns = memory, self._record.copy(), _OneAtATime()
        if upto is not None:
            del twin._kept.history[cut_before(self.history, upto) :]
        return twin

    def trim(self, turns: int) -> None:
        """Keeps the system prompt and the latest `turns` exchanges, each one whole."""
        if turns < 0:
            raise ValueError(f"turns cannot be negative, but is {turns}.")
        history, opening = self.history, self._opening
        starts = [*starts_of_turns(history[opening:]), len(history) - opening]
        if turns < len(starts) - 1:
            del history[opening : opening + starts[-1 - turns]]

    @property
    def _opening(self) -> int:
        """How many messages the system prompt takes, or stand where it would."""
        history = self.history
        own = len(self._system) if history[: len(self._system)] == self._system else 0
        return next(
            (i for i in range(own, len(history)) if history[i].role != "system"), len(history)
        )

    def save(self, path: files.StrPath) -> None:
        """Stores the history and the usage as JSON. Tools, the backend and settings are not."""
        record = self._record
        stored = {"opening": self._opening, "usage": record.usage, "history": record.history}
        files.save_json(path, _KIND, _VERSION, stored | {"unstored": record.unstored})

    @classmethod
    def load(cls, path: files.StrPath, *, tools: Tools | None = (), **setup: Unpack[Setup]) -> Self:
        """The chat that `save` stored. Give it its tools, backend and settings again."""
        match files.load_json(path, _KIND, _VERSION):
            case {
                "opening": int(opening),
                "usage": Usage() as usage,
                "history": list(history),
                "unstored": list(unstored),
            } if all(type(message) is Message for message in history + unstored):
                chat = cls(tools=tools, **setup)
                chat._system, chat._kept = history[:opening], _Record(history, usage, unstored)
                return chat
        raise FormatError(f"{path} is a damaged chat: a part is missing or of the wrong kind.")

    def __str__(self) -> str:
        from onetwo_py.core.views.text import write_messages

        return write_messages(self.history)

    def _repr_html_(self) -> str:
        from onetwo_py.core.views.html import show_messages

        return show_messages(self.history)
