"""The intervals of reports and comparisons, against scipy and by simulated coverage."""

import math
import random
from statistics import fmean

import pytest

from onetwo_py import ot
from onetwo_py.evaluation import Report, Row

stats = pytest.importorskip("scipy.stats")
TRIALS = 600


def report_of(scores):
    rows = [Row(i, 0, i, None, None, {"m": s}, {}, {}, ot.Usage()) for i, s in enumerate(scores)]
    return Report("r", rows, {"m": scores}, ot.Usage())


def interval(scores):
    return report_of(scores).metrics["m"].interval


def paired(before, after):
    return ot.compare(report_of(before), report_of(after)).metrics["m"].interval


def coverage(draw_interval, truth):
    rng = random.Random(0)
    return fmean(low <= truth <= high for low, high in (draw_interval(rng) for _ in range(TRIALS)))


@pytest.mark.parametrize(("passed", "count"), [(0, 1), (0, 10), (3, 10), (10, 10), (731, 1000)])
def test_passes_and_fails_get_wilsons_interval(passed, count):
    expected = stats.binomtest(passed, count).proportion_ci(method="wilson")
    assert interval([1.0] * passed + [0.0] * (count - passed)) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("count", [*range(2, 14), 30, 1000])
def test_unbounded_scores_get_students_interval(count):
    rng = random.Random(count)
    before, after = ([rng.gauss(50, 10) for _ in range(count)] for _ in range(2))
    alone = stats.ttest_1samp(before, 0).confidence_interval()
    assert interval(before) == pytest.approx(tuple(alone), abs=1e-4)
    together = stats.ttest_rel(after, before).confidence_interval()
    assert paired(before, after) == pytest.approx(tuple(together), abs=1e-4)


def test_shares_approach_students_interval_on_many_examples():
    rng = random.Random(0)
    before, after = ([rng.random() for _ in range(2000)] for _ in range(2))
    alone = stats.ttest_1samp(before, 0).confidence_interval()
    assert interval(before) == pytest.approx(tuple(alone), abs=1e-4)
    together = stats.ttest_rel(after, before).confidence_interval()
    assert paired(before, after) == pytest.approx(tuple(together), abs=1e-4)


def test_repeating_the_same_answers_does_not_narrow_the_interval():
    examples = [{"question": n, "answer": 0} for n in range(20)]
    one, ten = (
        ot.run(ot.evaluate(abs, examples, metrics={"m": lambda _, n: n % 2}, samples=samples))
        for samples in (1, 10)
    )
    assert one.metrics["m"].interval == ten.metrics["m"].interval


def test_little_evidence_is_not_certainty():
    assert interval([7.0]) == (-math.inf, math.inf)
    low, high = paired([1.0] * 10, [1.0] * 10)
    assert low < -0.1 < 0.1 < high


def cluster(rng, ease, samples):
    return fmean(rng.random() < ease for _ in range(samples))


@pytest.mark.parametrize(("examples", "samples"), [(15, 1), (15, 5), (60, 10)])
@pytest.mark.parametrize(("easy", "hard"), [(1, 1), (0.3, 0.3), (2, 0.2)])
def test_the_interval_covers_the_mean_of_clustered_samples(examples, samples, easy, hard):
    def draw(rng):
        eases = [rng.betavariate(easy, hard) for _ in range(examples)]
        return interval([cluster(rng, ease, samples) for ease in eases])

    assert 0.925 <= coverage(draw, easy / (easy + hard)) <= 0.99


@pytest.mark.parametrize(("examples", "samples"), [(15, 1), (100, 1), (40, 4)])
@pytest.mark.parametrize("loss", [0, 0.3])
def test_the_interval_covers_a_paired_difference(examples, samples, loss):
    def draw(rng):
        eases = [rng.betavariate(0.5, 0.5) for _ in range(examples)]
        before = [cluster(rng, ease, samples) for ease in eases]
        return paired(before, [cluster(rng, ease * (1 - loss), samples) for ease in eases])

    assert 0.925 <= coverage(draw, -loss / 2) <= 0.995
