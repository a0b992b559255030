"""One reply in progress: choosing each token, turning it into text, and knowing when to stop."""

from __future__ import annotations

import operator
import random
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers.decoders import DecodeStream

from onetwo_py.backends.local.grammar import Constraint
from onetwo_py.backends.local.vocabulary import Vocabulary
from onetwo_py.backends.local.worker import fulfil
from onetwo_py.core.content import Reply, TokenLogprob, Usage
from onetwo_py.core.errors import BackendError

Logits = NDArray[np.float32]

THINK, _THINK_END = "<think>", "</think>"


class Sampler:
    """Chooses tokens with a generator of its own, so that no other request or seed matters."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._temperature = options["temperature"]
        self._top_k, self._top_p = options.get("top_k"), options.get("top_p") or 1
        seed = options.get("seed")
        self._random = random.Random(None if seed is None else operator.index(seed))

    def choose(self, logits: Logits) -> int:
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise BackendError("The model's output is not a number. Try dtype='float32'.")
        if not self._temperature:
            return best
        weights = np.exp((logits - logits[best]).astype(np.float64) / self._temperature)
        tokens = np.arange(len(weights))
        if self._top_k and self._top_k < len(tokens):
            tokens = np.sort(np.argpartition(-weights, self._top_k)[: self._top_k])
        if self._top_p < 1:
            total = weights[tokens].sum()
            # Those below this cannot reach the nucleus between them, so they need no sorting.
            tokens = tokens[weights[tokens] >= (1 - self._top_p) * total / len(tokens)]
            tokens = tokens[np.argsort(-weights[tokens], kind="stable")]
            size = np.searchsorted(weights[tokens].cumsum(), self._top_p * total) + 1
            tokens = np.sort(tokens[:size])
        edges = weights[tokens].cumsum()
        return int(tokens[np.searchsorted(edges, self._random.random() * edges[-1], "right")])


@dataclass(slots=True)
class Completion:
    """A prompt's tokens, and those that follow. `future` gets the reply."""

    tokens: list[int]
    options: Mapping[str, Any]
    vocabulary: Vocabulary
    ends: Collection[int]
    context: int | None
    constraint: Constraint | None
    future: Future[Reply]
    on_text: Callable[[str], object] | None
    opens_turn: bool
    computed: int = 0
    """How many of `tokens` the model has seen."""

    _text: str = ""
    _written: int = 0
    _logprobs: list[TokenLogprob] = field(default_factory=list)
    _sampler: Sampler = field(init=False)
    _decoder: Any = field(init=False)

    def __post_init__(self) -> None:
        self._sampler = Sampler(self.options)
        # Some tokenizers drop the space that starts a text, which a continuation must keep.
        before = [] if self.opens_turn else self.vocabulary.encode("a")
        self._decoder = DecodeStream(before, skip_special_tokens=False)

    def write(self, piece: str) -> None:
        self._text += piece
        if self.on_text and piece:
            self.on_text(piece)

    def advance(self, logits: Logits) -> None:
        """Takes the next token, given the model's opinion of each."""
        token = self._sampler.choose(self.constraint.allowed(logits) if self.constraint else logits)
        self._written += 1
        self.tokens.append(token)
        if token in self.ends:
            return self._finish("stop")
        piece = self._decoder.step(self.vocabulary.tokenizer.backend_tokenizer, token) or ""
        self.write(piece)
        if self.options.get("logprobs"):
            total = np.log(np.exp(logits - logits.max()).sum()) + logits.max()
            self._logprobs.append(TokenLogprob(piece, min(float(logits[token] - total), 0.0)))
        answer = self._answer()
        is_whole = self.constraint and self.constraint.completes(token, answer)
        if is_whole or any(stop in answer for stop in self.options.get("stop", ())):
            self._finish("stop")
        elif self._written >= self.options["max_tokens"]:
            self._finish("length")
        elif self.context and len(self.tokens) >= self.context:
            self._finish("context")

    def _answer(self) -> str:
        """The text so far without its thinking, in which stops and calls do not count."""
        if self._text.lstrip().startswith(THINK):
            return self._text.partition(_THINK_END)[2].lstrip()
        return self._text

    def _finish(self, reason: str) -> None:
        usage = Usage(len(self.tokens) - self._written, self._written, 1)
        reply = Reply(self._text, finish_reason=reason, usage=usage, logprobs=self._logprobs)
        fulfil(self.future, reply)
