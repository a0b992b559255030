"""A whole turn with no state outside it: decide, run the tools, loop back."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack, overload

from onetwo_py.agents.settings import Settings, checked
from onetwo_py.agents.state import StopReason, TurnState
from onetwo_py.agents.transcript import read
from onetwo_py.core import tracing
from onetwo_py.core.content import Message, Reply, ToolCall, ToolResult, Usage
from onetwo_py.core.errors import OneTwoError
from onetwo_py.core.executing import Executable
from onetwo_py.core.messages import MessagesLike
from onetwo_py.core.metering import Meter

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")
Steps = Callable[[TurnState], Awaitable[object]]


@dataclass(frozen=True, slots=True)
class Turn(Generic[T]):
    """What a turn gave. `history` is the messages that were passed in, then `new_messages`.

    `value` is the typed answer, a terminal tool's value, or else the text. `tool_results` has each
    call's raw value or a `Failure`, in call order. `usage` includes what the tools requested.
    """

    text: str
    value: T
    stop_reason: StopReason
    usage: Usage
    tool_results: list[Any]
    new_messages: list[Message] = field(repr=False)
    history: list[Message] = field(repr=False)

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        from onetwo_py.core.views.html import show_messages

        return show_messages(self.history)


async def loop(state: TurnState) -> None:
    """The usual steps."""
    while not state.stop_reason and await state.decide():
        await state.run()


async def take_turn(state: TurnState, steps: Steps = loop, name: str = "converse") -> Turn[Any]:
    """Runs `steps`. However they end, `state.history` can be sent afterwards."""
    if tracing.listening():
        asked = {"message": state.history[-1].text} if state.history else {}
        with tracing.Span(name, asked) as span:
            turn = await _take_turn(state, steps)
            span.gives(turn.value)
            return turn
    return await _take_turn(state, steps)


async def _take_turn(state: TurnState, steps: Steps) -> Turn[Any]:
    given = len(state.history)
    try:
        with Meter() as meter:
            await steps(state)
    except OneTwoError as error:
        vars(error)["history"] = state.history
        raise
    finally:
        state.drop_calls("Not run, because the turn had ended.")
    return Turn(
        state.text,
        state.value,
        state.stop_reason or "stop",
        meter.usage,
        state.tool_results,
        state.history[given:],
        state.history,
    )


@overload
def converse(
    messages: MessagesLike, *, response_format: None = None, **settings: Unpack[Settings]
) -> Executable[Turn[Any]]: ...
@overload
def converse(
    messages: MessagesLike, *, response_format: TypeForm[T], **settings: Unpack[Settings]
) -> Executable[Turn[T]]: ...
def converse(messages: MessagesLike, **settings: Any) -> Executable[Turn[Any]]:
    """Answers `messages`, running the tools that the model calls on the way. It keeps nothing.

    The last of `max_llm_requests` (10) forbids calls. An error of this library that ends the turn
    has the `.history` so far, which can be sent again without repeating a tool.

    >>> turn = ot.run(converse("Is it raining in Oslo?", tools=[weather]))
    >>> turn = ot.run(converse([*turn.history, "And in Lima?"], tools=[weather]))
    """

    def converse(history: list[Message]) -> Awaitable[Turn[Any]]:
        return take_turn(TurnState(history, ready))

    ready = checked(settings)
    return Executable(converse, read(messages))


def run_calls(
    calls: Sequence[ToolCall], **settings: Unpack[Settings]
) -> Executable[list[ToolResult]]:
    """Checks and runs calls as a turn would, with no request, and gives a result for each."""

    async def run_calls(reply: Reply) -> list[ToolResult]:
        state = TurnState([], ready)
        await state.take(reply)
        await state.run_all()
        return [result for message in state.history for result in message.tool_results]

    ready = checked(settings)
    return Executable(run_calls, Reply(tool_calls=calls))
