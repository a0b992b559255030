"""A backend behind an HTTP API: its address, its key, its connections and its errors."""

from __future__ import annotations

import json
import os
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any, ClassVar, Protocol, Unpack
from urllib.parse import parse_qsl, urlsplit

from onetwo_py.backends.base import Backend, Common, Piece
from onetwo_py.backends.hosted import errors
from onetwo_py.backends.hosted.wire import Json, Reader, with_extra
from onetwo_py.core.content import Reply
from onetwo_py.core.errors import AuthError, BackendError, NotConfiguredError, UnsupportedError
from onetwo_py.core.loops import LoopLocal
from onetwo_py.core.request import Request

_MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError, RecursionError)
_SHORTEST_SECRET = 8  # Anything shorter is a dummy such as "none", and may well be a word.


class Connection(Protocol):
    """An SDK's client, on one event loop."""

    async def post(self, request: Request) -> bytes | str | Json:
        """The response's JSON, parsed or not."""

    def events(self, request: Request) -> AsyncGenerator[list[Any], None]:
        """The same for each event of a stream, in batches as they arrive."""

    def explain(self, error: Exception) -> BackendError | None:
        """Our error for one of the SDK's."""

    async def close(self) -> None: ...


async def _close(connection: Connection) -> None:
    await connection.close()


class HostedBackend(Backend):
    """A subclass writes a request's `body`, picks its `reader`, and can `connect`."""

    home: ClassVar[str]
    """The provider's own base URL."""
    url_variable: ClassVar[str]
    key_variables: ClassVar[tuple[str, ...]]
    prompted: frozenset[str] = frozenset()

    def __init__(
        self,
        model: str,
        base_url: str | None,
        api_key: str | None,
        embed_model: str | None,
        client: Any,
        **common: Unpack[Common],
    ) -> None:
        if not isinstance(model, str) or not model.strip():
            raise NotConfiguredError(f"{type(self).__name__} needs a model's name, not {model!r}.")
        if client is not None and (base_url or api_key):
            raise ValueError("A client has its own base_url and api_key. Give it alone.")
        super().__init__(model, embed_model=embed_model, **common)
        named = base_url or os.environ.get(self.url_variable) or self.home
        self._url = str(named).strip() if client is None else self.url_of(client)
        self._api_key = api_key
        self._client, self._needs_client = client, client is not None
        self._connections: LoopLocal[Connection] = LoopLocal(_close)
        parts = urlsplit(self._url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise NotConfiguredError(
                f"base_url (or {self.url_variable}) must start with http:// or https:// and a "
                "host, as in 'http://localhost:8080/v1'."
            )
        self.endpoint = _public(self._url)

    def body(self, request: Request) -> Json:
        raise NotImplementedError

    def reader(self, request: Request) -> Reader:
        raise NotImplementedError

    def connect(self) -> Connection:
        raise NotImplementedError

    def url_of(self, client: Any) -> str:
        """Where a user's own client sends its requests. It refuses a client of the wrong kind."""
        raise NotImplementedError

    def build(self, request: Request) -> Request:
        if request.builtin == "embed" and not all(request.input):
            raise ValueError("An empty text has no embedding. Leave it out.")
        body, extra = self.body(request), request.options.get("extra")
        return request.built(body=with_extra(body, extra) if extra else body)

    async def send(self, request: Request) -> Reply:
        if request.builtin == "count_tokens" and not request.input:
            return Reply(value=0)
        connection = await self._connections.get(self._connect)
        reader = self.reader(request)
        try:
            _read(reader, await connection.post(request))
            return _finish(reader)
        except Exception as error:
            if (failure := self._explain(error, connection)) is None:
                raise
        raise failure  # Raised out here, it has no context that could hold the key.

    async def stream(self, request: Request) -> AsyncIterator[Piece]:
        connection = await self._connections.get(self._connect)
        reader = self.reader(request)
        try:
            async with aclosing(connection.events(request)) as batches:
                async for batch in batches:
                    for event in batch:
                        for piece in _read(reader, event):
                            yield piece
            reply = _finish(reader)
        except Exception as error:
            if (failure := self._explain(error, connection)) is None:
                raise
        else:
            yield reply
            return
        raise failure

    def _connect(self) -> Connection:
        if self._needs_client and self._client is None:
            raise NotConfiguredError(
                f"{self!r} was given a client, which cannot be copied to another process. "
                "Make the backend in that process, or give base_url and api_key instead."
            )
        return self.connect()

    @property
    def _trusted(self) -> bool:
        """Whether secrets from the environment may go to this server."""
        named = os.environ.get(self.url_variable, "").strip()
        return self._at_home or (bool(named) and self.endpoint == _public(named))

    @property
    def _at_home(self) -> bool:
        return urlsplit(self.endpoint)[:2] == urlsplit(self.home)[:2]

    def _key(self) -> str:
        """The key to send, which is empty if there is none."""
        if self._client is not None:
            return ""
        found = (os.environ.get(name) for name in self.key_variables if self._trusted)
        return (self._api_key or next(filter(None, found), "")).strip()

    def key_to_send(self) -> str:
        """The key. A server that is not the provider's may need none, and then gets a dummy."""
        key = self._key()
        if not key and self._at_home:
            raise AuthError(f"{self!r} has no key. Set {self.key_variables[-1]}, or pass api_key.")
        if not (key.isascii() and key.isprintable()):
            raise AuthError(
                f"The key of {self!r} holds a character that no key has. Copy it again."
            )
        return key or "none"

    def _explain(self, error: Exception, connection: Connection) -> BackendError | None:
        """Our error for a failed request, which names the server and never a secret."""
        if isinstance(error, BackendError):
            failure = error
        elif found := connection.explain(error) or errors.from_network(error):
            failure = found
        else:
            return None
        text = f"{self!r} at {self.endpoint} {failure}"
        if isinstance(failure, AuthError) and self._client is None and not self._key():
            text += (
                f" No key was sent: pass api_key. {self.key_variables[-1]} goes only to the "
                f"provider, or to the URL in {self.url_variable}."
            )
        for secret in self.secrets():
            if isinstance(secret, str) and len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "***")
        return type(failure)(
            text,
            status=failure.status,
            retryable=failure.retryable,
            retry_after=failure.retry_after,
        )

    def secrets(self) -> list[str | None]:
        url = urlsplit(self._url)
        return [self._key(), url.username, url.password, *dict(parse_qsl(url.query)).values()]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_client": None}


def _public(url: str) -> str:
    """`url` without the places where credentials are put."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{parts.path.rstrip('/')}"


def _read(reader: Reader, event: Any) -> Any:
    try:
        if type(event) is not dict:
            event = json.loads(event)
        if event.get("error"):
            raise errors.refusal(None, event, {})
        return reader.read(event)
    except _MISSHAPEN as error:
        raise errors.unreadable(event, error) from None


def _finish(reader: Reader) -> Reply:
    if reader.request.stream and reader.finish is None:
        raise errors.ended_early()
    try:
        reply = reader.reply()
    except _MISSHAPEN as error:
        raise errors.unreadable(f"a field has the wrong type or is missing ({error!r})") from None
    if reader.request.options.get("logprobs") and reply.text and not reply.logprobs:
        raise UnsupportedError("The server ignored logprobs=True. Leave it out.")
    return reply
