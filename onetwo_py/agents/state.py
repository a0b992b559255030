"""A turn under way, and the two steps of the one tool loop: `decide` and `run`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from onetwo_py.agents import calls
from onetwo_py.agents.calls import ReadyCall, ToolError
from onetwo_py.agents.tools import ToolRegistry
from onetwo_py.agents.transcript import FROM_TOOL
from onetwo_py.builtins import llm
from onetwo_py.builtins.options import ToolLike
from onetwo_py.core import streaming
from onetwo_py.core.content import Chunk, Message, Reply, ToolCall, ToolResult
from onetwo_py.core.errors import StepLimitError
from onetwo_py.core.executing import Executable, parallel, resolve
from onetwo_py.core.mapping import Failure
from onetwo_py.core.tracing import describe

StopReason = Literal["stop", "length", "limit", "tool"]

_PASSED_OVER = "Not run, because another call failed or came first."
_INTERRUPTED = "The call was interrupted. It may or may not have taken effect."


@dataclass(slots=True)
class _Pending:
    """A call of the latest reply, on its way to a result."""

    call: ToolCall
    ready: ReadyCall | None = None
    offered: bool = False
    started: bool = False
    result: ToolResult | None = None
    value: Any = None
    error: Exception | None = None
    media: list[Chunk] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return self.error is not None


class TurnState:
    """What the steps of one turn share. The nodes of an `AgentBot` get one.

    `history` is what the next request sends, and `data` is free for your own nodes.
    """

    def __init__(self, history: Sequence[Message], settings: Mapping[str, Any]) -> None:
        self.history = list(history)
        self.options = dict(settings)
        self.tools: ToolRegistry = self.options.pop("tools")
        if (objects := self.options.pop("objects", None)) is not None:
            from onetwo_py.agents.endings import with_objects

            self.tools = with_objects(self.tools, objects)
        self._choices = [choice] if (choice := self.options.pop("tool_choice", None)) else []
        self.response_format = self.options.pop("response_format", None)
        self._max_attempts: int = self.options.pop("max_attempts", 3)
        usual_limit = max(10, self._max_attempts)
        self.max_llm_requests: int = self.options.pop("max_llm_requests", usual_limit)
        self._method = self.options.pop("method", None)
        self._approve = self.options.pop("approve", None)
        self._raises = self.options.pop("on_tool_error", "report") == "raise"
        if self.response_format is not None and any(tool.is_terminal for tool in self.tools):
            raise ValueError(
                "A terminal tool and a response_format would both give the result. Leave one out."
            )
        self.must_answer = True
        """Whether the last request forbids calls."""
        self.data: dict[str, Any] = {}
        self.requests = 0
        self.reply: Reply | None = None
        self.tool_results: list[Any] = []
        self.text = ""
        self.value: Any = ""
        self.stop_reason: StopReason | None = None
        self._pending: list[_Pending] = []
        self._results_at = 0

    @property
    def calls(self) -> list[ReadyCall]:
        """The calls that wait to be run. One that would end the turn waits for the others."""
        return [pending.ready for pending in self._waiting() if pending.ready]

    def _waiting(self) -> list[_Pending]:
        open_ = [p for p in self._pending if p.ready and not p.result]
        if others := [p for p in open_ if p.ready and not p.ready.tool.is_terminal]:
            return [p for p in others if not p.started]
        return [] if any(p.failed for p in self._pending) else open_[:1]

    async def decide(self) -> list[ReadyCall]:
        """Asks the model until it answers, or until there are `calls` to run, which it gives."""
        if self.stop_reason and self.history[-1].role != "assistant":
            self.stop_reason = None  # A node has answered the answer.
        self._drop([p for p in self._pending if p.offered], "Not run, because it was not allowed.")
        while not (self.calls or self.stop_reason):
            if self.requests == self.max_llm_requests == 1 and self.response_format is None:
                self.stop_reason = "limit"  # One request leaves none to read the results.
            else:
                await self.ask()
        for pending in (waiting := self._waiting()):
            pending.offered = True
        return [pending.ready for pending in waiting if pending.ready]

    def force(self, choice: str | ToolLike) -> None:
        """Sets the `tool_choice` of the next request that has none."""
        self._choices.append(choice)

    async def ask(self) -> None:
        """Makes one request. Its calls are checked and approved, and not yet run."""
        self.drop_calls(_PASSED_OVER)
        self.stop_reason = None
        left = self.max_llm_requests - self.requests
        if left < 1:
            raise StepLimitError(
                f"The model had not finished after max_llm_requests={self.max_llm_requests}. "
                "Raise the limit, or send this error's .history again to go on."
            )
        is_last = left == 1 and self.requests > 0 and self.must_answer
        if is_last or self._choices[:1] == ["none"]:
            choice: Any = "none"
        else:
            choice = self._choices.pop(0) if self._choices else None
        reply, value = await self._request(choice, left)
        if reply.tool_calls:
            await self.take(reply, allowed=choice != "none")
            return
        self.reply, self.text, self.value = reply, reply.text, value
        self.history.append(reply.message)
        if reply.finish_reason == "length":
            self.stop_reason = "length"
        else:
            self.stop_reason = "limit" if is_last and self.tools else "stop"

    async def _request(self, choice: Any, left: int) -> tuple[Reply, Any]:
        options = {**self.options, "tools": list(self.tools), "tool_choice": choice}
        if self.response_format is None:
            self.requests += 1
            reply = await llm.chat.reply(self.history, **options)
            if reply.tool_calls and reply.text[-1:].strip():
                streaming.emit(streaming.TextEvent("\n\n"))  # The next reply is a new paragraph.
            return reply, reply.text
        from onetwo_py.builtins import structured

        answer = await structured.ask(
            self.history,
            self.response_format,
            max_attempts=min(self._max_attempts, left),
            method=self._method,
            **options,
        )
        self.requests += answer.attempts
        return answer.reply, answer.value

    async def take(self, reply: Reply, *, allowed: bool = True) -> None:
        """Adds a reply that has calls. Those that are valid and approved become `calls`."""
        self.reply = reply
        self.history.append(reply.message)
        self._pending = [_Pending(call) for call in reply.tool_calls]
        self._results_at = len(self.history)
        if not allowed:  # Some servers ignore a `tool_choice`, and a prompt can only ask.
            self.drop_calls("Not run. No more calls are allowed: give your answer.")
        for pending in self._pending:
            await self._check(pending)

    async def _check(self, pending: _Pending) -> None:
        try:
            ready = calls.prepare(pending.call, self.tools)
        except Exception as error:
            return self._fail(pending, error)
        if self._approve:
            verdict = await resolve(self._approve(ready))
            if isinstance(verdict, str) or not verdict:
                refusal = f"The user refused this call. {verdict or ''}".strip()
                return self._settle(pending, refusal, ToolError(refusal))
        pending.ready = ready

    async def run(self, name: str | None = None) -> bool:
        """Runs the waiting `calls` at once, or those of one tool. Gives whether all succeeded."""
        batch = [pending for pending in self._waiting() if name in (None, pending.call.name)]
        if len(batch) == 1:
            await self._run_one(batch[0])
        else:  # The call is the argument that tells the branches apart, for a cache.
            await parallel(*(Executable(lambda _, p=p: self._run_one(p), p.call) for p in batch))
        return not any(pending.failed for pending in batch)

    async def run_all(self) -> None:
        """Gives every call of the latest reply its result."""
        while self.calls:
            await self.run()
        self.drop_calls(_PASSED_OVER)

    async def _run_one(self, pending: _Pending) -> None:
        assert pending.ready
        pending.started, tool = True, pending.ready.tool
        try:
            value = await calls.execute(pending.ready)
        except Exception as error:
            return self._fail(pending, error)
        pending.value, text = value, "The call succeeded, but its value could not be shown."
        try:
            text, pending.media = calls.write(tool.show(value) if tool.show else value)
        finally:  # Told that it had failed, the model might run it again.
            self._settle(pending, text)
        if tool.is_terminal:
            self.finish(value, text)

    def finish(self, value: Any, text: str | None = None) -> None:
        """Ends the turn with `value`. The history gets `text` as the answer."""
        self.drop_calls("Not run, because the turn had ended.")
        self.value, self.stop_reason = value, "tool"
        self.text = calls.write(value)[0] if text is None else text
        self.history.append(Message("assistant", self.text))
        if isinstance(value, str):
            streaming.emit(streaming.TextEvent(value))

    def drop_calls(self, why: str, name: str | None = None) -> None:
        """Answers with `why` each call that has no result, or those of one tool."""
        if self._pending:
            self._drop([p for p in self._pending if name in (None, p.call.name)], why)

    def _drop(self, batch: list[_Pending], why: str) -> None:
        for pending in batch:
            if not pending.result:
                text = _INTERRUPTED if pending.started else why
                self._settle(pending, text, ToolError(text))

    def _fail(self, pending: _Pending, error: Exception) -> None:
        self._settle(pending, str(error) if type(error) is ToolError else describe(error), error)
        if self._raises or calls.must_stop(error):
            raise error

    def _settle(self, pending: _Pending, text: str, error: Exception | None = None) -> None:
        call, pending.error = pending.call, error
        pending.result = ToolResult(call.id, text, call.name, pending.failed)
        streaming.emit(streaming.ToolResultEvent(pending.result))
        if not all(p.result for p in self._pending):
            return
        done, self._pending = self._pending, []
        messages = [Message("tool", p.result) for p in done if p.result]
        messages += [
            Message("user", [f"From {p.call.name}: ", *p.media], FROM_TOOL) for p in done if p.media
        ]
        self.history[self._results_at : self._results_at] = messages
        for index, p in enumerate(done, len(self.tool_results)):
            self.tool_results.append(
                p.value if p.error is None else Failure(index, p.call, p.error)
            )
