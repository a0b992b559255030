"""A system prompt, a backend and settings under one name; and the plainest bots made of that."""

from __future__ import annotations

from collections.abc import Awaitable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar, Unpack, overload

from onetwo_py import backends
from onetwo_py.agents.calls import ReadyCall
from onetwo_py.agents.loop import Steps, Turn, loop, take_turn
from onetwo_py.agents.settings import LoopSettings, Settings, checked, merged
from onetwo_py.agents.state import TurnState
from onetwo_py.agents.tools import Tool, ToolRegistry, Tools, ToolSettings
from onetwo_py.agents.transcript import Memory, read, read_system
from onetwo_py.core.content import Message
from onetwo_py.core.dispatch import previewing
from onetwo_py.core.executing import Executable, Registers, resolve, with_backend
from onetwo_py.core.messages import MessagesLike

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")


class Setup(LoopSettings, total=False):
    """What any bot takes, besides its prompt and its tools."""

    backend: Registers | str | None
    renderer: Any
    memory: Memory | None


class Bot:
    """The base of `Chat` and every bot. With no `memory`, it keeps nothing between calls.

    A subclass changes `_steps` to take its turns another way.
    """

    def __init__(
        self,
        system_prompt: MessagesLike | None = None,
        *,
        tools: Tools | None = (),
        **setup: Unpack[Setup],
    ) -> None:
        backend = setup.pop("backend", None)
        self.backend = backends.backend(backend) if isinstance(backend, str) else backend
        self.renderer, self.memory = setup.pop("renderer", None), setup.pop("memory", None)
        self._settings = checked({**setup, "tools": tools}, Setup.__annotations__)
        self._system = read_system(system_prompt, self.renderer)

    @property
    def tools(self) -> ToolRegistry:
        tools: ToolRegistry = self._settings["tools"]
        return tools

    @property
    def settings(self) -> Mapping[str, Any]:
        """What each call starts from, in the form that `converse` takes."""
        return dict(self._settings)

    @overload
    def __call__(
        self,
        message: MessagesLike = (),
        *,
        response_format: None = None,
        **settings: Unpack[Settings],
    ) -> Executable[str]: ...
    @overload
    def __call__(
        self,
        message: MessagesLike = (),
        *,
        response_format: TypeForm[T],
        **settings: Unpack[Settings],
    ) -> Executable[T]: ...
    def __call__(self, message: MessagesLike = (), **settings: Any) -> Executable[Any]:
        """The answer to `message`. It takes the settings of `converse`, for this call alone."""
        return Executable(_value_of, self.turn(message, **settings))

    def turn(
        self,
        message: MessagesLike = (),
        *,
        response_format: Any = None,
        **settings: Unpack[Settings],
    ) -> Executable[Turn[Any]]:
        """The same call, giving the whole `Turn`."""
        typed = {} if response_format is None else {"response_format": response_format}
        return self._defer(message, {**settings, **typed}, self._steps)

    def as_tool(self, **settings: Unpack[ToolSettings]) -> Tool[[str], Awaitable[Any]]:
        """This bot as another's tool. By default its system prompt describes it."""

        async def ask(
            request: Annotated[str, "What to ask, with all that it needs to know."],
        ) -> Any:
            return await self(request)

        about = self._system[0].text if self._system else "Asks another assistant."
        return Tool(ask, **(ToolSettings(name=type(self).__name__, description=about) | settings))

    async def _steps(self, state: TurnState) -> None:
        await loop(state)

    def _defer(
        self, message: MessagesLike, settings: Mapping[str, Any], steps: Steps
    ) -> Executable[Turn[Any]]:
        def turn(asked: list[Message]) -> Awaitable[Turn[Any]]:
            return self._exchange(asked, merged(self._settings, own), steps)

        own = checked(settings)
        e = Executable(turn, read(message, self.renderer))
        return e if self.backend is None else with_backend(e, self.backend)

    async def _exchange(
        self, asked: list[Message], settings: Mapping[str, Any], steps: Steps
    ) -> Turn[Any]:
        if not asked:
            raise ValueError("There is nothing to ask. Pass a message.")
        state = TurnState([*self._system, *await self._recall(asked), *asked], settings)
        turn = await take_turn(state, steps, type(self).__name__)
        await self._remember([*asked, *turn.new_messages])
        return turn

    async def _recall(self, asked: list[Message]) -> list[Message]:
        if self.memory is None:
            return []
        query = next((m.text for m in reversed(asked) if m.role == "user"), "")
        return list(await resolve(self.memory.retrieve(query)))

    async def _remember(self, exchange: list[Message]) -> bool:
        if self.memory is None or previewing.get():
            return False
        await resolve(self.memory.append(exchange))
        return True

    def __repr__(self) -> str:
        tools = f" with {', '.join(tool.name for tool in self.tools)}" if self.tools else ""
        return f"<{type(self).__name__}{tools}>"


async def _value_of(turn: Executable[Turn[T]]) -> T:
    return (await turn).value


class SimpleBot(Bot):
    """Answers each message under one system prompt.

    >>> ot.run(SimpleBot("Answer in French.")("Good morning!"))
    """


class StructuredBot(Bot, Generic[T]):
    """Answers with an instance of `cls`, asking again with the reason while it is not valid.

    >>> ot.run(StructuredBot("Extract the person.", Person)("Ada is 36."))
    """

    def __init__(
        self,
        system_prompt: MessagesLike | None,
        cls: TypeForm[T],
        *,
        tools: Tools = (),
        **setup: Unpack[Setup],
    ) -> None:
        super().__init__(system_prompt, tools=tools, **setup)
        self._settings["response_format"] = cls

    if TYPE_CHECKING:

        def __call__(  # type: ignore[override]
            self, message: MessagesLike, **settings: Unpack[Settings]
        ) -> Executable[T]: ...


class ToolBot(Bot):
    """Picks one call with valid arguments, and gives it back without running it.

    >>> call = ot.run(ToolBot([weather, clock])("Is it raining in Oslo?"))
    >>> call.name, call.arguments, call()
    """

    def __init__(
        self,
        tools: Tools,
        system_prompt: MessagesLike | None = "Call the one function that best serves the request.",
        **setup: Unpack[Setup],
    ) -> None:
        super().__init__(system_prompt, tools=tools, **setup)
        self._settings.setdefault("max_llm_requests", 3)

    if TYPE_CHECKING:

        def __call__(  # type: ignore[override]
            self, message: MessagesLike, **settings: Unpack[Settings]
        ) -> Executable[ReadyCall]: ...

    async def _steps(self, state: TurnState) -> None:
        state.must_answer = False
        while not state.calls:
            if state.stop_reason:
                state.history.append(Message("user", "Answer with a function call, not words."))
            state.force("required")
            await state.ask()
        state.value, state.stop_reason = state.calls[0], "tool"
        state.drop_calls("Handed to the user, who decides whether to run it.")
