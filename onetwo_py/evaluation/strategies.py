"""Three ways to spend more on an answer: reason first, vote, or pick the best."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, Unpack

from onetwo_py.builtins import llm
from onetwo_py.builtins.options import Options
from onetwo_py.core.content import Content, Message
from onetwo_py.core.executing import Executable, make_executable, parallel, repeat
from onetwo_py.core.tracing import trace
from onetwo_py.evaluation.reading import normalise

T = TypeVar("T")

_THINK = '\n\nThink step by step, then end with a line "Answer: ..." that has the answer alone.'
_CONCLUDE = "So what is the final answer? Give the answer alone."
_ANSWER = re.compile(r"(?:final )?\banswer[ *]{0,3}:(?:\*\*)?", re.IGNORECASE)


class Answer(str):
    """An answer's text, with the `reasoning` that led to it."""

    reasoning = ""


@make_executable
@trace
async def chain_of_thought(
    question: Content, examples: Sequence[tuple[str, str, str]] = (), **options: Unpack[Options]
) -> Answer:
    """Has the model reason, then answer. `examples` are worked `(question, reasoning, answer)`.

    If the reply has no "Answer:", a second turn asks for it.

    >>> ot.run(chain_of_thought("What is 17 times 3?")).reasoning
    """
    turns = []
    for asked, worked, given in examples:
        turns += [
            Message("user", asked + _THINK),
            Message("assistant", f"{worked}\nAnswer: {given}"),
        ]
    turns.append(Message("user", [question, _THINK]))
    reply = await llm.chat.reply(turns, **options)
    marks = list(_ANSWER.finditer(reply.text))
    reasoning, text = reply.text, reply.text[marks[-1].end() :] if marks else ""
    if text.strip():
        reasoning = reasoning[: marks[-1].start()].rstrip("*# \n")
    else:
        closing = await llm.chat([*turns, reply.message, Message("user", _CONCLUDE)], **options)
        text = _ANSWER.split(closing)[-1]
    answer = Answer(text.strip().partition("\n\n")[0].removesuffix("**").removeprefix("**").strip())
    answer.reasoning = reasoning
    return answer


@dataclass(frozen=True, slots=True)
class Distribution(Generic[T]):
    """Each answer with its share of the votes, the commonest first. Ties go to the earliest."""

    shares: tuple[tuple[T, float], ...]

    @property
    def best(self) -> T:
        return self.shares[0][0]

    def __str__(self) -> str:
        return ", ".join(f"{answer} ({share:.0%})" for answer, share in self.shares)


def _vote(answer: object) -> Hashable:
    if isinstance(answer, str):
        return normalise(answer)
    return answer if isinstance(answer, int | float) else repr(answer)


def _samples(e: Executable[T], n: int) -> Executable[list[T]]:
    if n < 1:
        raise ValueError(f"n is how many samples to draw, from 1 up, not {n}.")
    return parallel(*repeat(e, n))


@make_executable
@trace
async def self_consistency(
    e: Executable[T], n: int = 5, *, key: Callable[[T], Hashable] = _vote
) -> Distribution[T]:
    """Samples `e` `n` times, and counts the answers. Those with an equal `key` are one answer.

    By default texts are compared once normalised. A key of `None` casts no vote, unless all do.

    >>> ot.run(self_consistency(chain_of_thought(question), 9, key=number_in)).best
    """
    first: dict[Hashable, T] = {}
    votes: Counter[Hashable] = Counter()
    for answer in await _samples(e, n):
        first.setdefault(vote := key(answer), answer)
        votes[vote] += 1
    if len(votes) > 1:
        del votes[None]
    return Distribution(tuple((first[vote], count / n) for vote, count in votes.most_common()))


@make_executable
@trace
async def best_of_n(e: Executable[T], n: int, score: Callable[[T], Any]) -> T:
    """The first of `n` samples of `e` with the highest `score`, which is sync or async.

    >>> ot.run(best_of_n(llm.instruct("Write a slogan."), 4, lambda text: -len(text)))
    """
    candidates = await _samples(e, n)
    scores = await parallel(*map(make_executable(score), candidates))
    return candidates[scores.index(max(scores))]
