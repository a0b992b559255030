"""The backend for Gemini: what each model honours, and which method serves which builtin."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, Unpack

from onetwo_py.backends.base import TOOL_OPTIONS, Common
from onetwo_py.backends.gemini import reading, writing
from onetwo_py.backends.gemini.connection import GeminiConnection
from onetwo_py.backends.hosted.base import Connection, HostedBackend
from onetwo_py.backends.hosted.wire import Json, Reader, prefix_of
from onetwo_py.builtins.options import OPTIONS
from onetwo_py.core.errors import UnsupportedError
from onetwo_py.core.request import Request

if TYPE_CHECKING:
    from google.genai import Client

_WRITERS = {"embed": writing.embed, "count_tokens": writing.count}
_READERS: dict[str, type[Reader]] = {
    "embed": reading.VectorReader,
    "count_tokens": reading.CountReader,
}
_SAMPLING = frozenset({"temperature", "top_p", "top_k"})
_IGNORES_SAMPLING = re.compile(r"gemini-(3\.5-flash-lite|3\.[6-9]|[4-9]|helium|flash.*-latest)")


class GeminiBackend(HostedBackend):
    """A model of the Gemini API. For Vertex AI, pass a `google.genai.Client` as `client`.

    >>> GeminiBackend("gemini-4-hydrogen", embed_model="gemini-embedding-2").register()
    """

    home = "https://generativelanguage.googleapis.com"
    url_variable = "GOOGLE_GEMINI_BASE_URL"
    key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    serves = frozenset({"generate_text", "chat", "count_tokens"})
    options = OPTIONS | TOOL_OPTIONS | {"schema"}
    embed_batch_size = 100

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        embed_model: str | None = None,
        client: Client | None = None,
        **common: Unpack[Common],
    ) -> None:
        super().__init__(model, base_url, api_key, embed_model, client, **common)
        self._ignored = _SAMPLING if _IGNORES_SAMPLING.search(model) else frozenset()
        self._on_vertex = client is not None and client.vertexai
        if self._on_vertex:
            self.embed_batch_size = 1  # Its limits differ from model to model.

    def build(self, request: Request) -> Request:
        for name in self._ignored.intersection(request.options):
            raise UnsupportedError(
                f"{self.model} ignores {name}, so it cannot be honoured. Leave it out; "
                "for repeatable runs, use a cache."
            )
        if request.builtin == "chat" and prefix_of(request.input):
            raise UnsupportedError(
                f"{self!r} cannot continue the assistant's prefix. Ask for it in the prompt."
            )
        built = super().build(request)
        # The SDK writes Vertex's embedding requests, in a form that depends on the model.
        return request if self._on_vertex and request.builtin == "embed" else built

    def body(self, request: Request) -> Json:
        return _WRITERS.get(request.builtin, writing.generate)(request)

    def reader(self, request: Request) -> Reader:
        return _READERS.get(request.builtin, reading.ContentReader)(request)

    def connect(self) -> Connection:
        if self._client is not None:
            return GeminiConnection.through(self._client)
        return GeminiConnection.to(self._url, self.key_to_send())

    def url_of(self, client: Any) -> str:
        if not hasattr(client, "aio"):
            raise TypeError(f"client is a google.genai.Client, not {type(client).__name__}.")
        return str(client._api_client._http_options.base_url)  # It has no public name.

    def secrets(self) -> list[str | None]:
        return [*super().secrets(), self._client and self._client._api_client.api_key]
