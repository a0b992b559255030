"""Sending JSON through the `google-genai` SDK as `extra_body`, which it passes on untouched."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from onetwo_py.backends.gemini import writing
from onetwo_py.backends.gemini.transport import Answered, open_transport
from onetwo_py.backends.hosted import errors
from onetwo_py.backends.hosted.connecting import at_home, here
from onetwo_py.backends.hosted.events import EventSplitter
from onetwo_py.backends.hosted.wire import Json
from onetwo_py.core.errors import AuthError, BackendError
from onetwo_py.core.request import Request


@functools.cache
def _config(*, stream: bool) -> Any:
    """The settings of every call: the SDK runs no tool, and sends no request of its own accord."""
    from google.genai import types

    class Config(types.GenerateContentConfig):
        # Without these, the SDK copies the whole history and scans every field for each field.
        def __deepcopy__(self, memo: object = None) -> Config:
            return copy.copy(self)

        def __contains__(self, name: object) -> bool:
            return False

    return Config(
        automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
        automatic_continuation=False,
        should_return_http_response=not stream,
    )


class GeminiConnection:
    """One loop's client. `release` closes the transport that was made for it.

    That transport raises `Answered`. A user's own client gives the SDK's models instead.
    """

    def __init__(
        self,
        client: Any,
        *,
        run: Callable[[Awaitable[Any]], Awaitable[Any]] = here,
        release: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        from google.genai import types

        self._client, self._models = client, client.aio.models
        self._run, self._release = run, release
        self._placeholder = types.Content(parts=[])
        once = None if release else types.HttpRetryOptions(attempts=1)
        self._options = types.HttpOptions(retry_options=once)

    @classmethod
    def to(cls, url: str, key: str) -> GeminiConnection:
        from google import genai

        # Aliases, previews and proxies are on v1beta, which serves all that v1 does.
        version = os.environ.get("GOOGLE_GENAI_API_VERSION") or "beta"
        options, release = open_transport()
        options |= {
            "base_url": url,
            "api_version": "v1beta" if version == "beta" else version,
            "retry_options": {"attempts": 1},
        }
        return cls(
            genai.Client(api_key=key, enterprise=False, http_options=options), release=release
        )

    @classmethod
    def through(cls, client: Any) -> GeminiConnection:
        """A user's client. An aiohttp session of theirs works only on the loop that made it."""
        return cls(client, run=here if client._api_client._http_options.aiohttp_client else at_home)

    def _arguments(self, request: Request) -> Json:
        options = self._options.model_copy(update={"extra_body": request.body})
        config: Any = {"http_options": options}
        if request.builtin not in ("embed", "count_tokens"):
            config = _config(stream=request.stream).model_copy(update=config)
        contents = writing.contents(request) if request.body is None else self._placeholder
        return {"model": request.model, "contents": contents, "config": config}

    async def post(self, request: Request) -> bytes | str | Json:
        try:
            return await self._call(request)
        except Answered as answered:
            chunks, close = answered.chunks, answered.close
        try:
            return b"".join([chunk async for chunk in chunks])
        finally:
            await close()

    async def _call(self, request: Request) -> str | Json:
        arguments = self._arguments(request)
        if request.builtin == "embed":
            response = await self._run(self._models.embed_content(**arguments))
            return {"embeddings": [{"values": each.values} for each in response.embeddings or ()]}
        if request.builtin == "count_tokens":
            return _plain(await self._run(self._models.count_tokens(**arguments)))
        response = await self._run(self._models.generate_content(**arguments))
        return str(response.sdk_http_response.body)

    async def events(self, request: Request) -> AsyncGenerator[list[Any], None]:
        chunks = await self._models.generate_content_stream(**self._arguments(request))
        try:
            while (chunk := await self._run(anext(chunks, None))) is not None:
                yield [_plain(chunk)]
        except Answered as answered:
            try:
                splitter = EventSplitter()
                async for data in answered.chunks:
                    yield splitter.feed(data)
                yield splitter.rest()
            finally:
                await answered.close()
        finally:
            await self._run(_close(chunks))

    def explain(self, error: Exception) -> BackendError | None:
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.genai.errors import APIError

        if isinstance(error, APIError):
            status = error.code if isinstance(error.code, int) else None
            given = getattr(error.response, "headers", {})
            headers = {name.lower(): value for name, value in given.items()}
            return errors.refusal(status, error.details, headers)
        if isinstance(error, GoogleAuthError) and not isinstance(error, TransportError):
            return AuthError(f"got no credentials from its client: {error}")
        if isinstance(error, ValueError | TypeError | AttributeError):  # It parses some replies.
            return errors.unreadable(error, error.__cause__ or error)
        return None

    async def close(self) -> None:
        if self._release:
            await self._client.aio.aclose()
            self._client.close()
            await self._release()


def _plain(response: Any) -> Json:
    data: Json = response.model_dump(
        mode="json", by_alias=True, exclude_none=True, exclude={"sdk_http_response"}
    )
    return data


async def _close(chunks: Any) -> None:
    if not chunks.ag_running:
        await chunks.aclose()
