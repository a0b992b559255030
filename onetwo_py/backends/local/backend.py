"""`LocalBackend`: what it accepts, and which worker each request goes to."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Unpack

from onetwo_py.backends.base import TOOL_OPTIONS, Backend, Common, Piece
from onetwo_py.backends.local.grammar import NO_CALL, grammar_for
from onetwo_py.backends.local.loading import Source
from onetwo_py.backends.local.vocabulary import Prompt, Vocabulary
from onetwo_py.backends.local.worker import Worker
from onetwo_py.builtins import llm, prompting
from onetwo_py.builtins.options import OPTIONS
from onetwo_py.core.content import Chunk, Content, Message, Reply
from onetwo_py.core.errors import OptionError, UnsupportedError, suggest
from onetwo_py.core.executing import cancel_and_wait
from onetwo_py.core.request import Request

if TYPE_CHECKING:
    from onetwo_py.backends.local.embedding import Embedder
    from onetwo_py.backends.local.language import LanguageModel

_EXTRAS = "chat_template_kwargs", "control_tokens", "grammar"
_RANGES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "temperature": ("a number from 0 up", lambda value: 0 <= value < float("inf")),
    "top_p": ("above 0 and at most 1", lambda value: 0 < value <= 1),
    "top_k": ("a whole number from 1 up", lambda value: hasattr(value, "__index__") and value > 0),
    "seed": ("a whole number", lambda value: hasattr(value, "__index__")),
}


class LocalBackend(Backend):
    """A causal model on transformers, by its name on the Hugging Face hub or its folder.

    Weights load at the first request that needs them, once for the process, onto a GPU if there
    is one. `dtype` is "float32" on a CPU and the model's own elsewhere.

    >>> LocalBackend().register()
    >>> ot.run(llm.instruct("Name three cities in France."))
    """

    serves = frozenset({"generate_text", "chat", "score_text"})
    options = (OPTIONS | TOOL_OPTIONS | {"schema"}) - {"reasoning_effort"}
    prompted = frozenset({"tools"})
    embed_batch_size = 256
    default_timeout = None  # Requests queue for the model, and there is no server to fall silent.
    reply_limit = 1024
    """The tokens after which a reply with no `max_tokens` is given up on."""

    def __init__(
        self,
        model: str | os.PathLike[str] = "HuggingFaceTB/SmolLM2-360M-Instruct",
        *,
        embed_model: str | os.PathLike[str] | None = "sentence-transformers/all-MiniLM-L6-v2",
        device: str | None = None,
        dtype: str | None = None,
        **common: Unpack[Common],
    ) -> None:
        embed_name = None if embed_model is None else os.fspath(embed_model)
        super().__init__(os.fspath(model), embed_model=embed_name, **common)
        self._placement = device, dtype
        self._source = Source.find(self.model)
        self._embed_source = Source.find(embed_name) if embed_name else self._source
        marks = [dtype, self._source.version, self._embed_source.version]
        self.endpoint = " ".join(["local", *(str(mark) for mark in marks if mark)])

    @property
    def _vocabulary(self) -> Worker[Vocabulary]:
        return Worker.of(Vocabulary, self._source)

    @property
    def _language(self) -> Worker[LanguageModel]:
        return Worker.of(_load_language, self._source, *self._placement)

    async def _generate(self, builtin: str, prompt: Any, /, **options: Any) -> Reply:
        self._refuse_media(prompt)
        vocabulary = await self._ready_vocabulary()
        templated = vocabulary.has_template and "formatter" not in options
        asked = {**self.defaults, **options}
        grammar = grammar_for(asked)
        # A history that holds calls tempts a model to make more. NO_CALL would bar thinking too.
        tempted = asked.get("tool_choice") == "none" and any(turn.tool_calls for turn in prompt)
        if tempted and not (grammar or vocabulary.thinks):
            options["extra"] = {**asked.get("extra", {}), "grammar": NO_CALL}
        if builtin != "chat" or templated:
            if "schema" in options:
                prompt = prompting.describe_schema(prompt, options["schema"], enforced=True)
            return await super()._generate(builtin, prompt, **options)
        if grammar:  # The default chat keeps tools and schemas to the prompt, so it goes beside it.
            options["extra"] = {**asked.get("extra", {}), "grammar": grammar}
        formatted: Reply = await llm.default_chat(prompt, **options)
        return formatted

    async def _compute(self, builtin: str, *args: Any) -> Any:
        self._refuse_media(args[0])
        if builtin != "embed":
            await self._ready_vocabulary()
        return await super()._compute(builtin, *args)

    async def _ready_vocabulary(self) -> Vocabulary:
        """Loads what `build` needs, which would otherwise hold up the loop for seconds."""
        return self._vocabulary.loaded or await self._vocabulary.run(lambda loaded: loaded)

    def build(self, request: Request) -> Request:
        if request.builtin == "embed":
            return request
        _check_options(request)
        return request.built(formatted=self._prompt(request).text)

    async def send(self, request: Request) -> Reply:
        if request.builtin == "embed":
            embedder = Worker.of(_load_embedder, self._embed_source, *self._placement)
            return await embedder.run(lambda model: model.embed([str(t) for t in request.input]))
        if request.builtin == "score_text":
            text, targets = str(request.input), request.options["targets"]
            return await self._language.run(lambda model: model.score(text, targets))
        return await self._complete(request, None)

    async def stream(self, request: Request) -> AsyncIterator[Piece]:
        loop = asyncio.get_running_loop()
        pieces: asyncio.Queue[str | None] = asyncio.Queue()
        reply = loop.create_task(
            self._complete(request, lambda text: loop.call_soon_threadsafe(pieces.put_nowait, text))
        )
        reply.add_done_callback(lambda _: pieces.put_nowait(None))
        try:
            while (piece := await pieces.get()) is not None:
                yield piece
            yield reply.result()
        finally:
            await cancel_and_wait([reply])

    async def tokenize(self, content: Content) -> list[int]:
        self._refuse_media(content)
        return await self._vocabulary.run(lambda vocabulary: vocabulary.encode(str(content)))

    async def detokenize(self, tokens: Sequence[int]) -> str:
        return await self._vocabulary.run(lambda vocabulary: vocabulary.decode(tokens))

    async def _complete(self, request: Request, on_text: Callable[[str], object] | None) -> Reply:
        worker = self._language

        def begin(model: LanguageModel, future: Future[Reply]) -> None:
            options = {"max_tokens": self.reply_limit, **request.options}
            completion = model.begin(self._prompt(request), options, future, on_text)
            model.batch.add(completion, worker.later)

        reply: Reply = await worker.start(begin)
        return reply

    def _prompt(self, request: Request) -> Prompt:
        vocabulary, extra = self._vocabulary.get(), request.options.get("extra", {})
        if request.builtin == "chat":
            return vocabulary.chat(request.input, extra.get("chat_template_kwargs", {}))
        return vocabulary.plain(str(request.input), control_tokens=extra.get("control_tokens"))

    def _refuse_media(self, content: Any) -> None:
        if isinstance(content, Message):
            self._refuse_media(content.content)
        elif isinstance(content, Chunk) and not content.is_text:
            raise UnsupportedError(
                f"{self!r} reads only text, but was given {content}. Use a hosted model for media."
            )
        elif isinstance(content, Iterable) and not isinstance(content, str):
            for item in content:
                self._refuse_media(item)


def _check_options(request: Request) -> None:
    options = request.options
    if request.builtin == "chat" and options.get("extra", {}).get("control_tokens"):
        raise UnsupportedError("control_tokens is for generate_text, or chat with a formatter.")
    for name in options.get("extra", {}).keys() - _EXTRAS:
        raise OptionError(f"LocalBackend takes no {name!r} in `extra`. {suggest(name, _EXTRAS)}")
    for name in options.keys() & _RANGES.keys():
        wanted, fits = _RANGES[name]
        if isinstance(options[name], str) or not fits(options[name]):
            raise ValueError(f"{name} is {wanted}, not {options[name]!r}.")


def _load_language(source: Source, device: str | None, dtype: str | None) -> LanguageModel:
    vocabulary = Worker.of(Vocabulary, source).get()
    with source.loading():
        from onetwo_py.backends.local.language import LanguageModel

    return LanguageModel(source.weights(causal=True, device=device, dtype=dtype), vocabulary)


def _load_embedder(source: Source, device: str | None, dtype: str | None) -> Embedder:
    with source.loading():
        from onetwo_py.backends.local.embedding import Embedder

    return Embedder(source, device, dtype)
