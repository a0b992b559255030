"""What a provider implements, and how that fills the builtins."""

from __future__ import annotations

import functools
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, Unpack

from onetwo_py.backends.limiter import Limiter
from onetwo_py.backends.path import RequestPath
from onetwo_py.builtins import llm, prompting, replies
from onetwo_py.builtins.model_slots import make_request
from onetwo_py.builtins.options import OPTIONS, Options, settle
from onetwo_py.builtins.slots import Builtin
from onetwo_py.core import registry, streaming
from onetwo_py.core.content import Reply
from onetwo_py.core.errors import OptionError, UnsupportedError, suggest
from onetwo_py.core.request import TEXT_BUILTINS, Request

if TYPE_CHECKING:
    from onetwo_py.core.caching import Cache

Piece = str | streaming.ThinkingEvent | Reply

TOOL_OPTIONS = frozenset({"tools", "tool_choice"})
_GENERATION: tuple[Builtin[..., Any], ...] = (
    *(llm.generate_text, llm.generate_texts, llm.instruct, llm.chat, llm.generate_object),
    *(llm.score_text, llm.select, llm.rank, llm.probabilities),
    *(llm.tokenize, llm.detokenize, llm.count_tokens),
)

interceptors: list[Callable[[Backend, Request], Awaitable[Reply]]] = []
"""The last of these stands in for `backend.path.serve`, on every backend in the process."""


class Common(Options, total=False):
    """The settings that every backend takes, with defaults for its calls' options."""

    cache: Cache | str | os.PathLike[str] | None
    max_concurrency: int | None
    requests_per_minute: float | None
    tokens_per_minute: float | None
    max_retries: int
    timeout: float | None


class Backend:
    """A model behind the builtins. A subclass writes `send`, and gets the whole request path.

    >>> class Shout(Backend):
    ...     async def send(self, request):
    ...         return request.prompt.upper()
    >>> Shout("shout-1").register()

    A method named `tokenize`, `detokenize` or `count_tokens` fills that builtin directly, for
    work that is no request.
    """

    serves: frozenset[str] = frozenset({"generate_text"})
    """Which of `generate_text`, `chat`, `score_text` and `count_tokens` reach `send`.

    `embed` does when there is an `embed_model`.
    """
    options: frozenset[str] = OPTIONS
    """The options that reach `send`, `tools`, `tool_choice` and `schema` among them.

    Any other is refused, unless it is `prompted`. `stop` always arrives, and is applied here too.
    """
    prompted: frozenset[str] = frozenset({"tools", "schema"})
    """Which of `tools` and `schema` a chat request describes in its messages."""
    endpoint = ""
    """Where requests go, without credentials. It is part of the cache key."""
    embed_batch_size = 1
    embed_batch_tokens = 100_000
    default_timeout: float | None = 600

    def __init__(
        self, model: str, *, embed_model: str | None = None, **common: Unpack[Common]
    ) -> None:
        for name in common.keys() - (known := Common.__annotations__.keys()):
            raise OptionError(
                f"{type(self).__name__} has no setting {name!r}. {suggest(name, known)}"
            )
        self.model, self.embed_model = model, embed_model
        self.defaults = settle({name: value for name, value in common.items() if name in OPTIONS})
        self.path = RequestPath(
            self,
            cache=_open_cache(common.get("cache")),
            limiter=Limiter(
                common.get("max_concurrency"),
                common.get("requests_per_minute"),
                common.get("tokens_per_minute"),
            ),
            max_retries=common.get("max_retries", 4),
            timeout=common.get("timeout", self.default_timeout),
        )

    def build(self, request: Request) -> Request:
        """Adds the wire form, with `request.built(...)`. It must need no key and no network."""
        return request

    async def send(self, request: Request) -> Reply | Any:
        """Asks the provider once, and raises a `BackendError` that classifies any failure.

        Gives a `Reply`, or just its text or `value`. The value for `embed` is a list of vectors,
        one for each item of `request.input`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `async def send`.")

    async def stream(self, request: Request) -> AsyncIterator[Piece]:
        """Like `send`, for a request that is being streamed: the pieces, then the whole `Reply`."""
        yield await self.send(request)

    @property
    def cache(self) -> Cache | None:
        return self.path.cache

    def register(self) -> None:
        """Fills the builtins that this backend serves, and resets the others of their family."""
        slots = list(_GENERATION) if self.serves else []
        if self.embed_model:
            slots.append(llm.embed)
        registry.change({s: s.served_by(self._impl(s.name), self.options) for s in slots})

    def _impl(self, builtin: str) -> Callable[..., Any] | None:
        if builtin in ("tokenize", "detokenize", "count_tokens") and hasattr(self, builtin):
            method: Callable[..., Any] = getattr(self, builtin)
            return method
        if builtin not in self.serves and builtin != "embed":
            return None
        return functools.partial(
            self._generate if builtin in TEXT_BUILTINS else self._compute, builtin
        )

    async def _compute(self, builtin: str, *args: Any) -> Any:
        model = self.embed_model if builtin == "embed" and self.embed_model else self.model
        return (
            await self._ask(make_request(builtin, model, args, {}, endpoint=self.endpoint))
        ).value

    async def _generate(self, builtin: str, prompt: Any, /, **options: Any) -> Reply:
        if "formatter" in options:
            formatted: Reply = await llm.default_chat(prompt, **options)
            return formatted
        options = dict(sorted({**self.defaults, **options}.items()))  # One order, for the cache.
        unsent = self._check_options(options)
        if builtin == "chat" and "tools" in self.prompted:
            tools, choice = options.get("tools", ()), options.get("tool_choice", "auto")
            prompt = prompting.describe_tools(prompt, tools, choice)
        if "schema" in options and "schema" in self.prompted:
            prompt = prompting.describe_schema(prompt, options["schema"])
        sent = {k: v for k, v in options.items() if k not in unsent} if unsent else options
        tagged = "tools" in options and "tools" in self.prompted

        sink = streaming.sink.get()
        request = Request(builtin, self.model, prompt, sent, self.endpoint, sink is not None)
        if sink:
            ends = [*options.get("stop", ()), *[prompting.CALL_START] * tagged]
            sink = replies.Holdback(sink, ends, strip_end=tagged)
        with streaming.Redirect(sink):
            reply = await self._ask(request)
        return replies.check_complete(prompting.read_calls(reply) if tagged else reply, options)

    def _check_options(self, options: dict[str, Any]) -> set[str]:
        """Refuses what cannot be honoured, and gives the options that the prompt alone carries."""
        unsent = options.keys() - self.options - {"stop"}
        for name in unsent:
            if ("tools" if name in TOOL_OPTIONS else name) not in self.prompted:
                raise UnsupportedError(f"{self!r} cannot honour {name!r}. Leave it out.")
        return unsent

    def _ask(self, request: Request) -> Awaitable[Reply]:
        request = self.build(request)
        return interceptors[-1](self, request) if interceptors else self.path.serve(request)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r})"


def _open_cache(cache: Cache | str | os.PathLike[str] | None) -> Cache | None:
    if not isinstance(cache, str | os.PathLike):
        if cache is not None and not hasattr(cache, "through"):
            raise TypeError(f"cache is a path or an ot.Cache, as in cache='run.db', not {cache!r}.")
        return cache
    from onetwo_py.core.caching import Cache

    return Cache(cache)
