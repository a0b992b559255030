"""What goes to a model and what comes back: chunks, messages, tool calls and replies.

`opaque` holds a provider's own fields (a thought signature, say) under the provider's name, so
that they go back unchanged to it and to no other.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any, Literal, get_args

from onetwo_py.core.errors import suggest
from onetwo_py.core.serial import Serializable

Role = Literal["system", "user", "assistant", "tool"]
ROLES: tuple[Role, ...] = get_args(Role)
Opaque = Mapping[str, Any] | None

_MEDIA = ("image/", "audio/", "video/", "application/pdf")


@dataclass(frozen=True, slots=True)
class Chunk(Serializable):
    """A piece of text, or the bytes of an image or a document."""

    content: str | bytes
    content_type: str = "text/plain"
    opaque: Opaque = None

    def __post_init__(self) -> None:
        if not isinstance(self.content, str | bytes):
            raise TypeError(f"A Chunk holds str or bytes, not {type(self.content).__name__}.")
        if self.is_text and isinstance(self.content, bytes):
            raise ValueError("Say what the bytes are, as in Chunk(data, 'image/png').")

    @classmethod
    def from_file(cls, path: str | PathLike[str], content_type: str | None = None) -> Chunk:
        """An image, a sound, a video or a PDF by its extension; any other file as UTF-8 text."""
        import mimetypes
        from pathlib import Path

        file = Path(path).expanduser()
        known = mimetypes.MimeTypes()  # Python's own table, the same on every machine.
        known.add_type("image/webp", ".webp")
        guess = known.guess_type(file.name)[0] or ""
        if content_type is None and guess.startswith(_MEDIA) and guess != "image/svg+xml":
            content_type = guess
        if content_type and not content_type.startswith("text/"):
            return cls(file.read_bytes(), content_type)
        try:
            return cls(file.read_text(encoding="utf-8-sig"))
        except UnicodeDecodeError as error:
            raise ValueError(
                f"{file} is neither UTF-8 text nor a known kind of media. "
                "Save it as UTF-8, or give its content_type."
            ) from error

    @property
    def is_text(self) -> bool:
        return self.content_type.startswith("text/")

    def __str__(self) -> str:
        if self.is_text:
            return str(self.content)
        return f"<{self.content_type}, {len(self.content):,} bytes>"

    def __repr__(self) -> str:
        return f"Chunk({self.content!r})" if self.is_text else f"Chunk({self})"

    def __add__(self, other: Content) -> ChunkList:
        return ChunkList([self, other]) if isinstance(other, Content) else NotImplemented

    def __radd__(self, other: Content) -> ChunkList:
        return ChunkList([other, self]) if isinstance(other, Content) else NotImplemented


@dataclass(frozen=True, slots=True, init=False)
class ChunkList(Serializable):
    """Text and media in order: `"What is this? " + Chunk.from_file("cat.png")`."""

    chunks: tuple[Chunk, ...]

    def __init__(self, chunks: Content | Iterable[Content] = ()) -> None:
        object.__setattr__(self, "chunks", tuple(_flatten(chunks, (Chunk,))))

    def simplified(self) -> str | ChunkList:
        """A plain `str` if there is nothing but text."""
        return str(self) if all(chunk.is_text for chunk in self) else self

    def __iter__(self) -> Iterator[Chunk]:
        return iter(self.chunks)

    def __len__(self) -> int:
        return len(self.chunks)

    def __getitem__(self, index: int) -> Chunk:
        return self.chunks[index]

    def __str__(self) -> str:
        return "".join(map(str, self.chunks))

    def __add__(self, other: Content) -> ChunkList:
        return ChunkList([self, other]) if isinstance(other, Content) else NotImplemented

    def __radd__(self, other: Content) -> ChunkList:
        return ChunkList([other, self]) if isinstance(other, Content) else NotImplemented


@dataclass(frozen=True, slots=True)
class Thinking(Serializable):
    """A model's reasoning, kept apart from its answer."""

    text: str
    opaque: Opaque = None


