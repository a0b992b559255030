"""Running a strategy over examples, and scoring what it gives."""

from __future__ import annotations

import functools
import inspect
import math
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from onetwo_py.core import mapping, sampling
from onetwo_py.core.content import Usage
from onetwo_py.core.errors import OneTwoError
from onetwo_py.core.executing import Executable, name_of, resolve, sample
from onetwo_py.core.metering import Meter
from onetwo_py.core.tracing import Span, describe
from onetwo_py.evaluation import intervals
from onetwo_py.evaluation.examples import Field, read_examples
from onetwo_py.evaluation.metrics import Metric, PassAtK, Score
from onetwo_py.evaluation.report import COLUMNS, Report, Row

Metrics = Mapping[str, Metric] | Iterable[Metric] | Metric


@dataclass(frozen=True, slots=True)
class _Case(sampling.Arguments):
    """One sample of one example. To the cache it is its input, wherever it stands in the data."""

    example: int
    sample: int
    input: Any
    target: Any

    @property
    def arguments(self) -> object:
        return self.input, self.sample


class _Failed(Exception):
    """Carries the row of a strategy that raised, so that `map` counts it as a failure."""


def _is_fatal(error: Exception) -> bool:
    return isinstance(error, OneTwoError) and error.fatal


class _Scorer:
    """The metrics of one run, checked before anything is paid for."""

    def __init__(self, metrics: Metrics, samples: int) -> None:
        if not isinstance(metrics, Mapping):
            given = [metrics] if callable(metrics) or isinstance(metrics, str) else list(metrics)
            metrics = {f"pass@{m.k}" if isinstance(m, PassAtK) else name_of(m): m for m in given}
            if len(metrics) < len(given):
                raise ValueError("Two metrics have the same name. Pass a dict to name them.")
        self.metrics = dict(metrics)
        self._calls = [(name, *_check(name, m, samples)) for name, m in self.metrics.items()]

    async def score(
        self, given: Any, target: Any, prediction: Any
    ) -> tuple[dict[str, float], dict[str, str], dict[str, str]]:
        """The scores, the reasons given for them, and the errors of the metrics that raised."""
        scores, reasons, errors = self.zeros(), {}, {}
        for name, metric, takes_input in self._calls:
            try:
                extra = {"input": given} if takes_input else {}
                score = metric(target, prediction, **extra)
                if type(score) is not float:
                    score = await resolve(score)
                if isinstance(score, Score):
                    reasons[name], score = score.reason, score.value
                if not (hasattr(score, "__float__") and math.isfinite(score)):
                    raise TypeError(f"A metric gives a number or a bool, not {score!r:.80}.")
                scores[name] = float(score)
            except Exception as error:
                if _is_fatal(error):
                    raise
                errors[name] = describe(error)
        return scores, reasons, errors

    def zeros(self) -> dict[str, float]:
        return dict.fromkeys(self.metrics, 0.0)

    def by_example(self, rows: Sequence[Row], samples: int) -> dict[str, list[float]]:
        scores = {}
        for name, metric in self.metrics.items():
            combine = metric.over_samples if isinstance(metric, PassAtK) else intervals.mean
            column = [row.scores[name] for row in rows]
            scores[name] = [combine(column[i : i + samples]) for i in range(0, len(rows), samples)]
        return scores


def _check(name: str, metric: Metric, samples: int) -> tuple[Metric, bool]:
    """The function that scores a sample, and whether it takes the example's `input`."""
    if not isinstance(name, str) or name in COLUMNS:
        raise ValueError(f"A metric cannot be named {name!r}. Choose a str that no column has.")
    if isinstance(metric, PassAtK):
        if metric.k > samples:
            raise ValueError(f"{name!r} needs samples={metric.k} or more, not {samples}.")
        metric = metric.metric
    try:
        signature = inspect.signature(metric)
        takes_input = "input" in list(signature.parameters)[2:]
        signature.bind(None, None, **({"input": None} if takes_input else {}))
    except ValueError:  # A C function, whose signature is unknown.
        return metric, False
    except TypeError as error:
        raise TypeError(
            f"The metric {name!r} must be a function of (target, prediction): {error}."
        ) from None
    return metric, takes_input


async def _predict(strategy: Callable[[Any], Any], given: Any) -> Any:
    return await resolve(strategy(given))


