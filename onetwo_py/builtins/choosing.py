"""Choosing among options: by their scores where a backend has them, else by asking."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Sequence
from typing import Any, Literal

from onetwo_py.builtins import llm
from onetwo_py.builtins.formatting import default_formatter
from onetwo_py.core.content import Message
from onetwo_py.core.errors import UnsupportedError
from onetwo_py.core.messages import MessagesLike, as_messages, as_prompt

_LONGEST_LABEL = 60
_SELECT = "Which of these options best answers or continues the above?"
_RANK = "Order all these options by how well they answer or continue the above, best first."


async def select(prompt: MessagesLike, options: Sequence[str]) -> str:
    """The best option. Of those that score alike, the earliest."""
    distinct = _distinct(options)
    if scores := await _try_scores(prompt, distinct):
        return max(scores, key=scores.__getitem__)
    labels = _labels(distinct)
    return labels[await llm.generate_object(_question(prompt, _SELECT, labels), _one_of(*labels))]


async def rank(prompt: MessagesLike, options: Sequence[str]) -> list[str]:
    """The options, best first. Those that score alike keep their order."""
    distinct = _distinct(options)
    if not (scores := await _try_scores(prompt, distinct)):
        labels = _labels(distinct)
        order = await llm.generate_object(_question(prompt, _RANK, labels), _order_of(*labels))
        scores = {labels[label]: -place for place, label in enumerate(order)}
    return sorted(options, key=scores.__getitem__, reverse=True)


async def probabilities(prompt: MessagesLike, options: Sequence[str]) -> dict[str, float]:
    """Each option's share of the probability that the model gives to them all."""
    scores = await _scores(prompt, _distinct(options))
    best = max(scores.values())
    weights = {option: math.exp(score - best) for option, score in scores.items()}
    total = sum(weights.values())
    return {option: weight / total for option, weight in weights.items()}


def _distinct(options: Sequence[str]) -> list[str]:
    if isinstance(options, str) or not isinstance(options, Sequence):
        raise TypeError(f"The options are a list of strings, not {options!r:.80}.")
    if not options:
        raise ValueError("There are no options to choose from. Pass at least one.")
    for option in options:
        if not isinstance(option, str):
            raise TypeError(
                f"An option is a str, not {option!r:.80}. For other values, use "
                "llm.generate_object with a Literal or an enum."
            )
    return list(dict.fromkeys(options))


async def _scores(prompt: MessagesLike, options: list[str]) -> dict[str, float]:
    if isinstance(prompt := as_prompt(prompt), list):  # `score_text` knows nothing of roles.
        spaced = prompt[-1].role == "assistant" or any(o[:1].isspace() for o in options)
        prompt = default_formatter(prompt).prompt + ("" if spaced else " ")
    scores = await llm.score_text(prompt, options)
    if len(scores) != len(options) or any(map(math.isnan, scores)) or max(scores) == -math.inf:
        raise ValueError(
            f"`score_text` must give a log-probability for each of {len(options)} targets, "
            f"but gave {scores!r:.200}."
        )
    return dict(zip(options, scores, strict=True))


async def _try_scores(prompt: MessagesLike, options: list[str]) -> dict[str, float] | None:
    if len(options) == 1:
        return {options[0]: 0.0}
    if not llm.score_text.is_configured:
        return None
    try:
        return await _scores(prompt, options)
    except UnsupportedError:
        return None


def _labels(options: list[str]) -> dict[Any, str]:
    """What the model says for each option: its words, or a number where those are unwieldy."""
    words = {option.strip(): option for option in options}
    plain = all(0 < len(w) <= _LONGEST_LABEL and w.isprintable() and '"' not in w for w in words)
    return words if plain and len(words) == len(options) else dict(enumerate(options, 1))


def _question(prompt: MessagesLike, task: str, labels: dict[Any, str]) -> list[Message]:
    lines = [
        f'"{label}"' if isinstance(label, str) else f"{label}: {json.dumps(o, ensure_ascii=False)}"
        for label, o in labels.items()
    ]
    text = "\n".join([f"{task} Answer by number." if 1 in labels else task, *lines])
    turns = as_messages(prompt)
    if turns and turns[-1].role == "user":
        last = turns.pop()
        return [*turns, Message("user", [*last.parts, f"\n\n{text}"], last.source)]
    return [*turns, Message("user", text)]


def _one_of(*labels: str | int) -> Any:
    return Literal[labels]


@functools.lru_cache(maxsize=256)
def _order_of(*labels: str | int) -> Any:
    from onetwo_py.builtins import schemas

    def complete(order: list[Any]) -> list[Any]:
        if missing := [label for label in labels if label not in order]:
            raise ValueError(f"Name each option once. Missing: {json.dumps(missing)}")
        return order

    count = len(labels)
    items = list[_one_of(*labels)]  # type: ignore[misc,valid-type]
    return schemas.constrained(items, complete, min_length=count, max_length=count)
