"""Reports stored, shown and compared."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import FormatError
from onetwo_py.evaluation import Distribution, Report, exact_match, pass_at_k, rescore

SAMPLE = Path(__file__).parent.parent / "samples" / "report-v1.json"
EXAMPLES = [{"question": n, "answer": n * 2} for n in range(6)]


def run(strategy, examples=EXAMPLES, metrics=None, **settings):
    metrics = metrics or {"exact": exact_match}
    return ot.run(ot.evaluate(strategy, examples, metrics=metrics, **settings))


def reloaded(report, folder):
    report.save(folder / "report.json")
    return Report.load(folder / "report.json")


def test_a_saved_report_comes_back_whole(tmp_path):
    FakeBackend(["0", RuntimeError("no"), "1", "2"]).register()
    metrics = {"exact": exact_match, "any": pass_at_k(2)}
    report = run(lambda n: llm.instruct(f"Double {n}."), EXAMPLES[:2], metrics, samples=2)
    loaded = reloaded(report, tmp_path)
    assert (loaded.rows, loaded.metrics, str(loaded)) == (report.rows, report.metrics, str(report))
    assert [str(row.trace) for row in loaded.rows] == [str(row.trace) for row in report.rows]


def test_objects_are_saved_as_data_and_still_pair_up(tmp_path):
    @dataclass
    class Point:
        x: tuple
        tags: frozenset

    loop = []
    loop.append(loop)
    inputs = [Point((1, 2), frozenset("ab")), object(), loop, ot.Chunk(b"\0", "image/png"), {1: 2}]
    votes = Distribution((("yes", 0.75), ("no", 0.25)))
    report = run(lambda _: votes, [{"question": given, "answer": "yes"} for given in inputs])
    loaded = reloaded(report, tmp_path)
    assert loaded.rows[0].input == {"x": [1, 2], "tags": ["a", "b"]}
    assert loaded.rows[0].prediction == votes
    assert ot.run(rescore(loaded, exact_match)).metrics["exact_match"].mean == 1
    assert ot.compare(report, loaded).metrics["exact"].mean == 0


def test_the_first_format_still_opens():
    report = Report.load(SAMPLE)
    assert (report.examples, report.samples, len(report.failures)) == (2, 2, 1)
    assert report.metrics["exact"].mean == 0.5
    assert report.rows[0].trace.requests[0].prompt == "[user]\nThe capital of Peru?"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.update(version=2), "Upgrade"),
        (lambda data: data.update(format="onetwo_py.trace"), "not a onetwo_py report"),
        (lambda data: data.pop("scores"), "damaged"),
        (lambda data: data["rows"].pop(0), "rows are missing"),
        (lambda data: data.update(rows=[]), "damaged"),
    ],
)
def test_a_newer_or_damaged_file_is_refused(tmp_path, change, message):
    change(data := json.loads(SAMPLE.read_text()))
    (tmp_path / "report.json").write_text(json.dumps(data))
    with pytest.raises(FormatError, match=message):
        Report.load(tmp_path / "report.json")


def test_records_make_a_frame_that_agrees_with_the_table():
    report = run(lambda n: 8 // n)
    frame = pytest.importorskip("pandas").DataFrame(report.records())
    assert frame["exact"].mean() == report.metrics["exact"].mean == 1 / 6
    assert frame["error"].notna().tolist() == [True] + [False] * 5


def test_a_page_opens_each_row_to_its_trace_and_keeps_text_as_text(tmp_path):
    evil = '</script><img src=x onerror="alert(1)">\x1b[2J'

    def strategy(given):
        raise ValueError(given)

    examples = [{"question": evil, "answer": evil}] * 3
    a, b = (run(s, examples, {evil: exact_match}, name=evil) for s in (strategy, str))
    for shown, traces in ((a, 3), (ot.compare(a, b), 6)):
        shown.save(tmp_path / "page.HTML")
        page = (tmp_path / "page.HTML").read_text(encoding="utf-8")
        assert len(re.findall('<onetwo-trace data-root="', page)) == traces
        assert "<img src=x" not in page + shown._repr_html_()
        assert "\x1b" not in str(shown)


def test_a_notebook_shows_a_large_report_in_part_failures_first():
    shown = run(lambda n: 1 / (n - 900), [{"question": n, "answer": 0} for n in range(901)])
    assert "Here are 200 of 901 rows" in shown._repr_html_()
    assert "row failed" in shown._repr_html_()


def test_compare_pairs_examples_in_any_order_and_lists_the_flips(tmp_path):
    a = run(lambda n: n * 2 if n < 2 else -1, name="first")
    b = run(lambda n: n * 2 if n else -1, EXAMPLES[::-1], samples=2, name="second")
    comparison = ot.compare(a, b)
    difference = comparison.metrics["exact"]
    assert difference.mean == pytest.approx(0.5)
    assert not difference.is_clear
    assert [(flip.a[0].input, flip.b[1].prediction) for flip in difference.gained] == [
        (n, n * 2) for n in range(2, 6)
    ]
    assert [(flip.a[0].input, flip.before, flip.after) for flip in difference.lost] == [(0, 1, 0)]
    assert re.search(r"exact +0.333 +0.833 +\+0.500 .* 4 +1 +unclear", str(comparison))
    comparison.save(tmp_path / "plot.svg")
    dots = ElementTree.parse(tmp_path / "plot.svg").findall("{*}circle")
    assert len(dots) == 3
    assert float(dots[0].get("cx")) < float(dots[1].get("cx"))


@pytest.mark.parametrize("score", [0, 1, 1e9, -3])
def test_scores_that_never_vary_can_be_plotted(score):
    for examples in (EXAMPLES, EXAMPLES[:1]):
        report = run(abs, examples, {"same": lambda target, prediction: score})
        assert ot.compare(report, report).plot().count("<circle") == 3


@pytest.mark.parametrize(
    "others",
    [EXAMPLES[1:], EXAMPLES + EXAMPLES[:1], [*EXAMPLES[1:], {"question": 0, "answer": "other"}]],
)
def test_compare_refuses_reports_of_different_examples(others):
    with pytest.raises(ValueError, match=r"different examples: 1 only in the \w+, such as 0"):
        ot.compare(run(abs), run(abs, others))


def test_compare_needs_a_shared_metric():
    with pytest.raises(ValueError, match="share no metric"):
        ot.compare(run(abs), run(abs, metrics={"other": exact_match}))
