"""A loaded language model: from a request's text and options to the work on its tokens."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from onetwo_py.backends.local.completion import THINK, Completion
from onetwo_py.backends.local.generation import Batch
from onetwo_py.backends.local.grammar import constraint_for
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
        ends = (
            advice.eos_token_id if isinstance(advice.eos_token_id, list) else [advice.eos_token_id]
        )
        self._ends = {*ends, vocabulary.tokenizer.eos_token_id, *vocabulary.turn_ends} - {None}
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
        future: Future[Reply],
        on_text: Callable[[str], object] | None,
    ) -> Completion:
        """The completion of `prompt`, ready for the batch."""
        tokens = self._tokens(prompt, room=1)
        constraint = constraint_for(options, lambda: self._token_index)
        completion = Completion(
            tokens,
            options if "temperature" in options else {**self._sampling, **options},
            self._vocabulary,
            self._ends,
            self._network.context,
            constraint,
            future,
            on_text,
            prompt.opens_turn,
        )
        is_free = not constraint or constraint.trigger
        if is_free and prompt.opens_turn and prompt.text.rstrip().endswith(THINK):
            completion.write(THINK)  # The template has begun the model's thinking for it.
        return completion

    def score(self, text: str, targets: Sequence[str]) -> Reply:
        # A word's token holds the space before it, so closing spaces go with the targets.
        head = text.rstrip(" ")
        rests = [
            self._vocabulary.encode_after(head, text[len(head) :] + target) if target else []
            for target in targets
        ]
        prompt = self._tokens(self._vocabulary.plain(head), room=max(map(len, rests)))
        usage = Usage(len(prompt) + sum(map(len, rests)), 0, 1)
        return Reply(value=self._network.score(prompt, rests), usage=usage)

    def _tokens(self, prompt: Prompt, *, room: int) -> list[int]:
        context = self._network.context
        tokens = [*prompt.opening, *self._vocabulary.encode(prompt.marked, enough=context)]
        if context and len(tokens) + room > context:
            raise ContextLengthError(
                f"The prompt and what must follow it take at least {len(tokens) + room:,} tokens, "
                f"but the context of {self._vocabulary.name} holds {context:,}. Shorten the prompt."
            )
        return tokens

    @functools.cached_property
    def _token_index(self) -> Any:
        tokenizer = self._vocabulary.tokenizer
        size = max(self._network.model.config.get_text_config().vocab_size, len(tokenizer))
        return require("llguidance.hf", "local").from_tokenizer(tokenizer, size, sorted(self._ends))
