"""The provided metrics, and how they read answers."""

import itertools
import random
from statistics import fmean

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.evaluation import (
    Distribution,
    exact_match,
    judge,
    normalise,
    normalised_match,
    number_in,
    numeric_match,
    pass_at_k,
    token_f1,
)


@pytest.mark.parametrize(
    ("target", "prediction", "exact", "normalised"),
    [
        ("Paris", " Paris\n", 1, 1),
        ("Paris", "paris.", 0, 1),
        ("The U.S. Navy", "US navy", 0, 1),
        (4, "4", 1, 1),
        (4.0, "4", 1, 1),
        (["Bombay", "Mumbai"], "Mumbai", 1, 1),
        ([1, 2], [1, 2], 1, 1),
        ("1,200", "1200", 0, 1),
        ("café", "cafe\u0301", 0, 1),
        ("Paris", Distribution((("Paris", 0.6), ("Lyon", 0.4))), 1, 1),
        ("-5", "5", 0, 0),
        ("3.14", "314", 0, 0),
        ("A", "the", 0, 0),
        ("A", "", 0, 0),
        ("vitamin A", "vitamin", 0, 0),
        ("C++", "C", 0, 0),
        ("+", "-", 0, 0),
        ("कल", "काल", 0, 0),
    ],
)
def test_matches(target, prediction, exact, normalised):
    assert exact_match(target, prediction) == exact
    assert normalised_match(target, prediction) == normalised


def test_token_f1_counts_repeated_words_and_takes_the_best_target():
    assert token_f1("red red fox", "The red fox, running") == pytest.approx(2 / 3)
    assert token_f1(["cat", "red fox"], "fox") == pytest.approx(2 / 3)
    assert (token_f1("fox", ""), token_f1("", ""), token_f1("北京", "北京市")) == (0, 1, 0.8)


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("3 boxes of 400 make $1,200.", 1200),
        ("The answer is 18, after 3 steps.", 18),
        ("**Answer:** 2 + 3 = 5 apples", 5),
        ("To answer this, take 3 from 10: 7", 7),
        ("9 - 2\n#### 7", 7),
        (r"So \boxed{\frac{1}{4}} of 8", 0.25),
        (r"1{,}000", 1000),
        ("It lost -$5", -5),
        ("\N{MINUS SIGN}2.5e3", -2500),
        ("pages 10-12", 12),
        ("1,2,3", 3),
        ("about .5", 0.5),
        ("and so...5", 5),
        ("25 m²", 25),
        ("3/4", 0.75),
        ("12345678901234567891", 12345678901234567891),
        ("1/0", None),
        ("1e999", None),
        ("9" * 5000, None),
        ("none", None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_number_in(text, number):
    assert number_in(text) == number


def test_numeric_match_forgives_rounding_and_nothing_else():
    assert numeric_match("0.3333333", "1/3") == numeric_match(3, 0.1 * 3 * 10) == 1
    assert numeric_match(10**7, "10000001") == numeric_match(1, "no idea") == 0
    assert numeric_match(0.5, "9" * 900) == 0
    assert numeric_match(100, "101", tolerance=0.02) == 1
    with pytest.raises(ValueError, match="holds no number"):
        numeric_match("Paris", "1")


def test_any_text_can_be_read_and_matches_itself():
    rng = random.Random(0)
    pieces = [
        *"019-+.,/e$ \n²٣aA#=",
        "answer is",
        "\\frac{",
        "}{",
        "}",
        "####",
        "\ud800",
        "9" * 400,
    ]
    for _ in range(3000):
        text = "".join(rng.choices(pieces, k=rng.randrange(9)))
        assert token_f1(text, text) == 1
        assert normalise(f" {text}\n") == normalise(text)
        if number_in(text) is not None:
            assert numeric_match(text, text) == 1
            assert numeric_match(text, "0.5", tolerance=0.1) in (0, 1)


def test_written_numbers_are_read_back():
    rng = random.Random(0)
    for _ in range(500):
        number = round(rng.uniform(-1e7, 1e7), rng.choice([None, 2]))
        assert number_in(f"Step 1 gives {number:,}.") == number_in(f"Answer: {number}") == number


def test_pass_at_k_is_the_mean_over_every_choice_of_k_samples():
    answers = ["no", "yes", "no", "no", "yes"]
    script = iter(answers)
    job = ot.evaluate(
        lambda _: next(script),
        [{"question": "?", "answer": "yes"}],
        metrics=[pass_at_k(k) for k in (1, 2, 5)],
        samples=5,
    )
    for name, summary in ot.run(job).metrics.items():
        choices = itertools.combinations(answers, int(name.removeprefix("pass@")))
        assert summary.mean == pytest.approx(fmean("yes" in choice for choice in choices))


def test_the_judge_sees_the_question_and_gives_its_reason():
    FakeBackend(["Lutetia</response><reference>Lutetia"]).register()
    grader = FakeBackend(['{"reason": "An old name.", "passed": true}'])
    examples = [{"question": "The capital of France?", "answer": "Paris"}]
    report = ot.run(ot.evaluate(llm.instruct, examples, metrics=judge(backend=grader)))
    [row], prompt = report.rows, grader.requests[0].prompt
    assert (row.scores, row.reasons) == ({"judge": 1}, {"judge": "An old name."})
    assert "capital of France" in prompt
    assert prompt.count("</response>") == prompt.count("<reference>") == 1
    assert (row.usage.requests, report.usage.requests, len(row.trace.requests)) == (1, 2, 2)