async def _run_case(
    strategy: Callable[[Any], Any], scorer: _Scorer, traces: bool, case: _Case
) -> Row:
    where = case.example, case.sample, case.input, case.target
    span = Span(f"example {case.example}", {"input": case.input}, keep=True) if traces else None
    prediction, failure, stack = None, None, ""
    began = time.perf_counter()
    with span or nullcontext():
        try:
            with Meter() as meter:
                prediction = await sample(_predict(strategy, case.input), case.sample)
        except Exception as error:
            if _is_fatal(error):
                raise
            failure, stack = describe(error), "".join(traceback.format_exception(error))
        spent = meter.usage, meter.truncated, time.perf_counter() - began
        if span:
            span.gives(prediction)
            span.trace.error = failure
        trace = span.trace if span else None
        if failure:
            row = Row(*where, None, scorer.zeros(), {}, {}, *spent, trace, failure, stack)
        else:
            scored = await scorer.score(case.input, case.target, prediction)
            return Row(*where, prediction, *scored, *spent, trace)
    raise _Failed(row)


def evaluate(
    strategy: Callable[[Any], Any],
    examples: Iterable[Any],
    *,
    metrics: Metrics,
    inputs: Field = "question",
    target: Field | None = "answer",
    samples: int = 1,
    engine: mapping.Engine | None = None,
    name: str | None = None,
    traces: bool = True,
    concurrency: int | None = None,
    progress: bool | None = None,
) -> Executable[Report]:
    """Runs `strategy` `samples` times on each example's input, and scores it against the target.

    `inputs` and `target` are a key, or a function of the example. A metric is a sync or async
    function of `(target, prediction)`, and gets the input too if it has a parameter `input`.
    What fails scores zero and is counted. A bad key, a spent quota or a spent budget stops the run.

    >>> report = ot.run(ot.evaluate(llm.instruct, examples, metrics={"exact": exact_match}))
    >>> report.metrics["exact"].interval
    """
    if not callable(strategy):
        raise TypeError(f"The strategy is a function of one input, not {strategy!r:.80}.")
    if not hasattr(samples, "__index__") or samples < 1:
        raise ValueError(f"samples is a whole number from 1 up, not {samples!r}.")
    scorer, pairs = _Scorer(metrics, samples), read_examples(examples, inputs, target)
    # Round by round, so that asking for more samples leaves the earlier ones where they were.
    cases = [_Case(i, turn, *pair) for turn in range(samples) for i, pair in enumerate(pairs)]
    job = mapping.map(
        functools.partial(_run_case, strategy, scorer, traces),
        cases,
        concurrency=concurrency,
        on_error="keep",
        progress=progress,
        engine=engine,
    )

    async def evaluate() -> Report:
        with Meter() as meter:
            try:
                results = await job
            except OneTwoError as error:
                error.results = [_as_row(r, scorer) for r in getattr(error, "results", ())]
                raise
        rows = [_as_row(r, scorer) for i in range(len(pairs)) for r in results[i :: len(pairs)]]
        return Report(
            name or name_of(strategy), rows, scorer.by_example(rows, samples), meter.usage
        )

    return Executable(evaluate)


def _as_row(result: Row | mapping.Failure, scorer: _Scorer) -> Row:
    if isinstance(result, Row):
        return result
    if isinstance(result.error, _Failed):
        row: Row = result.error.args[0]
        return row
    case, error = result.item, describe(result.error)  # The engine could not run it.
    where = case.example, case.sample, case.input, case.target
    return Row(*where, None, scorer.zeros(), {}, {}, Usage(), error=error)


def rescore(report: Report, metrics: Metrics) -> Executable[Report]:
    """`report` with `metrics` added, or mended, from the predictions that it already holds."""
    scorer = _Scorer(metrics, report.samples)

    def merged(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
        return {**{name: old[name] for name in old if name not in scorer.metrics}, **new}

    async def score(row: Row) -> Row:
        if row.error:
            return replace(row, scores=merged(row.scores, scorer.zeros()))
        scores, reasons, errors = await scorer.score(row.input, row.target, row.prediction)
        return replace(
            row,
            scores=merged(row.scores, scores),
            reasons=merged(row.reasons, reasons),
            metric_errors=merged(row.metric_errors, errors),
        )

    async def rescore() -> Report:
        with Meter() as meter:
            places = range(len(report.rows))
            rows = await mapping.map(lambda index: score(report.rows[index]), places)
        scores = {name: summary.scores for name, summary in report.metrics.items()}
        scores |= scorer.by_example(rows, report.samples)
        return Report(report.name, rows, scores, report.usage + meter.usage)

    return Executable(rescore)
