"""HTTP clients that take each successful response past the SDK, whose typed models are slow.

The SDK still writes the request and reads a refusal. It has no public way to give the bytes of a
stream, so its transport raises them, through each library's own hook.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from onetwo_py.backends.hosted.connecting import has_aiohttp, release

Close = Callable[[], Awaitable[Any]]


class Answered(Exception):
    """A response that is still open. Whoever catches it reads `chunks`, and must `close` it."""

    def __init__(self, chunks: AsyncIterator[bytes], close: Close) -> None:
        self.chunks, self.close = chunks, close


def open_transport() -> tuple[Any, Close]:
    """The SDK's `http_options` for a new client, and how to close it."""
    return _aiohttp() if has_aiohttp() else _httpx()


def _aiohttp() -> tuple[dict[str, Any], Close]:
    from urllib.request import getproxies

    import aiohttp

    async def hand_over(request: Any, send: Any) -> Any:
        response = await send(request)
        if response.status != 200:
            return response
        raise Answered(response.content.iter_any(), lambda: response.__aexit__(None, None, None))

    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        middlewares=[hand_over],
        # Looking for a proxy takes a trip to a thread on each request, so look once.
        trust_env=bool(getproxies().keys() - {"no"}),
    )
    options = {"aiohttp_client": session, "async_client_args": {"allow_redirects": False}}
    return options, session.close


def _httpx() -> tuple[dict[str, Any], Close]:
    import httpx2

    class Client(httpx2.AsyncClient):
        async def send(self, request: httpx2.Request, **settings: Any) -> httpx2.Response:
            response = await super().send(request, **settings)
            if response.status_code != 200:
                return response
            chunks: Any = response.aiter_bytes()
            raise Answered(chunks, lambda: release(response, chunks))

    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=100)
    client = Client(limits=limits, timeout=None)
    return {"httpx_async_client": client}, client.aclose
