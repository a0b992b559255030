"""`ot.evaluate`: what it takes, what it counts, and what it pays for."""

import asyncio
import itertools
import random
from dataclasses import dataclass

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import AuthError, BudgetExceededError
from onetwo_py.evaluation import Score, exact_match, pass_at_k, rescore

EXAMPLES = [{"question": q, "answer": a} for q, a in [("a", "A"), ("b", "B"), ("c", "X")]]


@dataclass
class Example:
    question: str
    answer: str


def run(strategy=str.upper, examples=EXAMPLES, metrics=exact_match, **settings):
    return ot.run(ot.evaluate(strategy, examples, metrics=metrics, **settings))


@pytest.mark.parametrize("kind", ["dicts", "dataclasses", "generator", "frame"])
def test_examples_of_any_kind(kind):
    examples = {
        "dicts": lambda: EXAMPLES,
        "dataclasses": lambda: [Example(**example) for example in EXAMPLES],
        "generator": lambda: iter(EXAMPLES),
        "frame": lambda: pytest.importorskip("pandas").DataFrame(EXAMPLES, index=[9, 9, 2]),
    }[kind]()
    job = ot.evaluate(str.upper, examples, metrics=exact_match)
    for report in (ot.run(job), ot.run(job)):
        assert [(row.input, row.prediction, row.scores["exact_match"]) for row in report.rows] == [
            ("a", "A", 1),
            ("b", "B", 1),
            ("c", "C", 0),
        ]
        assert report.metrics["exact_match"].mean == pytest.approx(2 / 3)


def test_functions_pick_the_input_and_target_and_metrics_may_be_async():
    async def same_length(target, prediction, input):
        await asyncio.sleep(0)
        return Score(len(prediction) == len(input), f"of {input}, {target}")

    report = run(examples=["ab", "ß"], inputs=str.lower, target=None, metrics={"kept": same_length})
    assert [row.scores["kept"] for row in report.rows] == [1, 0]
    assert report.rows[0].reasons == {"kept": "of ab, None"}


def test_failures_and_truncations_are_counted_in_plain_sight():
    cut = ot.Reply("B", finish_reason="length")
    FakeBackend([RuntimeError("no luck"), cut, "X"], max_tokens=1).register()
    report = run(llm.instruct)
    assert report.metrics["exact_match"].mean == pytest.approx(2 / 3)
    [failure] = report.failures
    assert (failure.input, failure.error) == ("a", "RuntimeError: no luck")
    assert "Traceback" in failure.traceback
    assert failure.trace.requests[0].prompt.endswith("a")
    assert (report.truncated, report.usage.requests) == (1, 3)
    assert "1 of 3 failed, 1 reply truncated" in str(report)
    assert "no luck" in str(report)


@pytest.mark.parametrize("bad", [lambda: 1 / 0, lambda: None, lambda: "1", lambda: float("nan")])
def test_a_metric_that_fails_is_reported_and_can_be_mended(bad):
    metrics = {"shaky": lambda target, _: bad() if target == "B" else 1, "exact": exact_match}
    report = run(metrics=metrics)
    assert [row.prediction for row in report.rows] == ["A", "B", "C"]
    assert (report.metrics["shaky"].errors, report.failures) == (1, [])
    assert report.rows[1].scores == {"shaky": 0, "exact": 1}
    assert "The metric shaky raised on 1 row" in str(report)
    mended = ot.run(rescore(report, {"shaky": lambda target, prediction: 1}))
    assert (mended.metrics["shaky"].mean, mended.metrics["shaky"].errors) == (1, 0)
    assert mended.metrics["exact"] == report.metrics["exact"]


def test_a_bad_key_or_a_spent_budget_is_no_score():
    FakeBackend(lambda request: AuthError("bad key")).register()
    with pytest.raises(AuthError):
        run(llm.instruct)
    with pytest.raises(AuthError):
        run(metrics=lambda target, prediction: llm.instruct(prediction))
    FakeBackend(lambda request: "A").register()
    with pytest.raises(BudgetExceededError):
        ot.run(ot.evaluate(llm.instruct, EXAMPLES, metrics=[]), budget=ot.Budget(requests=2))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"examples": []}, "no examples"),
        ({"examples": "data.csv"}, "Load a file first"),
        ({"examples": {"train": EXAMPLES}}, "one split"),
        ({"examples": [*EXAMPLES, {"Question": "d"}]}, "Example 3 .* Did you mean 'Question'"),
        ({"examples": [{"question": "a", "answer": float("nan")}]}, "keep_default_na"),
        ({"samples": 0}, "from 1 up"),
        ({"metrics": pass_at_k(2)}, "needs samples=2"),
        ({"metrics": {"m": lambda prediction: 1}}, r"function of \(target, prediction\)"),
        ({"metrics": "exact_match"}, r"function of \(target, prediction\)"),
        ({"metrics": {"error": exact_match}}, "cannot be named"),
        ({"metrics": [exact_match, exact_match]}, "same name"),
        ({"strategy": llm.instruct("Hi")}, "function of one input"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(settings, message):
    given = {"strategy": llm.instruct, "examples": EXAMPLES, "metrics": exact_match} | settings
    with pytest.raises((TypeError, ValueError), match=message):
        ot.evaluate(**given)


def test_the_cache_replays_each_sample_to_its_example(tmp_path):
    numbers, rng = itertools.count(), random.Random(0)

    async def model(request):
        await asyncio.sleep(rng.random() / 200)
        return str(next(numbers))

    def predictions(examples, samples):
        (backend := FakeBackend(model, cache=tmp_path / "run.db")).register()
        report = run(lambda _: llm.instruct("The same for all."), examples, samples=samples)
        return {(r.input, r.sample): r.prediction for r in report.rows}, len(backend.requests)

    three, paid = predictions(EXAMPLES, 3)
    assert len(set(three.values())) == paid == 9
    assert predictions(EXAMPLES[::-1], 3) == (three, 0)
    subset, paid = predictions(EXAMPLES[1:], 2)
    assert (subset.items() <= three.items(), paid) == (True, 0)
    six, paid = predictions(EXAMPLES, 6)
    assert (three.items() <= six.items(), paid) == (True, 9)


def test_progress_and_no_traces(capsys):
    report = run(progress=True, traces=False)
    assert "3/3 done" in capsys.readouterr().err
    assert {row.trace for row in report.rows} == {None}


def test_the_progress_bar_counts_failures(capsys):
    run(int, progress=True)
    assert "3/3 done, 3 failed" in capsys.readouterr().err
