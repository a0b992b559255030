"""Generating for many requests at once: each joins the batch when it comes and leaves when done."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from onetwo_py.backends.local.completion import Completion
from onetwo_py.backends.local.network import PASS_TOKENS, Network, State, cut, state_of
from onetwo_py.backends.local.worker import checkpoint, serving

_MAX_ROWS = 32
_MAX_PADDED_TOKENS = 16_384


class Batch:
    """The completions in progress on one model. Their states are padded on the left."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._waiting: deque[Completion] = deque()
        self._rows: list[Completion] = []
        self._cache: Any = None
        self._running = False

    def add(self, completion: Completion, later: Callable[[Callable[[], None]], None]) -> None:
        """Starts on `completion`. Each step is a job given to `later`, so others get a turn."""

        def step() -> None:
            self._step()
            self._running = bool(self._rows or self._waiting)
            if self._running:
                later(step)

        self._waiting.append(completion)
        if not self._running:
            self._running = True
            later(step)

    @torch.inference_mode()
    def _step(self) -> None:
        joining = self._admit()
        states: list[State] = [[] for _ in joining]
        if joining and self.network.shares:
            with serving([row.future for row in joining]):
                states = self.network.read([row.tokens[:-1] for row in joining])
        if joining or any(row.future.done() for row in self._rows):
            everyone = [*self._rows, *joining]
            with serving([row.future for row in everyone]):
                checkpoint()
                self._regroup(everyone, states)
        with serving([row.future for row in self._rows]):
            checkpoint()
            for row, logits in zip(self._rows, self._logits().float().cpu().numpy(), strict=True):
                with serving([row.future]):
                    row.advance(logits)
            self._remember_finished()
        if all(row.future.done() for row in self._rows):
            self._rows, self._cache = [], None

    def _admit(self) -> list[Completion]:
        """Those next in line that fit, and whose prompts do not hold up the others for long."""
        lengths = [len(row.tokens) for row in self._rows if not row.future.done()]
        joining: list[Completion] = []
        while self._waiting and sum(len(row.tokens) for row in joining) < 4 * PASS_TOKENS:
            if self._waiting[0].future.done():
                self._waiting.popleft()
                continue
            lengths.append(len(self._waiting[0].tokens))
            full = len(lengths) > _MAX_ROWS or len(lengths) * max(lengths) > _MAX_PADDED_TOKENS
            if len(lengths) > 1 and (full or not self.network.shares):
                break
            joining.append(self._waiting.popleft())
        return joining

    def _regroup(self, everyone: list[Completion], new: list[State]) -> None:
        """Makes the cache anew for those of `everyone` who go on. The last have `new` states."""
        old, self._cache = self._rows, self._cache if self.network.shares else None
        states = [self._state(n, row) if self._cache else [] for n, row in enumerate(old)] + new
        going = [pair for pair in zip(everyone, states, strict=True) if not pair[0].future.done()]
        self._rows = [row for row, _ in going]
        if self.network.shares:
            self._cache = self.network.cache_of(_stacked([state for _, state in going]))

    def _state(self, index: int, row: Completion) -> State:
        return cut(state_of(self._cache), index, -row.computed, None)

    def _logits(self) -> torch.Tensor:
        """Computes each row's newest token."""
        network, rows = self.network, self._rows
        if not network.shares:
            (row,) = rows
            tokens = row.tokens if self._cache is None else row.tokens[-1:]
            logits, self._cache = network.forward(self._tensor([tokens]), self._cache)
        else:
            positions = self._tensor([[len(row.tokens) - 1] for row in rows])
            width = self._cache.get_seq_length()
            logits, _ = network.forward(
                self._tensor([row.tokens[-1:] for row in rows]),
                self._cache,
                position_ids=positions,
                attention_mask=(torch.arange(width, -1, -1).to(positions) <= positions).long(),
            )
        for row in rows:
            row.computed = len(row.tokens)
        last: torch.Tensor = logits[:, -1]
        return last

    def _remember_finished(self) -> None:
        """Keeps the state of a finished reply, since a conversation's next turn starts with it."""
        for index, row in enumerate(self._rows):
            if row.future.done() and self.network.shares:
                self.network.remember(row.tokens[: row.computed], self._state(index, row))

    def _tensor(self, rows: list[list[int]]) -> torch.Tensor:
        return torch.tensor(rows, device=self.network.device)


def _stacked(states: list[State]) -> State:
    """States of any lengths as one, with their ends in line."""
    longest = max(states, key=lambda state: state[0].shape[2] if state else 0, default=[])
    stack = [tensor.new_zeros(len(states), *tensor.shape[1:]) for tensor in longest]
    for row, state in enumerate(states):
        for whole, tensor in zip(stack, state, strict=False):
            whole[row, :, -tensor.shape[2] :] = tensor[0]
    return stack
