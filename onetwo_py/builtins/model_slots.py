"""Slots that stand for a model: they settle their inputs, count as requests, and stream."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from types import CoroutineType
from typing import Any, ParamSpec, TypeVar

from onetwo_py.builtins.options import OPTIONS, settle
from onetwo_py.builtins.replies import Delivery, with_call_ids
from onetwo_py.builtins.slots import Args, Binding, Builtin, Kwargs, call
from onetwo_py.core import streaming
from onetwo_py.core.content import Reply
from onetwo_py.core.dispatch import as_reply, dispatch, previewing, watched
from onetwo_py.core.executing import Executable, name_of, resolve
from onetwo_py.core.request import Request

P = ParamSpec("P")
T = TypeVar("T")

_REQUESTS = frozenset({"generate_text", "chat", "score_text", "embed"})
_LOWEST = _REQUESTS - {"chat"}


def make_request(builtin: str, model: str, args: Args, options: Kwargs, **rest: Any) -> Request:
    """The request that a slot's arguments stand for."""
    if builtin == "score_text":
        options = {"targets": list(args[1]), **options}
    return Request(builtin, model, [args[0]] if builtin == "embed" else args[0], options, **rest)


class ModelBuiltin(Builtin[P, T]):
    """A builtin of `llm`. `read` turns its first argument into what implementations get."""

    def __init__(self, declaration: Callable[P, Awaitable[T]], read: Callable[[Any], Any]) -> None:
        super().__init__(declaration)
        self._read = read
        if self._open:
            self._open, self._options = False, self._options | OPTIONS

    def _set(self, kwargs: Kwargs) -> Kwargs:
        return {name: value for name, value in kwargs.items() if value is not None}

    def _is_request(self, binding: Binding) -> bool:
        """Whether the call ends here. A backend makes its own request, and a default goes lower."""
        if binding.is_default:
            return self.name in _LOWEST and previewing.get() is not None
        return binding.native is None and self.name in _REQUESTS

    async def _invoke(self, binding: Binding, args: Args, kwargs: Kwargs) -> Any:
        args, kwargs = (self._read(args[0]), *args[1:]), settle(kwargs)
        if self.name == "score_text" and (isinstance(args[1], str) or not len(args[1])):
            raise ValueError(f"score_text needs a list of targets, but got {args[1]!r}.")
        with streaming.Redirect(None):  # What is generated on the way is not the answer.
            if not (watched() and self._is_request(binding)):
                return await resolve(call(binding, args, kwargs))
            return (await self._request(binding, args, kwargs, resolve)).value

    def _request(
        self, binding: Binding, args: Args, kwargs: Kwargs, finish: Callable[[Any], Awaitable[Any]]
    ) -> Awaitable[Reply]:
        async def send() -> Reply:
            return as_reply(await finish(call(binding, args, kwargs)), self.name)

        model = "(no backend)" if binding.is_default else name_of(binding.impl)
        return dispatch(make_request(self.name, model, args, kwargs), send)


class TextBuiltin(ModelBuiltin[P, str]):
    """A builtin that generates text."""

    def __init__(self, declaration: Callable[P, Awaitable[Reply]], read: Callable[[Any], Any]):
        super().__init__(declaration, read)  # type: ignore[arg-type]

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Executable[str]:
        return self._defer(self._text, args, kwargs)

    def reply(self, /, *args: P.args, **kwargs: P.kwargs) -> Executable[Reply]:
        """The same call, giving the whole `Reply`."""
        return self._defer(self._reply, args, kwargs)

    async def _reply(self, args: Args, kwargs: Kwargs) -> Reply:
        return as_reply(await self._run(args, kwargs), self.name)

    async def _text(self, args: Args, kwargs: Kwargs) -> str:
        answer: str | Reply = await self._run(args, kwargs)
        return answer if isinstance(answer, str) else answer.text

    def _shown(self, answer: Any) -> Any:
        return answer if isinstance(answer, str) or answer.tool_calls else answer.text

    async def _invoke(self, binding: Binding, args: Args, kwargs: Kwargs) -> Any:
        args = (self._read(args[0]),)
        if kwargs:
            kwargs = settle(kwargs)
        if (sink := streaming.sink.get()) is None:
            return await self._generate(binding, args, kwargs, None)
        delivery = Delivery(sink)
        # A plain function may change what its own calls gave, so only its pieces are streamed.
        layered = binding.is_default or binding.native is not None
        with streaming.Redirect(delivery if layered else None):
            answer = await self._generate(binding, args, kwargs, delivery)
        delivery.finish(as_reply(answer, self.name))
        return answer

    async def _generate(
        self, binding: Binding, args: Args, kwargs: Kwargs, sink: streaming.Sink | None
    ) -> str | Reply:
        if self._is_request(binding) and watched():
            answer = await self._request(binding, args, kwargs, lambda raw: _collect(raw, sink))
        else:
            answer = call(binding, args, kwargs)
            if type(answer) is CoroutineType:
                answer = await answer
            if type(answer) is not str and type(answer) is not Reply:
                answer = await _collect(answer, sink)
        if isinstance(answer, str) or (type(answer) is Reply and answer.finish_reason == "stop"):
            return answer
        return with_call_ids(as_reply(answer, self.name), args[0])


async def _collect(answer: Any, sink: streaming.Sink | None) -> Any:
    """Awaits an answer, or joins the pieces that a generator gives."""
    answer = await resolve(answer)
    pieces: list[str] = []

    def add(piece: object) -> None:
        if not isinstance(piece, str):
            raise TypeError(f"A generator must give pieces of text, but gave {piece!r:.80}.")
        pieces.append(piece)
        if sink and piece:
            sink(streaming.TextEvent(piece))

    if inspect.isasyncgen(answer):
        async for piece in answer:
            add(piece)
    elif hasattr(type(answer), "__next__"):
        for piece in answer:
            add(piece)
    else:
        return answer
    return "".join(pieces)
