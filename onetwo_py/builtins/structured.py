"""Typed answers from `llm.chat`: the ways to ask for one, and the one repair loop."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from onetwo_py.builtins import extraction, llm, prompting
from onetwo_py.builtins.extraction import Malformed
from onetwo_py.builtins.options import settle
from onetwo_py.builtins.replies import Delivery
from onetwo_py.builtins.schemas import Invalid, Shape, shape_of
from onetwo_py.core import streaming
from onetwo_py.core.content import Message, Reply, ToolCall, ToolResult, ToolSpec
from onetwo_py.core.errors import ParseError, TruncatedError, suggest
from onetwo_py.core.messages import MessagesLike, as_messages

METHODS = ("schema", "tool", "prompt")
ANSWER_TOOL = "final_answer"

_AS_IT_IS = object()
_KEY = "value"
_WORDS = ("string", "boolean")
_REPAIR = "That answer is not valid:\n{reason}\nGive the whole answer again, corrected."


@dataclass(frozen=True, slots=True)
class Answer:
    """A valid `value`, unless `reply` calls the caller's own tools.

    `reply.message` is fit for a history, and `reply.usage` covers all the `attempts`.
    """

    reply: Reply
    value: Any
    attempts: int


async def generate(prompt: MessagesLike, cls: Any, **options: Any) -> Any:
    """The default of `llm.generate_object`."""
    answer, _ = await _repair(prompt, cls, **options)
    return answer.value


async def ask(messages: MessagesLike, cls: Any, **options: Any) -> Answer:
    """Like `llm.chat.reply`, but a reply that calls none of `tools` must be a valid `cls`.

    It takes `max_attempts` and `method` too. Failed attempts are shown to the model alone: they
    reach no history and no stream.
    """
    answer, data = await _repair(messages, cls, **options)
    if data is not _AS_IT_IS:
        text, raw = json.dumps(data, ensure_ascii=False, default=str), answer.reply
        answer = replace(answer, reply=Reply(text, usage=raw.usage, cached=raw.cached))
    if sink := streaming.sink.get():
        Delivery(sink).finish(answer.reply)
    return answer


async def _repair(
    messages: MessagesLike,
    cls: Any,
    *,
    max_attempts: int = 3,
    method: str | None = None,
    **options: Any,
) -> tuple[Answer, Any]:
    """The first valid answer as it came, and its data if that came inside a call or a wrapper."""
    if not hasattr(max_attempts, "__index__") or max_attempts < 1:
        raise ValueError(f"max_attempts is a whole number from 1 up, not {max_attempts!r}.")
    if method is not None and method not in METHODS:
        raise ValueError(f"{method!r} is not a method. {suggest(str(method), METHODS)}")
    shape, turns, options = shape_of(cls), as_messages(messages), settle(options)
    if not turns:
        raise ValueError("There are no messages to send. Pass at least one.")
    failures: list[tuple[str, str]] = []
    usage = None
    while len(failures) < max_attempts:
        way = _Way(shape, method or _best_method(options), options)
        with streaming.Redirect(None):
            reply = await way.request(turns)
        usage = reply.usage if usage is None else usage + reply.usage
        try:
            reply, data, value = way.read(reply)
        except (Invalid, Malformed) as fault:
            said = "\n".join(call.arguments_json for call in reply.tool_calls) or reply.text
            failures.append((said, str(fault)))
            turns = [*turns, *way.correction(reply, fault)]
            if "tools" in options and way.method == "prompt":
                # The model is done with its tools, so a native schema may now hold it.
                options = {**options, "tool_choice": "none"}
            continue
        if failures:
            reply = reply.with_usage(usage)
        return Answer(reply, value, len(failures) + 1), data
    raise ParseError(_report(cls, failures), failures)


def _best_method(options: Mapping[str, Any]) -> str:
    """Beside tools, a native schema is a last resort: most servers then allow no call."""
    schema, tools = llm.chat.supports("schema"), llm.chat.supports("tools")
    if "tools" in options:
        schema = schema and not tools and options.get("tool_choice") == "none"
    return "schema" if schema else "tool" if tools else "prompt"


class _Way:
    """How one attempt asks for a shape, reads the reply, and says what was wrong with it."""

    def __init__(self, shape: Shape, method: str, options: Mapping[str, Any]) -> None:
        self.shape, self.method, self.options = shape, method, options
        # Providers take only an object with named properties as a schema or as parameters.
        self.wrapped = method != "prompt" and "properties" not in shape.schema
        self.schema = _wrap(shape.schema) if self.wrapped else shape.schema
        self.tool = ANSWER_TOOL
        while any(tool.name == self.tool for tool in options.get("tools", ())):
            self.tool += "_"

    async def request(self, turns: list[Message]) -> Reply:
        options = dict(self.options)
        tools, choice = options.get("tools", ()), options.get("tool_choice", "auto")
        if self.method == "schema":
            options["schema"] = self.schema
        elif self.method == "prompt":
            turns = prompting.describe_schema(turns, self.schema)
        elif choice in ("auto", "none"):
            options["tools"] = [*tools, ToolSpec(self.tool, "Gives the final answer.", self.schema)]
            options["tool_choice"] = "required" if tools and choice == "auto" else self.tool
        reply = await llm.chat.reply(turns, **options)
        if reply.finish_reason == "length":
            raise TruncatedError(
                "The reply was cut off inside an object, at max_tokens. Raise it. "
                "What arrived is in .text.",
                reply,
            )
        return reply

    def read(self, reply: Reply) -> tuple[Reply, Any, Any]:
        calls = reply.tool_calls
        answers = [call for call in calls if call.name == self.tool]
        if len(answers) < len(calls) and "tools" in self.options:
            # An answer given beside other calls was written without their results.
            if answers:
                reply = reply.with_parts(p for p in reply.message.parts if p not in answers)
            return reply, _AS_IT_IS, None
        if not calls:
            data, value = self._read_text(reply.text)
            return reply, data if self.wrapped else _AS_IT_IS, value
        if len(answers) < len(calls):
            raise Invalid("No such function exists.")
        if any(call.arguments != answers[0].arguments for call in answers[1:]):
            raise Invalid(f"Call {self.tool} exactly once.")
        data = self._unwrap(_arguments(answers[0]))
        return reply, data, self.shape.validate(data)

    def _read_text(self, text: str) -> tuple[Any, Any]:
        try:
            data = self._unwrap(extraction.find_json(text))
            return data, self.shape.validate(data)
        except (Invalid, Malformed):
            bare, schema = extraction.without_thinking(text), self.shape.schema
            if bare[:1] in '{["`' or not ("enum" in schema or schema.get("type") in _WORDS):
                raise
        return bare, self.shape.validate(bare)  # A word such as `positive`, with no quotes.

    def _unwrap(self, data: Any) -> Any:
        is_wrapper = self.wrapped and isinstance(data, Mapping) and data.keys() == {_KEY}
        return data[_KEY] if is_wrapper else data

    def correction(self, reply: Reply, fault: ValueError) -> list[Message]:
        text = _REPAIR.format(reason=fault)
        if calls := reply.tool_calls:
            results = [Message("tool", ToolResult(c.id, text, c.name, True)) for c in calls]
            return [reply.message, *results]
        if self.method == "schema" and isinstance(fault, Malformed):
            # Some servers accept a schema and ignore it, so the model has never seen it.
            text += f"\n{prompting.describe_schema([], self.schema)[0].text}"
        said = [reply.message] if reply.text.strip() else []  # Providers refuse an empty turn.
        return [*said, Message("user", text)]


def _wrap(schema: Mapping[str, Any]) -> dict[str, Any]:
    inner = dict(schema)
    shared = {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
    outer = {"type": "object", "properties": {_KEY: inner}, "required": [_KEY]}
    return {**outer, "additionalProperties": False, **shared}


def _arguments(call: ToolCall) -> Any:
    return extraction.decode(call.arguments) if isinstance(call.arguments, str) else call.arguments


def _report(cls: Any, failures: list[tuple[str, str]]) -> str:
    name = cls.__name__ if isinstance(cls, type) else f"{cls!r:.120}".replace("typing.", "")
    lines = [f"No attempt gave a valid {name}. Clarify the prompt, or raise max_attempts."]
    for number, (said, reason) in enumerate(failures, 1):
        shown = said if len(said) <= 2000 else f"{said[:2000]}... (the rest is in .attempts)"
        lines += ["", f"Attempt {number}: {shown}", f"It failed because: {reason}"]
    return "\n".join(lines)
