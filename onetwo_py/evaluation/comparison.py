"""Two reports side by side, paired by example."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onetwo_py.core import files
from onetwo_py.core.views.text import brief
from onetwo_py.evaluation import intervals, views
from onetwo_py.evaluation.plain import identity
from onetwo_py.evaluation.plot import Plot, plot_comparison
from onetwo_py.evaluation.report import Report, Row, is_page


@dataclass(frozen=True, slots=True)
class Flip:
    """An example whose score changed, with its samples in each report."""

    before: float
    after: float
    a: Sequence[Row]
    b: Sequence[Row]


@dataclass(frozen=True, slots=True)
class Difference:
    """One metric's mean in `b` less its mean in `a`, with the 95% interval of that."""

    mean: float
    interval: intervals.Interval
    gained: Sequence[Flip] = field(repr=False)
    lost: Sequence[Flip] = field(repr=False)

    @property
    def is_clear(self) -> bool:
        """Whether the interval leaves out zero."""
        return not self.interval[0] <= 0 <= self.interval[1]


@dataclass(frozen=True, slots=True, repr=False)
class Comparison:
    """The result of `ot.compare`. It prints as a table, and shows its flips in a notebook."""

    a: Report
    b: Report
    metrics: Mapping[str, Difference]

    def plot(self) -> Plot:
        """Each metric's two means and their difference, with intervals, as SVG."""
        return plot_comparison(self)

    def save(self, path: files.StrPath) -> None:
        """Writes a page (`.html`) or the plot (`.svg`)."""
        if not is_page(path) and not str(path).lower().endswith(".svg"):
            raise ValueError(f"Name an .html or .svg file, not {path}. For data, save the reports.")
        files.write_atomically(path, views.comparison_page(self) if is_page(path) else self.plot())

    def __repr__(self) -> str:
        return views.write_comparison(self)

    def _repr_html_(self) -> str:
        return views.show_comparison(self)


def compare(a: Report, b: Report) -> Comparison:
    """How `b` differs from `a` on each metric that both have.

    Examples are paired by input and target, in any order. Reports of different ones are refused.

    >>> ot.compare(direct, reasoned).metrics["exact"].interval
    """
    for report in (a, b):
        if not isinstance(report, Report):
            raise TypeError(f"compare takes two Reports, not {report!r:.80}. Run or load it first.")
    partners = _pair(a, b)
    shared = [name for name in a.metrics if name in b.metrics]
    if not shared:
        raise ValueError(
            f"These reports share no metric: one has {list(a.metrics)}, the other "
            f"{list(b.metrics)}. Add one with `rescore`."
        )
    return Comparison(a, b, {name: _difference(a, b, name, partners) for name in shared})


def _pair(a: Report, b: Report) -> list[int]:
    """For each example of `a`, its number in `b`. Equal examples are paired in order."""
    unpaired: dict[object, deque[int]] = defaultdict(deque)
    for row in b.rows[:: b.samples]:
        unpaired[identity(row.input), identity(row.target)].append(row.example)
    partners, only_a = [], []
    for row in a.rows[:: a.samples]:
        if found := unpaired.get((identity(row.input), identity(row.target))):
            partners.append(found.popleft())
        else:
            only_a.append(row)
    only_b = [b.rows_of(example)[0] for left in unpaired.values() for example in left]
    if only_a or only_b:
        strays = [
            f"{len(rows):,} only in the {which}, such as {brief(rows[0].input)} with the target "
            + brief(rows[0].target)
            for which, rows in (("first", only_a), ("second", only_b))
            if rows
        ]
        raise ValueError(
            f"These reports are of different examples: {'; '.join(strays)}. "
            "Evaluate both strategies on the same inputs and targets."
        )
    return partners


def _difference(a: Report, b: Report, name: str, partners: list[int]) -> Difference:
    before = a.metrics[name].scores
    after = [b.metrics[name].scores[partner] for partner in partners]
    flips = [
        Flip(old, new, a.rows_of(example), b.rows_of(partners[example]))
        for example, (old, new) in enumerate(zip(before, after, strict=True))
        if not math.isclose(old, new, abs_tol=1e-12)
    ]
    flips.sort(key=lambda flip: -abs(flip.after - flip.before))
    return Difference(
        b.metrics[name].mean - a.metrics[name].mean,
        intervals.of_difference(before, after),
        [flip for flip in flips if flip.after > flip.before],
        [flip for flip in flips if flip.after < flip.before],
    )
