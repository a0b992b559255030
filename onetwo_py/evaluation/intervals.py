"""95% confidence intervals, from one score for each example.

Averaging an example's samples first is what makes them one cluster.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

Interval = tuple[float, float]

_Z = 1.959963984540054
_T = (12.706205, 4.302653, 3.182446, 2.776445, 2.570582, 2.446912, 2.364624, 2.306004, 2.262157)


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def of_mean(scores: Sequence[float]) -> Interval:
    """Wilson's interval for scores from 0 to 1, and Student's for any others."""
    if not _are_shares(scores):
        return _student(scores)
    share, size = mean(scores), float(len(scores))
    if len(set(scores)) > 1 and not set(scores) <= {0, 1}:
        # As many coin flips as would leave the same doubt (Korn and Graubard's effective size).
        margin = _margin(scores) or math.inf
        size = max(size, share * (1 - share) * (_Z / margin) * (_Z / margin))
    pull = _Z**2 / size
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return min(max(centre - half, 0.0), share), max(min(centre + half, 1.0), share)


def of_difference(before: Sequence[float], after: Sequence[float]) -> Interval:
    """For paired scores: Bonett and Price's interval if they run from 0 to 1, else Student's."""
    changes = [new - old for old, new in zip(before, after, strict=True)]
    if not (_are_shares(before) and _are_shares(after)):
        return _student(changes)
    # One imagined flip each way keeps a few examples, or no flips, from looking like certainty.
    padded = [*changes, -1.0, 1.0]
    centre, half = mean(padded), _Z * math.sqrt(_squares(padded)) / len(padded)
    return max(centre - half, -1.0), min(centre + half, 1.0)


def _are_shares(scores: Sequence[float]) -> bool:
    return min(scores) >= 0 and max(scores) <= 1


def _student(values: Sequence[float]) -> Interval:
    centre, half = mean(values), _margin(values) if len(values) > 1 else math.inf
    return centre - half, centre + half


def _margin(values: Sequence[float]) -> float:
    count = len(values)
    return _t(count - 1) * math.sqrt(_squares(values) / (count - 1) / count)


def _squares(values: Sequence[float]) -> float:
    centre = mean(values)
    return math.fsum([(value - centre) * (value - centre) for value in values])


def _t(freedom: int) -> float:
    """The 97.5th percentile of Student's t: from a table, then by Cornish and Fisher's series."""
    if freedom <= len(_T):
        return _T[freedom - 1]
    z = _Z
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return math.fsum(term / freedom**power for power, term in enumerate(terms))
