import asyncio

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm


def test_pieces_then_the_result_with_for_and_async_for():
    FakeBackend(lambda request: "one two").register()
    pieces = ot.stream(llm.instruct("Count."))
    with pytest.raises(RuntimeError, match="not finished"):
        _ = pieces.result
    assert (list(pieces), pieces.result) == (["one", " two"], "one two")
    with pytest.raises(RuntimeError, match="runs once"):
        list(pieces)

    async def main():
        return [p async for p in ot.stream(llm.chat("Count."))], list(ot.stream(llm.chat("Count.")))

    assert asyncio.run(main()) == (["one", " two"],) * 2


def test_a_piece_arrives_before_the_rest_exists_and_leaving_stops_the_work():
    ended = []

    async def endless(prompt):
        try:
            yield "first"
            await asyncio.Event().wait()
        finally:
            ended.append(True)

    llm.generate_text.configure(endless)
    for piece in ot.stream(llm.generate_text("Go")):
        assert (piece, ended) == ("first", [])
        break
    assert ended == [True]


def test_next_takes_one_piece_at_a_time():
    llm.generate_text.configure(lambda prompt: iter("abc"))
    pieces = ot.stream(llm.generate_text("Go"))
    assert (next(pieces), list(pieces)) == ("a", ["b", "c"])


def test_an_error_follows_the_pieces_that_came_before_it():
    def breaking(prompt):
        yield "partial"
        raise KeyError("boom")

    llm.generate_text.configure(breaking)
    seen = []
    with pytest.raises(KeyError):
        seen.extend(ot.stream(llm.generate_text("Go")))
    assert seen == ["partial"]


def test_events_are_typed_and_in_order():
    call = ot.ToolCall("weather", {"city": "Oslo"}, id="1")
    FakeBackend([ot.Reply("Looking.", thinking="Hm.", tool_calls=[call])]).register()
    events = list(ot.events(llm.chat.reply("Weather?", tools=[{"name": "weather"}])))
    assert [event.kind for event in events] == ["span", "thinking", "text", "tool_call", "span"]
    assert events[3].call == call
    assert events[2].span is events[0].span is events[4].span


def test_a_function_that_rewrites_an_answer_streams_its_own():
    async def shouting(messages):
        return (await llm.generate_text(messages[-1].text)).upper()

    FakeBackend(["quiet words"]).register()
    llm.chat.configure(shouting)
    assert "".join(ot.stream(llm.chat("Hi"))) == "QUIET WORDS"
