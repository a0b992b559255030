import asyncio
from unittest.mock import Mock

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm


async def two_steps(topic):
    try:
        idea = await llm.generate_text(f"Idea on {topic}:")
    except Exception:
        idea = "caught"
    return await llm.generate_text(f"Improve {idea}:")


def prompts(e, replies=()):
    return [request.prompt for request in ot.preview(e, replies)]


def test_no_backend_is_needed():
    (request,) = ot.preview(llm.instruct("Name a fish.", temperature=0))
    assert (request.builtin, request.body) == ("generate_text", None)
    assert request.prompt == "Task: Name a fish.\nAnswer:"
    assert request.options["temperature"] == 0


def test_replies_carry_a_strategy_to_its_later_requests():
    assert prompts(two_steps("cats")) == ["Idea on cats:"]
    assert prompts(two_steps("cats"), ["naps"]) == ["Idea on cats:", "Improve naps:"]


async def gathered(topics):
    async def late(topic):
        await asyncio.sleep(0.01 * (topic == "b"))
        return await two_steps(topic)

    return await asyncio.gather(*map(late, topics))


async def grouped(topics):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(two_steps(topic)) for topic in topics]
    return [task.result() for task in tasks]


@pytest.mark.parametrize(
    "fan_out",
    [
        lambda topics: ot.parallel(*map(two_steps, topics)),
        lambda topics: ot.parallel(*map(two_steps, topics), return_exceptions=True),
        lambda topics: ot.map(two_steps, topics, concurrency=1, on_error="keep"),
        gathered,
        grouped,
    ],
)
def test_every_branch_shows_its_next_request(fan_out):
    assert prompts(fan_out("ab")) == ["Idea on a:", "Idea on b:"]


def test_nothing_is_sent_or_stored(tmp_path):
    backend = FakeBackend(cache=tmp_path / "run.db")
    backend.register()
    assert ot.preview(llm.instruct("Hi"), ["made up"])[0].prompt == "[user]\nHi"
    assert (backend.requests, backend.cache.stats()) == ([], {})
    llm.generate_text.configure(function := Mock())
    assert prompts(llm.generate_text("Hi")) == ["Hi"]
    function.assert_not_called()


def test_errors_in_the_users_code_are_raised():
    async def broken():
        return int(await llm.generate_text("A number:"))

    with pytest.raises(ValueError, match="seven"):
        ot.preview(broken(), ["seven"])
