"""A loaded language model: from a request's text and options to the work on its tokens."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from onetwo_py.backends.local.completion import Completion
from onetwo_py.backends.local.generation import Batch
from onetwo_py.backends.local.grammar import Constraint
from onetwo_py.backends.local.network import Network
from onetwo_py.backends.local.vocabulary import Prompt, Vocabulary
from onetwo_py.core.content import Reply, Usage
from onetwo_py.core.errors import ContextLengthError
from onetwo_py.core.extras import require

_SAMPLING = {"temperature": 0.5, "top_p": 0.9}
"""For a model that recommends none: varied, yet tame enough for a small one."""


class LanguageModel:
    """Generates and scores. It belongs to one worker's thread."""

    def __init__(self, model: Any, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._network = Network(model)
        self.batch = Batch(self._network)
        advice = model.generation_config
        ends = advice.eos_token_id
        self._ends = {*(ends if isinstance(ends, list) else [ends])}
        self._ends = {*self._ends, vocabulary.tokenizer.eos_token_id, *vocabulary.turn_ends} - {
            None
        }
        self._sampling: Mapping[str, Any] = _SAMPLING
        if advice.do_sample:
            self._sampling = {
                "temperature": advice.temperature or 1,
                "top_p": advice.top_p,
                "top_k": advice.top_k,
            }

    def begin(
        self,
        prompt: Prompt,
        options: Mapping[str, Any],
        grammar: str | None,
        future: Future[Reply],
        on_text: Callable[[str], object] | None,
    ) -> Completion:
        """The completion of `prompt`, ready for the batch."""
        tokens = self._vocabulary.encode(prompt.marked)
        self._check_fit(len(tokens), room=1)
        return Completion(
            tokens,
            options if "temperature" in options else {**self._sampling, **options},
            self._vocabulary,
            self._ends,
            self._network.context,
            Constraint(self._token_index, grammar) if grammar else None,
            future,
            on_text,
        )

    def score(self, text: str, targets: Sequence[str]) -> Reply:
        # A word's token holds the space before it, so closing spaces go with the targets.
        head = text.rstrip(" ")
        prompt = self._vocabulary.encode(self._vocabulary.plain(head).marked)
        rests = [
            self._vocabulary.encode_after(head, text[len(head) :] + target) if target else []
            for target in targets
        ]
        self._check_fit(len(prompt), room=max(map(len, rests)))
        usage = Usage(len(prompt) + sum(map(len, rests)), 0, 1)
        return Reply(value=self._network.score(prompt, rests), usage=usage)

    def _check_fit(self, length: int, *, room: int) -> None:
        context = self._network.context
        if context and length + room > context:
            raise ContextLengthError(
                f"The prompt has {length:,} tokens and {room:,} more must follow, but the context "
                f"of {self._vocabulary.name} holds {context:,}. Shorten the prompt."
            )

    @functools.cached_property
    def _token_index(self) -> Any:
        tokenizer = self._vocabulary.tokenizer
        size = max(self._network.model.config.get_text_config().vocab_size, len(tokenizer))
        return require("llguidance.hf", "local").from_tokenizer(tokenizer, size, sorted(self._ends))
