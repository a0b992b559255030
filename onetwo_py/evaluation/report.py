"""What an evaluation found: its rows, its summaries, and their stored form."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from onetwo_py.core import files, trace_store
from onetwo_py.core.content import Usage
from onetwo_py.core.errors import FormatError
from onetwo_py.core.tracing import Trace, describe
from onetwo_py.evaluation import intervals, views
from onetwo_py.evaluation.plain import plain
from onetwo_py.evaluation.strategies import Distribution

_VERSION = 1
_DATA = "input", "target", "prediction"
_COPIED = "example", "sample", *_DATA, "error", "truncated", "seconds"
COLUMNS = (*_COPIED, "input_tokens", "output_tokens")
"""The columns of a record, besides the metrics'."""


@dataclass(frozen=True, slots=True)
class Row:
    """One sample of one example. `usage`, `truncated` and `seconds` are the strategy's alone.

    A score is zero if the strategy failed (`error`) or the metric did (`metric_errors`).
    """

    example: int
    sample: int
    input: Any
    target: Any
    prediction: Any
    scores: Mapping[str, float]
    reasons: Mapping[str, str]
    metric_errors: Mapping[str, str]
    usage: Usage
    truncated: int = 0
    seconds: float = field(default=0.0, compare=False)
    trace: Trace | None = field(default=None, compare=False, repr=False)
    error: str | None = None
    traceback: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Summary:
    """One metric over all examples, with its 95% interval and the number of times that it raised.

    `scores` has one number for each example, over all its samples.
    """

    mean: float
    interval: intervals.Interval
    errors: int
    scores: Sequence[float] = field(repr=False)


class Report:
    """The result of `ot.evaluate`. It prints as a table, and shows its rows in a notebook.

    `usage` is all that the run used, its judges included.
    """

    def __init__(
        self, name: str, rows: list[Row], scores: Mapping[str, Sequence[float]], usage: Usage
    ) -> None:
        self.name, self.rows, self.usage = name, rows, usage
        self.examples, self.samples = rows[-1].example + 1, rows[-1].sample + 1
        self.failures = [row for row in rows if row.error]
        self.truncated = sum(row.truncated for row in rows)
        """How many of the strategy's replies a token limit cut short."""
        self.metrics = {
            metric: Summary(
                intervals.mean(by_example),
                intervals.of_mean(by_example),
                sum(metric in row.metric_errors for row in rows),
                by_example,
            )
            for metric, by_example in scores.items()
        }

    def rows_of(self, example: int) -> list[Row]:
        """The samples of one example."""
        return self.rows[example * self.samples : (example + 1) * self.samples]

    def records(self) -> list[dict[str, Any]]:
        """A flat dict for each row, as `pandas.DataFrame` takes them."""
        return [
            {
                **{column: getattr(row, column) for column in _COPIED},
                "input_tokens": row.usage.input_tokens,
                "output_tokens": row.usage.output_tokens,
                **row.scores,
                **{f"{metric}.reason": reason for metric, reason in row.reasons.items()},
                **{f"{metric}.error": error for metric, error in row.metric_errors.items()},
            }
            for row in self.rows
        ]

    @files.in_bulk()
    def save(self, path: files.StrPath) -> None:
        """Writes JSON that `load` reads, or for a name ending in `.html`, a page."""
        if is_page(path):
            files.write_atomically(path, views.report_page(self))
            return
        table = trace_store.Table()
        rows = [_store(row, table) for row in self.rows]
        scores = {metric: summary.scores for metric, summary in self.metrics.items()}
        stored = {"name": self.name, "usage": self.usage, "scores": scores, "rows": rows}
        files.save_json(path, "report", _VERSION, stored | {"traces": table.rows})

    @classmethod
    @files.in_bulk()
    def load(cls, path: files.StrPath) -> Report:
        """Reads a saved report, and runs no code: objects come back as dicts, or as text."""
        if is_page(path):
            raise FormatError(
                f"{path} is a page, for a browser. Save a report as .json to load it."
            )
        stored = files.load_json(path, "report", _VERSION)
        try:
            traces = trace_store.read_rows(stored["traces"])
            rows = [_restore(row, traces) for row in stored["rows"]]
            report = cls(stored["name"], rows, stored["scores"], stored["usage"])
            lengths = {len(summary.scores) for summary in report.metrics.values()}
            if len(rows) != report.examples * report.samples or lengths - {report.examples}:
                raise ValueError("rows are missing")
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise FormatError(f"{path} is a damaged report ({describe(error)}).") from error
        return report

    def __repr__(self) -> str:
        return views.write_report(self)

    def _repr_html_(self) -> str:
        return views.show_report(self)


def is_page(path: files.StrPath) -> bool:
    return os.fspath(path).lower().endswith((".html", ".htm"))


def _store(row: Row, table: trace_store.Table) -> dict[str, Any]:
    stored = {part.name: getattr(row, part.name) for part in fields(row)}
    stored |= {name: plain(stored[name]) for name in _DATA}
    if isinstance(row.prediction, Distribution):  # Metrics know this class, so it must come back.
        stored["shares"] = stored.pop("prediction")["shares"]
    return stored | {"trace": row.trace and table.add(row.trace)}


def _restore(stored: dict[str, Any], traces: list[Any]) -> Row:
    if "shares" in stored:
        stored["prediction"] = Distribution(tuple(map(tuple, stored.pop("shares"))))
    if stored["trace"] is not None:
        stored["trace"] = traces[stored["trace"]]
    return Row(**stored)
