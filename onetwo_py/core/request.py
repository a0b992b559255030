"""The innermost call: what a model is really asked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from onetwo_py.core.content import Chunk, ChunkList, Message, ToolSpec
from onetwo_py.core.serial import Serializable

TEXT_BUILTINS = frozenset({"generate_text", "chat"})

_CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_MEDIUM = 1000


@dataclass(frozen=True, slots=True, repr=False)
class Request(Serializable):
    """One call to a backend, or to a plain function that stands in for one. It holds no key.

    `input` is the prompt, a list of messages for `chat`, or a list of contents for `embed`.
    `options` has only what was set, `tools`, `schema` and `targets` included. A backend fills in
    `body` with the JSON that it sends, or `formatted` with the text that its template made.
    """

    builtin: str
    model: str
    input: Any
    options: Mapping[str, Any] = field(default_factory=dict)
    endpoint: str = ""
    stream: bool = False
    body: Mapping[str, Any] | None = None
    formatted: str | None = None

    def built(
        self, *, body: Mapping[str, Any] | None = None, formatted: str | None = None
    ) -> Request:
        """This request with what a backend made of it."""
        own = self.builtin, self.model, self.input, self.options, self.endpoint, self.stream
        return Request(*own, body, formatted)

    @property
    def prompt(self) -> str:
        """The fully formatted text; for a chat API, its messages written out."""
        if self.formatted is not None:
            return self.formatted
        if not isinstance(self.input, list):
            return str(self.input)
        if self.builtin == "embed":
            return "\n".join(map(str, self.input))
        from onetwo_py.core.views.text import write_messages

        return write_messages(self.input)

    @property
    def messages(self) -> list[Message]:
        """The input as messages: a bare prompt is the one user turn."""
        items = self.input if isinstance(self.input, list) else [self.input]
        return [item if type(item) is Message else Message("user", item) for item in items]

    @property
    def tools(self) -> Sequence[ToolSpec]:
        tools: Sequence[ToolSpec] = self.options.get("tools", ())
        return tools

    @property
    def schema(self) -> Mapping[str, Any] | None:
        return self.options.get("schema")

    @property
    def is_sampled(self) -> bool:
        """Whether asking again may give another answer."""
        if self.builtin not in TEXT_BUILTINS:
            return False
        temperature = self.options.get("extra", {}).get("temperature")
        return bool((self.options.get("temperature") if temperature is None else temperature) != 0)

    def estimate_input_tokens(self) -> int:
        """A guess from the length, for limits that must decide before the provider has counted."""
        tokens = estimate_tokens(self.input)
        for name in ("tools", "schema", "targets"):
            if name in self.options:
                tokens += estimate_tokens(str(self.options[name]))
        return tokens

    def __repr__(self) -> str:
        return f"Request(builtin={self.builtin!r}, model={self.model!r}, prompt={self.prompt!r})"

    def __str__(self) -> str:
        from onetwo_py.core.views.text import write_request

        return write_request(self)

    def _repr_html_(self) -> str:
        return Requests([self])._repr_html_()


class Requests(list[Request]):
    """A list of requests that shows itself well."""

    def __str__(self) -> str:
        return "\n\n".join(map(str, self))

    def _repr_html_(self) -> str:
        from onetwo_py.core.views.html import show_requests

        return show_requests(self)


def estimate_tokens(content: object) -> int:
    """Roughly how many tokens some text, content or messages take, with no tokenizer."""
    match content:
        case str():
            size = len(content) if content.isascii() else len(content.encode(errors="replace"))
            return size // _CHARACTERS_PER_TOKEN + 1
        case Chunk():
            return estimate_tokens(content.content) if content.is_text else _TOKENS_PER_MEDIUM
        case Message():
            return estimate_tokens(content.content) + 3  # The role and its delimiters.
        case list() | tuple() | ChunkList():
            return sum(map(estimate_tokens, content))
    return estimate_tokens(str(content))