@dataclass(frozen=True, slots=True)
class ToolSpec(Serializable):
    """A tool as the model sees it. `parameters` is a JSON schema."""

    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class ToolCall(Serializable):
    """A model's wish to run a tool. Arguments that are no JSON object stay the `str` it wrote."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    id: str = ""
    opaque: Opaque = None

    def __post_init__(self) -> None:
        arguments: object = self.arguments
        if isinstance(arguments, str):
            try:
                parsed = json.loads(arguments.strip() or "{}")
            except (ValueError, RecursionError):
                return
            if isinstance(parsed, dict):
                object.__setattr__(self, "arguments", parsed)
        elif not isinstance(arguments, Mapping):
            object.__setattr__(self, "arguments", json.dumps(arguments))

    @property
    def arguments_json(self) -> str:
        """The arguments as the model would write them."""
        arguments = self.arguments
        return (
            arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        )


@dataclass(frozen=True, slots=True)
class ToolResult(Serializable):
    """What the model is told about the call with `call_id`."""

    call_id: str
    content: str
    name: str = ""
    is_error: bool = False


Content = str | Chunk | ChunkList
Part = Chunk | Thinking | ToolCall | ToolResult


def _flatten(content: object, kinds: tuple[type, ...]) -> Iterator[Any]:
    if isinstance(content, str):
        if content:
            yield Chunk(content)
    elif isinstance(content, kinds):
        yield content
    elif isinstance(content, Iterable) and not isinstance(content, bytes | Mapping):
        for item in content:
            yield from _flatten(item, kinds)
    else:
        raise TypeError(
            f"Expected text or a Chunk, got {type(content).__name__}: {content!r:.80}. "
            "To attach a file, use Chunk.from_file(path)."
        )


@dataclass(frozen=True, slots=True, init=False)
class Message(Serializable):
    """One turn of a transcript. `content` is a `str` for plain text, else a tuple of parts.

    `source` names the template that wrote it, for traces. It is never sent.
    """

    role: Role
    content: str | tuple[Part, ...]
    source: str = field(default="", compare=False, repr=False)

    def __init__(
        self, role: Role, content: Content | Part | Iterable[Content | Part], source: str = ""
    ) -> None:
        if role not in ROLES:
            raise ValueError(f"{role!r} is not a role. {suggest(str(role), ROLES)}")
        if type(content) is not str:
            parts = tuple(_flatten(content, (Chunk, Thinking, ToolCall, ToolResult)))
            plain = all(type(p) is Chunk and p.is_text and not p.opaque for p in parts)
            content = "".join(map(str, parts)) if plain else parts
        object.__setattr__(self, "role", role)
        object.__setattr__(self, "content", content)
        object.__setattr__(self, "source", source)

    @property
    def parts(self) -> tuple[Part, ...]:
        if isinstance(self.content, str):
            return (Chunk(self.content),) if self.content else ()
        return self.content

    @property
    def text(self) -> str:
        """The text and any tool results, without thinking, calls or media."""
        if isinstance(self.content, str):
            return self.content
        return "".join(
            str(part.content)
            for part in self.content
            if isinstance(part, ToolResult) or (isinstance(part, Chunk) and part.is_text)
        )

    @property
    def thinking(self) -> str:
        return "".join(part.text for part in self._only(Thinking))

    @property
    def tool_calls(self) -> list[ToolCall]:
        return self._only(ToolCall)

    @property
    def tool_results(self) -> list[ToolResult]:
        return self._only(ToolResult)

    def _only(self, kind: type) -> list[Any]:
        if isinstance(self.content, str):
            return []
        return [part for part in self.content if isinstance(part, kind)]

    def __str__(self) -> str:
        from onetwo_py.core.views.text import write_message

        return write_message(self)

    def _repr_html_(self) -> str:
        from onetwo_py.core.views.html import show_messages

        return show_messages([self])


@dataclass(frozen=True, slots=True)
class Usage(Serializable):
    """Tokens and requests, which add up with `+`.

    The totals are the same whether or not a cache answered; `replayed_*` and `spent_*` split them.
    `output_tokens` includes thinking.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    requests: int = field(default=0, compare=False)
    replayed_tokens: int = field(default=0, compare=False)
    replayed_requests: int = field(default=0, compare=False)

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def spent_tokens(self) -> int:
        return self.total_tokens - self.replayed_tokens

    @property
    def spent_requests(self) -> int:
        return self.requests - self.replayed_requests

    def __add__(self, other: Usage) -> Usage:
        if self is NO_USAGE:
            return other
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.requests + other.requests,
            self.replayed_tokens + other.replayed_tokens,
            self.replayed_requests + other.replayed_requests,
        )

    def __str__(self) -> str:
        def amount(requests: int, tokens: int) -> str:
            return f"{requests:,} request{'s' * (requests != 1)}, {tokens:,} tokens"

        spent = f"{amount(self.spent_requests, self.spent_tokens)} spent"
        if not self.replayed_requests:
            return spent
        return f"{spent}; {amount(self.replayed_requests, self.replayed_tokens)} replayed"


@dataclass(frozen=True, slots=True)
class TokenLogprob(Serializable):
    """A generated token and its log-probability."""

    token: str
    logprob: float


NO_USAGE = Usage()


@dataclass(frozen=True, slots=True, init=False)
class Reply(Serializable):
    """All that a request gave. `message` is the turn to add to a history.

    `finish_reason` is "stop", "tool_calls", "length" (a token cap) or "context" (the context
    filled up). `value` is the answer to a request for scores, an embedding or a count.
    """

    message: Message
    finish_reason: str
    usage: Usage
    logprobs: tuple[TokenLogprob, ...] = ()
    value: Any = None
    cached: bool = field(default=False, compare=False)

    def __init__(
        self,
        text: str = "",
        *,
        thinking: str = "",
        tool_calls: Sequence[ToolCall] = (),
        message: Message | None = None,
        finish_reason: str | None = None,
        usage: Usage = NO_USAGE,
        logprobs: Iterable[TokenLogprob] = (),
        value: Any = None,
        cached: bool = False,
    ) -> None:
        if message is None:
            content: Any = text
            if thinking or tool_calls:
                content = [Thinking(thinking) if thinking else "", text, tool_calls]
            message = Message("assistant", content)
        elif text or thinking or tool_calls:
            raise TypeError("Give a Reply its message, or text, thinking and calls, but not both.")
        if finish_reason in (None, "stop"):
            calls = type(message.content) is not str and message.tool_calls
            finish_reason = "tool_calls" if calls else "stop"
        assign = object.__setattr__
        assign(self, "message", message)
        assign(self, "finish_reason", finish_reason)
        assign(self, "usage", usage)
        assign(self, "logprobs", tuple(logprobs))
        assign(self, "value", value)
        assign(self, "cached", cached)

    @property
    def text(self) -> str:
        return self.message.text

    @property
    def thinking(self) -> str:
        return self.message.thinking

    @property
    def tool_calls(self) -> list[ToolCall]:
        return self.message.tool_calls

    def with_parts(self, parts: Iterable[Content | Part]) -> Reply:
        """The same reply with other content."""
        return replace(self, message=Message("assistant", parts))

    def with_usage(self, usage: Usage, *, cached: bool = False) -> Reply:
        """The same reply with another bill."""
        return Reply(
            message=self.message,
            finish_reason=self.finish_reason,
            usage=usage,
            logprobs=self.logprobs,
            value=self.value,
            cached=cached,
        )

    def __str__(self) -> str:
        return self.text
