import asyncio

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import BudgetExceededError


async def hundred_tokens(request):
    await asyncio.sleep(0.001)
    return ot.Reply("ok", usage=ot.Usage(4, 96))


@pytest.mark.parametrize("options", [{}, {"max_tokens": 96}])
def test_concurrent_requests_stop_before_passing_a_token_budget(options):
    (backend := FakeBackend(hundred_tokens, **options)).register()
    budget = ot.Budget(tokens=1050)
    with pytest.raises(BudgetExceededError, match="would pass"):
        ot.run(ot.parallel(*ot.repeat(llm.chat("hi"), 50)), budget=budget)
    assert (len(backend.requests), budget.usage.total_tokens) == (10, 1000)


def test_a_generous_cap_does_not_refuse_requests_that_turn_out_to_fit():
    FakeBackend(hundred_tokens, max_tokens=1000).register()
    job = ot.parallel(*ot.repeat(llm.chat("hi"), 10))
    assert ot.run(job, budget=ot.Budget(tokens=2000)) == ["ok"] * 10


def test_a_budget_spans_runs_and_counts_mocks():
    llm.generate_text.configure(lambda prompt: "ok")
    budget = ot.Budget(requests=2)
    assert [ot.run(llm.instruct("hi"), budget=budget) for _ in range(2)] == ["ok", "ok"]
    with pytest.raises(BudgetExceededError):
        ot.run(llm.instruct("hi"), budget=budget)


def test_replays_are_free_and_shown_apart(tmp_path):
    (backend := FakeBackend(hundred_tokens, cache=tmp_path / "run.db")).register()
    first = ot.run(llm.chat.reply("hi"))
    backend.cache.rewind()
    again, trace = ot.run(llm.chat.reply("hi"), budget=ot.Budget(requests=0), enable_tracing=True)
    assert (again, again.cached, first.cached) == (first, True, False)
    assert str(trace.usage) == "0 requests, 0 tokens spent; 1 request, 100 tokens replayed"
