"""Sending JSON through the `openai` SDK, past its typed models, which cost more than the call."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from onetwo_py.backends.hosted import errors
from onetwo_py.backends.hosted.connecting import at_home, has_aiohttp, here, release
from onetwo_py.backends.hosted.events import EventSplitter
from onetwo_py.backends.hosted.wire import dump
from onetwo_py.core.errors import AuthError, BackendError
from onetwo_py.core.request import Request

_NEEDED_HEADERS = ("Accept", "Content-Type", "User-Agent")
_TIMEOUTS = {"timeout": {"connect": 20}}


def _http_client() -> Any:
    import httpx2
    import openai

    base: Any = openai.DefaultAioHttpClient if has_aiohttp() else openai.DefaultAsyncHttpxClient

    class Client(base):  # type: ignore[misc]
        def build_request(self, method: str, url: str, **given: Any) -> httpx2.Request:
            """With no headers or cookies of its own to merge in, a call is a tenth cheaper."""
            headers = [("Accept-Encoding", "gzip"), *given["headers"]]
            sent = {"headers": headers, "content": given["content"], "params": given["params"]}
            return httpx2.Request(method, url, extensions=_TIMEOUTS, **sent)

    return Client(follow_redirects=False)


class OpenAIConnection:
    """One loop's client. `paths` has the URL for each builtin."""

    def __init__(
        self,
        client: Any,
        paths: Mapping[str, str],
        *,
        run: Callable[[Awaitable[Any]], Awaitable[Any]] = here,
        plain: bool = False,
    ) -> None:
        import httpx2
        import openai

        self._client, self._paths, self._run, self._plain = client, paths, run, plain
        self._response_type = httpx2.Response
        # The request path has the retries and the timeout. The SDK deep-copies what is left unset.
        self._options = {
            "max_retries": 0,
            "timeout": None,
            "headers": {"x-stainless-retry-count": openai.omit},
            "params": {},
            "idempotency_key": "",  # Or it draws one, which it never sends.
            "security": {"bearer_auth": True},
        }

    @classmethod
    def to(cls, url: str, key: str, paths: Mapping[str, str], *, trusted: bool) -> OpenAIConnection:
        import openai

        client = openai.AsyncOpenAI(base_url=url, api_key=key, http_client=_http_client())
        # The SDK takes headers from the environment too, and they may hold credentials.
        headers: dict[str, Any] = {
            name: openai.omit
            for name in client.default_headers
            if name.startswith("X-Stainless") or not (trusted or name in _NEEDED_HEADERS)
        }
        if not trusted:
            headers["Authorization"] = f"Bearer {key}"
        base = urlsplit(url)
        urls = {k: base._replace(path=base.path.rstrip("/") + v).geturl() for k, v in paths.items()}
        return cls(client.copy(default_headers=headers), urls, plain=True)

    @classmethod
    def through(cls, client: Any, paths: Mapping[str, str]) -> OpenAIConnection:
        """A user's client: copied for this loop, unless it has a transport that must be kept."""
        if type(getattr(client, "_client", None)).__name__ == "AsyncHttpxClientWrapper":
            return cls(client.copy(http_client=_http_client()), paths)
        return cls(client, paths, run=at_home)

    def _send(self, request: Request) -> Awaitable[Any]:
        # Azure's client reads the body to pick the deployment, so it cannot be given bytes.
        payload = (
            {"content": dump(request.body).encode()} if self._plain else {"body": request.body}
        )
        return self._run(
            self._client.post(
                self._paths[request.builtin],
                cast_to=self._response_type,
                options=self._options,
                stream=request.stream,
                **payload,
            )
        )

    async def post(self, request: Request) -> bytes:
        content: bytes = (await self._send(request)).content
        return content

    async def events(self, request: Request) -> AsyncGenerator[list[Any], None]:
        response = await self._send(request)
        chunks, splitter = response.aiter_bytes(), EventSplitter()
        try:
            while chunk := await self._run(anext(chunks, b"")):
                yield splitter.feed(chunk)
                if splitter.done:  # Reading to the end frees the connection for the next request.
                    await self._run(_drain(chunks))
            yield splitter.rest()
        finally:
            await self._run(release(response, chunks))

    def explain(self, error: Exception) -> BackendError | None:
        import openai

        if isinstance(error, openai.APIStatusError):
            return errors.refusal(error.status_code, error.body, error.response.headers)
        if isinstance(error, openai.OpenAIError) and not isinstance(error, openai.APIError):
            return AuthError(f"got no credentials from its client: {error}")
        return None

    async def close(self) -> None:
        if self._run is here:
            await self._client.close()


async def _drain(chunks: Any) -> None:
    """The reply is whole, so a server that now lingers or hangs up is no failure."""
    with suppress(Exception):
        async with asyncio.timeout(1):
            async for _ in chunks:
                pass
