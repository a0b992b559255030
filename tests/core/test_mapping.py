import asyncio
import itertools

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import (
    AuthError,
    BudgetExceededError,
    ContextLengthError,
    MapError,
    QuotaError,
)


async def double(n):
    await asyncio.sleep(0.001 * (n % 3))
    return n * 2


@pytest.mark.parametrize("fn", [double, lambda n: n * 2, ot.make_executable(double)])
def test_results_are_in_order(fn):
    job = ot.map(fn, iter(range(100)), concurrency=7)
    assert ot.run(job) == ot.run(job) == list(ot.imap(fn, range(100))) == list(range(0, 200, 2))
    assert ot.run(ot.map(fn, [])) == list(ot.imap(fn, [])) == []


def test_concurrency_is_reached_and_not_passed():
    running, seen = set(), []

    async def work(n):
        running.add(n)
        await asyncio.sleep(0)
        seen.append(len(running))
        running.remove(n)

    ot.run(ot.map(work, range(50), concurrency=5))
    assert max(seen) == 5


def test_one_overflow_costs_the_others_nothing_and_a_rerun_pays_for_one(tmp_path):
    def picky(request):
        return ContextLengthError("too long") if request.prompt == "4" else request.prompt

    job = ot.map(llm.generate_text, map(str, range(10)))
    FakeBackend(picky, cache=tmp_path / "run.db").register()
    with pytest.raises(MapError, match="1 of 10 items failed; the first was item 4") as caught:
        ot.run(job)
    failure = caught.value.results.pop(4)
    assert (failure.index, failure.item, type(failure.error)) == (4, "4", ContextLengthError)
    assert caught.value.results == list("012356789")

    (backend := FakeBackend(["4"], cache=tmp_path / "run.db")).register()
    assert ot.run(job) == list("0123456789")
    assert len(backend.requests) == 1


def test_failures_can_be_kept_in_place():
    for results in (
        ot.run(ot.map(int, "1x3", on_error="keep")),
        list(ot.imap(int, "1x3", on_error="keep")),
    ):
        assert (results[0], results[1].item, results[2]) == (1, "x", 3)


def test_imap_never_shifts_results_past_a_failure():
    seen = []
    with pytest.raises(MapError) as caught:
        seen.extend(ot.imap(int, "1x3"))
    assert (seen, caught.value.results[0].index, caught.value.results[1:]) == ([1], 1, [3])


@pytest.mark.parametrize("error", [AuthError, QuotaError])
def test_a_bad_key_or_spent_quota_stops_the_job_and_keeps_what_finished(error):
    backend = FakeBackend(["first", *[error("no")] * 1000])
    backend.register()
    with pytest.raises(error) as caught:
        ot.run(ot.map(llm.chat, ["hi"] * 1000, on_error="keep"))
    assert len(backend.requests) == 2
    assert caught.value.results[0] == "first"


def test_a_spent_budget_stops_the_job_after_exactly_what_it_allows():
    async def slow(request):
        await asyncio.sleep(0.001)
        return "ok"

    (backend := FakeBackend(slow)).register()
    with pytest.raises(BudgetExceededError) as caught:
        ot.run(ot.map(llm.chat, ["hi"] * 500), budget=ot.Budget(requests=70))
    assert len(backend.requests) == caught.value.results.count("ok") == 70


def test_imap_reads_an_endless_iterable_only_a_little_ahead():
    source = itertools.count()
    assert list(itertools.islice(ot.imap(double, source, concurrency=4), 10))[-1] == 18
    assert next(source) < 200


def test_imap_works_with_async_for():
    async def main():
        return [n async for n in ot.imap(double, range(5))]

    assert asyncio.run(main()) == [0, 2, 4, 6, 8]


def test_an_iterable_that_breaks_still_gives_what_came_before():
    seen = []
    with pytest.raises(ValueError, match="'x'"):
        seen.extend(ot.imap(double, map(int, "12x4")))
    assert seen == [2, 4]


def test_progress_is_shown_when_asked_for_and_not_in_a_pipe(capsys):
    FakeBackend([ot.Reply("ok", usage=ot.Usage(2, 3)), KeyError(), "ok"]).register()
    ot.run(ot.map(llm.chat, "ab", on_error="keep", progress=True))
    assert capsys.readouterr().err.endswith("2/2 done, 1 failed, 0 replayed, 5 tokens\n")
    ot.run(ot.map(asyncio.sleep, [1.1]))
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("bad", [{"concurrency": 0}, {"on_error": "ignore"}])
def test_bad_settings_are_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        ot.map(int, "1", **bad)
