"""Running a causal model so that tokens which prompts share are computed once.

Like every module here that imports torch, it is imported only when weights are needed.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from onetwo_py.backends.local.loading import context_length

Tokens = list[int]
State = list[torch.Tensor]
"""Each layer's keys, then its values, for one text or a batch: [row, head, token, feature]."""

PASS_TOKENS = 512
_SPARE_TOKENS = 64
_REMEMBERED, _REMEMBERED_BYTES = 16, 512 * 2**20


class _Layer(DynamicLayer):  # type: ignore[no-untyped-call]
    """A cache layer with room to grow, where the stock one copies itself for every token."""

    def __init__(self, state: State) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._room = state
        if state:
            self.lazy_initialization(*state)
            self.keys, self.values = state

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        added = key_states, value_states
        start = self.get_seq_length()
        end = start + key_states.shape[2]
        if not start or end > self._room[0].shape[2]:
            held = self._room
            self._room = [x.new_empty(*x.shape[:2], end + _SPARE_TOKENS, x.shape[3]) for x in added]
            for room, old in zip(self._room, held, strict=False):
                room[:, :, :start] = old[:, :, :start]
            self.lazy_initialization(*added)
        for room, new in zip(self._room, added, strict=True):
            room[:, :, start:end] = new
        self.keys, self.values = keys, values = [room[:, :, :end] for room in self._room]
        return keys, values


def state_of(cache: Any) -> State:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def cut(state: State, row: int, start: int | None, end: int | None) -> State:
    """A view of some tokens of one row."""
    return [tensor[row : row + 1, :, start:end] for tensor in state]


def groups(lengths: Sequence[int], tokens: int) -> Iterator[list[int]]:
    """Indices in groups of like length, of at most `tokens` when padded unless they stand alone."""
    group: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        length = lengths[index]
        if group and ((len(group) + 1) * length > tokens or length > 1.25 * lengths[group[0]] + 8):
            yield group
            group = []
        group.append(index)
    if group:
        yield group


def padded(rows: Sequence[Tokens], device: torch.device) -> torch.Tensor:
    width = max(map(len, rows))
    return torch.tensor([row + [0] * (width - len(row)) for row in rows], device=device)


class Network:
    """A causal model, and the states of the last few texts that it has read."""

    def __init__(self, model: Any) -> None:
        self.model, self.device = model, model.device
        self.context = context_length(model)
        self._inputs = inspect.signature(model.forward).parameters
        self._recent: list[tuple[Tokens, State]] = []
        layers = DynamicCache(config=model.config).layers
        self._depth = len(layers)
        rope = str(getattr(model.config.get_text_config(), "rope_parameters", ""))
        self.shares = (
            "cache" in self._inputs
            and {type(layer) for layer in layers} <= {DynamicLayer, DynamicSlidingWindowLayer}
            and not ("longrope" in rope or "dynamic" in rope)
        )
        """Whether a state can be cut and joined. A recurrent one cannot, nor one whose encoding
        of positions changes with the length of the text."""

    def forward(self, tokens: torch.Tensor, cache: Any, *, keep: int = 1, **inputs: Any) -> Any:
        """The logits of the last `keep` tokens, and the cache with those tokens in it."""
        if self.shares and "attention_mask" not in inputs:  # Some models warn when there is none.
            width = cache.get_seq_length() + tokens.shape[1]
            inputs["attention_mask"] = tokens.new_ones(len(tokens), width)
        inputs |= {"cache": cache, "use_cache": True, "logits_to_keep": keep}
        output = self.model(tokens, **{k: v for k, v in inputs.items() if k in self._inputs})
        return output.logits[:, -keep:], getattr(output, "cache", None)

    def cache_of(self, state: State) -> Any:
        """A cache that goes on from `state` without changing it. One row serves any number."""
        return Cache(layers=[_Layer(state[2 * n : 2 * n + 2]) for n in range(self._depth)])

    def read(self, texts: Sequence[Tokens]) -> list[State]:
        """The state after each text. Those that go on from the same known tokens share a pass."""
        if len(texts) > 1:
            self.read([texts[0][: _shared(texts)]])
        states: list[State] = []
        alike: dict[tuple[int, ...], list[int]] = {}
        for index, text in enumerate(texts):
            known, state = self._recall(text)
            states.append(state)
            if known < len(text):
                alike.setdefault(tuple(text[:known]), []).append(index)
        for start, indices in alike.items():
            for group in groups([len(texts[i]) - len(start) for i in indices], PASS_TOKENS):
                members = [indices[n] for n in group]
                cache = self.cache_of(states[members[0]])
                # Padding comes after a text, where no token of it looks.
                rests = padded([texts[i][len(start) :] for i in members], self.device)
                for part in torch.split(rests, PASS_TOKENS, dim=1):
                    self.forward(part, cache)
                for row, index in enumerate(members):
                    states[index] = cut(state_of(cache), row, 0, len(texts[index]))
                    self.remember(texts[index], states[index])
        return states

    def _recall(self, text: Tokens) -> tuple[int, State]:
        matches = [_shared([text, known]) for known, _ in self._recent]
        if not (longest := max(matches, default=0)):
            return 0, []
        self._recent.insert(0, self._recent.pop(matches.index(longest)))
        return longest, cut(self._recent[0][1], 0, 0, longest)

    def remember(self, text: Tokens, state: State) -> None:
        """Keeps `state`, in place of any that it goes on from and of those least lately used."""
        others = [entry for entry in self._recent if entry[0] != text[: len(entry[0])]]
        self._recent = [(text, [tensor.clone() for tensor in state]), *others][:_REMEMBERED]
        per_token = sum(tensor.nbytes for tensor in state) // len(text)
        while len(self._recent) > 1 and (
            per_token * sum(len(known) for known, _ in self._recent) > _REMEMBERED_BYTES
        ):
            self._recent.pop()

    @torch.inference_mode()
    def score(self, prompt: Tokens, targets: Sequence[Tokens]) -> list[float]:
        """The log-probability of each target after `prompt`."""
        known = len(prompt) - 1 if self.shares else 0
        (state,) = self.read([prompt[:known]])
        scores = [0.0] * len(targets)
        # Each row holds a copy of the prompt's state, so a long prompt allows fewer rows.
        sizes = [len(target) + len(prompt) // 16 for target in targets]
        for group in groups(sizes, PASS_TOKENS):
            if not (width := max(len(targets[index]) for index in group)):
                continue
            tokens = padded([prompt[known:] + targets[index] for index in group], self.device)
            cache = self.cache_of(state) if self.shares else None
            logits, _ = self.forward(tokens[:, :-1], cache, keep=width)
            chosen = logits.float().log_softmax(-1).gather(2, tokens[:, -width:, None])
            for row, index in zip(chosen[:, :, 0].tolist(), group, strict=True):
                scores[index] = sum(row[: len(targets[index])], 0.0)
        return scores


def _shared(texts: Sequence[Tokens]) -> int:
    """How many tokens all of `texts` start with."""
    columns = enumerate(zip(min(texts), max(texts), strict=False))
    return next((n for n, (low, high) in columns if low != high), len(min(texts)))
