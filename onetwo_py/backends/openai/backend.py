"""The backend for OpenAI's protocol: which API serves which builtin."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Unpack

from onetwo_py.backends.base import TOOL_OPTIONS, Common
from onetwo_py.backends.hosted.base import Connection, HostedBackend
from onetwo_py.backends.hosted.wire import Json, Reader, prefix_of
from onetwo_py.backends.openai import chat, completions, embeddings, responses, shared
from onetwo_py.backends.openai.connection import OpenAIConnection
from onetwo_py.backends.openai.servers import Server, find_server
from onetwo_py.builtins import prompting
from onetwo_py.builtins.options import OPTIONS
from onetwo_py.core.errors import NotConfiguredError, UnsupportedError, suggest
from onetwo_py.core.request import Request

if TYPE_CHECKING:
    from openai import AsyncOpenAI


class _Api(NamedTuple):
    path: str
    write: Callable[[Request, Server], Json]
    reader: Callable[[Request, Server], Reader]
    options: frozenset[str] = frozenset()


_CHAT_OPTIONS = OPTIONS | TOOL_OPTIONS | {"schema"}
_GENERATING = {
    "responses": _Api(
        "/responses", responses.write, responses.ResponseReader, _CHAT_OPTIONS - {"seed", "top_k"}
    ),
    "chat": _Api("/chat/completions", chat.write, chat.ChatReader, _CHAT_OPTIONS),
    "completions": _Api(
        "/completions", completions.write, completions.TextReader, OPTIONS - {"reasoning_effort"}
    ),
}
_COMPUTING = {
    "embed": _Api("/embeddings", embeddings.write, embeddings.VectorReader),
    "score_text": _Api("/completions", completions.write_scoring, completions.ScoreReader),
    "count_tokens": _Api("/responses/input_tokens", responses.write_count, responses.CountReader),
}


class OpenAIBackend(HostedBackend):
    """A model at OpenAI, or on any server that speaks its protocol.

    `api` is "responses" on OpenAI's own host and "chat" elsewhere, unless given. `server` names
    the kind of server ("vllm", "llama.cpp", ...) where its address does not tell.

    >>> OpenAIBackend("gpt-6.2-sol", embed_model="text-embedding-3-small").register()
    >>> OpenAIBackend("qwen", base_url="http://localhost:8000/v1", server="vllm").register()
    """

    home = "https://api.openai.com/v1"
    url_variable = "OPENAI_BASE_URL"
    key_variables = ("OPENAI_API_KEY",)
    embed_batch_tokens = 75_000  # Of 300,000: dense text has four times the estimated tokens.

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api: Literal["responses", "chat", "completions"] | None = None,
        embed_model: str | None = None,
        client: AsyncOpenAI | None = None,
        server: Server | str | None = None,
        **common: Unpack[Common],
    ) -> None:
        super().__init__(model, base_url, api_key, embed_model, client, **common)
        self.server = find_server(server, self.endpoint)
        self.api = api or self.server.api
        if self.api not in _GENERATING:
            raise NotConfiguredError(f"There is no api={api!r}. {suggest(self.api, _GENERATING)}")
        raw = self.api == "completions"
        served = {
            "generate_text": True,
            "chat": not raw,
            "score_text": raw if self.server.scores is None else self.server.scores,
            "count_tokens": self.server.counts_tokens,
        }
        self.serves = frozenset(builtin for builtin, is_served in served.items() if is_served)
        self.options = _GENERATING[self.api].options - self.server.lacks
        self.prompted = self.server.lacks & {"tools", "schema"}
        self.embed_batch_size = self.server.embed_batch_size
        self._apis = _COMPUTING | dict.fromkeys(("generate_text", "chat"), _GENERATING[self.api])

    def build(self, request: Request) -> Request:
        server, schema = self.server, request.schema
        if (
            server.max_temperature
            and request.options.get("temperature", 0) > server.max_temperature
        ):
            raise UnsupportedError(f"{self!r} takes no temperature above {server.max_temperature}.")
        continues = self.api == "chat" and server.prefix_fields is not None
        if request.builtin == "chat" and not continues and prefix_of(request.input):
            raise UnsupportedError(
                f"{self!r} would start a new turn, not continue the assistant's prefix. Ask for "
                "that opening in the prompt or, on a server that can continue, pass server='vllm' "
                "or server='llama.cpp' with api='chat'."
            )
        if schema is not None and server.strict and not shared.is_object(schema):
            options = {name: value for name, value in request.options.items() if name != "schema"}
            told = prompting.describe_schema(request.messages, schema)
            body = super().build(replace(request, input=told, options=options)).body
            return replace(request, input=told, body=body)
        return super().build(request)

    def body(self, request: Request) -> Json:
        return self._apis[request.builtin].write(request, self.server)

    def reader(self, request: Request) -> Reader:
        return self._apis[request.builtin].reader(request, self.server)

    def connect(self) -> Connection:
        paths = {builtin: api.path for builtin, api in self._apis.items()}
        if self._client is not None:
            return OpenAIConnection.through(self._client, paths)
        return OpenAIConnection.to(self._url, self.key_to_send(), paths, trusted=self._trusted)

    def url_of(self, client: Any) -> str:
        if not inspect.iscoroutinefunction(getattr(client, "post", None)):
            raise TypeError(
                f"client is an openai.AsyncOpenAI or AsyncAzureOpenAI, not {type(client).__name__}."
            )
        return str(client.base_url)

    def secrets(self) -> list[str | None]:
        return [*super().secrets(), getattr(self._client, "api_key", None)]
