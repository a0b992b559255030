"""The model builtins. Each is declared by its default, which is layered on a lower builtin."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn, ParamSpec, TypeVar, Unpack

from onetwo_py.builtins import prompting, replies
from onetwo_py.builtins.formatting import Formatted, Formatter, default_formatter
from onetwo_py.builtins.model_slots import ModelBuiltin, TextBuiltin
from onetwo_py.builtins.options import Options, ToolLike, settle
from onetwo_py.core import streaming
from onetwo_py.core.content import Content, Message, Reply
from onetwo_py.core.errors import NotConfiguredError
from onetwo_py.core.executing import Executable, parallel, repeat
from onetwo_py.core.messages import MessagesLike, as_content, as_messages, as_prompt

if TYPE_CHECKING:
    from typing_extensions import TypeForm

P = ParamSpec("P")
T = TypeVar("T")


def _slot(read: Callable[[Any], Any]) -> Callable[[Callable[P, Awaitable[T]]], ModelBuiltin[P, T]]:
    return lambda declaration: ModelBuiltin(declaration, read)


def _text_slot(
    read: Callable[[Any], Any],
) -> Callable[[Callable[P, Awaitable[Reply]]], TextBuiltin[P]]:
    return lambda declaration: TextBuiltin(declaration, read)


class _ObjectBuiltin(ModelBuiltin[..., Any]):
    """`generate_object`, whose result has the type that it was asked for."""

    def __init__(self, declaration: Callable[..., Awaitable[Any]]) -> None:
        super().__init__(declaration, as_prompt)

    if TYPE_CHECKING:

        def __call__(
            self,
            prompt: MessagesLike,
            cls: TypeForm[T],
            *,
            max_attempts: int = 3,
            method: Literal["schema", "tool", "prompt"] | None = None,
            **options: Unpack[Options],
        ) -> Executable[T]: ...


def _unserved(name: str, remedy: str) -> NoReturn:
    raise NotConfiguredError(f"No backend serves `{name}`. {remedy}, or configure `llm.{name}`.")


def _conversation(given: MessagesLike) -> list[Message]:
    if messages := as_messages(given):
        return messages
    raise ValueError("There are no messages to send. Pass at least one.")


@_text_slot(as_content)
async def generate_text(prompt: MessagesLike, **options: Unpack[Options]) -> Reply:
    """Continues `prompt`, which reaches the model as it is.

    >>> ot.run(llm.generate_text("Once upon a", max_tokens=20))
    """
    _unserved("generate_text", "Register one, as in `LocalBackend().register()`")


@_slot(as_content)
async def generate_texts(
    prompt: MessagesLike, samples: int, **options: Unpack[Options]
) -> list[str]:
    """Continues `prompt` several times, each a sample of its own."""
    return await parallel(*repeat(generate_text(prompt, **options), samples))


@_text_slot(as_prompt)
async def instruct(
    prompt: MessagesLike, assistant_prefix: str | None = None, **options: Unpack[Options]
) -> Reply:
    """Follows an instruction. With `assistant_prefix`, gives what comes after that opening.

    >>> ot.run(llm.instruct("Name three cities in France."))
    """
    prefix = [Message("assistant", assistant_prefix)] if assistant_prefix else []
    return await chat.reply([*as_messages(prompt), *prefix], **options)


@_text_slot(_conversation)
async def chat(
    messages: MessagesLike,
    *,
    tools: Sequence[ToolLike] | None = None,
    tool_choice: str | ToolLike | None = None,
    schema: Mapping[str, Any] | type | None = None,
    formatter: Formatter | None = None,
    **options: Unpack[Options],
) -> Reply:
    """Gives the assistant's next turn. The calls of `tools` are in `chat.reply(...)`, not run.

    `tool_choice` is "auto", "none", "required" or a tool's name. By default, `formatter` writes
    the messages out for `generate_text`, with any tools and JSON schema described in them.

    >>> ot.run(llm.chat([Message("system", "Be brief."), Message("user", "Why is it dark?")]))
    """
    asked = settle({"tools": tools, "tool_choice": tool_choice, "schema": schema, **options})
    turns = prompting.describe_tools(
        _conversation(messages), asked.get("tools", ()), asked.get("tool_choice", "auto")
    )
    if "schema" in asked:
        turns = prompting.describe_schema(turns, asked["schema"])
    formatted = (formatter or default_formatter)(turns)
    if not isinstance(formatted, Formatted):
        formatted = Formatted(formatted)
    stops = list(dict.fromkeys([*asked.get("stop", ()), *formatted.stop]))
    options["stop"] = stops or None

    opens_turn = turns[-1].role != "assistant"
    if sink := streaming.sink.get():
        ends = [*stops, prompting.CALL_START] if tools else stops
        sink = replies.Holdback(sink, ends, strip_start=opens_turn, strip_end=True)
    with streaming.Redirect(sink):
        reply = await generate_text.reply(formatted.prompt, **options)
    if reply.text == str(formatted.prompt):  # An echo is shown whole, stops and examples included.
        return reply

    reply = replies.cut_at_stop(replies.separate_thinking(reply), stops)
    reply = prompting.read_calls(reply) if tools else reply
    reply = replies.with_text(reply, reply.text.strip() if opens_turn else reply.text.rstrip())
    if reply.tool_calls or "schema" in asked:  # `generate_text` took these for plain text.
        replies.check_complete(reply, {"max_tokens": reply.usage.output_tokens, **asked})
    return reply


@_ObjectBuiltin
async def generate_object(
    prompt: MessagesLike,
    cls: Any,
    *,
    max_attempts: int = 3,
    method: str | None = None,
    **options: Unpack[Options],
) -> Any:
    """Gives an instance of `cls`, asking again with the reason while the answer is not valid.

    >>> ot.run(llm.generate_object("Name three primes.", list[int]))
    """
    from onetwo_py.builtins import structured

    return await structured.generate(
        prompt, cls, max_attempts=max_attempts, method=method, **options
    )


@_slot(as_content)
async def score_text(prompt: MessagesLike, targets: Sequence[str]) -> list[float]:
    """The log-probability of each target as the continuation of `prompt`."""
    _unserved("score_text", "Register one that can score, such as `LocalBackend`")


@_slot(as_prompt)
async def select(prompt: MessagesLike, options: Sequence[str]) -> str:
    """The option that best follows `prompt`.

    >>> ot.run(llm.select("The capital of France is", [" Paris", " Berlin"]))
    """
    from onetwo_py.builtins import choosing

    return await choosing.select(prompt, options)


@_slot(as_prompt)
async def rank(prompt: MessagesLike, options: Sequence[str]) -> list[str]:
    """All the options, best first."""
    from onetwo_py.builtins import choosing

    return await choosing.rank(prompt, options)


@_slot(as_prompt)
async def probabilities(prompt: MessagesLike, options: Sequence[str]) -> dict[str, float]:
    """A probability for each option as what follows `prompt`, summing to 1. It needs scores."""
    from onetwo_py.builtins import choosing

    return await choosing.probabilities(prompt, options)


@_slot(as_content)
async def embed(content: Content) -> list[float]:
    """A vector for `content`. Concurrent calls are sent in batches."""
    _unserved("embed", "Register one with an `embed_model`")


@_slot(as_content)
async def tokenize(content: Content) -> list[int]:
    """The model's tokens for `content`."""
    _unserved("tokenize", "Register one with a tokenizer, such as `LocalBackend`")


@_slot(list)
async def detokenize(tokens: Sequence[int]) -> str:
    """The text that `tokens` stand for."""
    _unserved("detokenize", "Register one with a tokenizer, such as `LocalBackend`")


@_slot(as_content)
async def count_tokens(content: Content) -> int:
    """How many tokens `content` takes."""
    if not tokenize.is_configured:
        _unserved("count_tokens", "Register one that can count tokens")
    return len(await tokenize(content))


def echo_generate_text(prompt: Content) -> str:
    """Gives the prompt back, to show what a model would be sent."""
    return str(prompt)


default_instruct = instruct.default
default_chat = chat.default
