"""Vectors from an embedding model, pooled as its own sentence-transformers files say."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from safetensors.torch import load_file

from onetwo_py.backends.local.loading import Source, context_length
from onetwo_py.backends.local.network import groups, padded
from onetwo_py.backends.local.vocabulary import Vocabulary
from onetwo_py.core.content import Reply, Usage
from onetwo_py.core.errors import ContextLengthError, UnsupportedError

Stage = Callable[[torch.Tensor], torch.Tensor]

_PASS_TOKENS = 1024
_POOLINGS: dict[str, Stage] = {
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.amax(0),
    "mean": lambda tokens: tokens.mean(0),
    "mean_sqrt_len": lambda tokens: tokens.sum(0) / len(tokens) ** 0.5,
    "lasttoken": lambda tokens: tokens[-1],
}


class Embedder:
    """Embeds texts of like length together. It belongs to one worker's thread."""

    def __init__(self, source: Source, device: str | None, dtype: str | None) -> None:
        self._vocabulary = Vocabulary(source)
        self._model = source.weights(causal=False, device=device, dtype=dtype)
        with source.loading():
            modules = source.json("modules.json") or [{}]
            self._stages = [_stage(source, m) for m in modules[1:]] or [_POOLINGS["mean"]]
            self._lower = (source.json("sentence_bert_config.json") or {}).get("do_lower_case")
        stated = self._vocabulary.tokenizer.model_max_length
        self._limit = min(stated, context_length(self._model) or stated)

    @torch.inference_mode()
    def embed(self, texts: Sequence[str]) -> Reply:
        rows = [self._tokens(text) for text in texts]
        vectors: list[Any] = [None] * len(rows)
        for group in groups([len(row) for row in rows], _PASS_TOKENS):
            tokens = padded([rows[index] for index in group], self._model.device)
            mask = padded([[1] * len(rows[index]) for index in group], self._model.device)
            states = self._model(tokens, attention_mask=mask).last_hidden_state.float().cpu()
            for index, state in zip(group, states, strict=True):
                vector = state[: len(rows[index])]
                for stage in self._stages:
                    vector = stage(vector)
                vectors[index] = vector.tolist()
        return Reply(value=vectors, usage=Usage(sum(map(len, rows)), 0, 1))

    def _tokens(self, text: str) -> list[int]:
        vocabulary = self._vocabulary
        words = vocabulary.encode(text.lower() if self._lower else text, enough=self._limit)
        tokens = [*vocabulary.opening, *words, *vocabulary.closing]
        if len(tokens) > self._limit:
            raise ContextLengthError(
                f"This text has at least {len(tokens):,} tokens, but {vocabulary.name} embeds "
                f"at most {self._limit:,}. Split it into shorter ones: {text[:40]!r}..."
            )
        return tokens or list(vocabulary.plain("").opening)


def _stage(source: Source, module: dict[str, str]) -> Stage:
    """What one entry of modules.json does to a text's token vectors, or to its pooled one."""
    kind = module["type"].rpartition(".")[2]
    if kind == "Normalize":
        return lambda vector: torch.nn.functional.normalize(vector, dim=0)
    config = source.json(f"{module['path']}/config.json")
    if kind == "Pooling":
        named = config.get("pooling_mode") or [
            key.removeprefix("pooling_mode_") for key, on in config.items() if "mode_" in key and on
        ]
        names = [named] if isinstance(named, str) else named
        modes = [name.removesuffix("_tokens").removesuffix("_token") for name in names]
        if modes and _POOLINGS.keys() >= set(modes):
            pools = [pool for mode, pool in _POOLINGS.items() if mode in modes]
            return lambda tokens: torch.cat([pool(tokens) for pool in pools])
        kind = f"{' and '.join(modes)} pooling"
    elif kind == "Dense" and (file := source.file(f"{module['path']}/model.safetensors")):
        weights = {name: tensor.float() for name, tensor in load_file(file).items()}
        weight, bias = weights["linear.weight"], weights.get("linear.bias")
        activation = getattr(torch.nn, config["activation_function"].rpartition(".")[2])()
        return lambda vector: activation(torch.nn.functional.linear(vector, weight, bias))
    raise UnsupportedError(
        f"{source.name} needs a step that LocalBackend lacks: {kind}. Choose another embed_model."
    )
