"""Scoring strategies on examples, comparing the results, and strategies worth comparing."""

from onetwo_py.evaluation.comparison import Comparison, Difference, Flip, compare
from onetwo_py.evaluation.metrics import (
    Score,
    exact_match,
    judge,
    normalised_match,
    numeric_match,
    pass_at_k,
    token_f1,
)
from onetwo_py.evaluation.reading import normalise, number_in
from onetwo_py.evaluation.report import Report, Row, Summary
from onetwo_py.evaluation.running import evaluate, rescore
from onetwo_py.evaluation.strategies import (
    Answer,
    Distribution,
    best_of_n,
    chain_of_thought,
    self_consistency,
)

__all__ = [
    "Answer", "Comparison", "Difference", "Distribution", "Flip", "Report", "Row", "Score",
    "Summary", "best_of_n", "chain_of_thought", "compare", "evaluate", "exact_match", "judge",
    "normalise", "normalised_match", "number_in", "numeric_match", "pass_at_k", "rescore",
    "self_consistency", "token_f1",
]  # fmt: skip
