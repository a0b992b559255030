"""A chat's history: how it grows, and how it survives failures, forks and files."""

import asyncio
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from onetwo_py import ot
from onetwo_py.agents import Chat, ChatMemory, ToolRegistry, tool
from onetwo_py.backends import FakeBackend
from onetwo_py.core import errors
from onetwo_py.core.content import Chunk, Message, ToolCall, ToolResult, Usage
from onetwo_py.prompts import Prompt, SystemPrompt
from tests.agents.helpers import LIMA, OSLO, assert_sendable, results, roles, script, weather

SAMPLE = Path(__file__).parent.parent / "samples" / "chat-v1.json"


def texts(messages):
    return [message.text for message in messages]


@pytest.fixture
def travelled():
    """A system prompt, a turn with two calls, and a plain turn."""
    script([OSLO, LIMA], "Cold", "Welcome")
    chat = Chat("Be brief.", tools=[weather])
    ot.run(chat("Weather?"))
    ot.run(chat("Thanks"))
    return chat


def test_each_turn_sends_all_that_came_before():
    backend = FakeBackend(["One", "[2]"])
    chat = Chat("Count.", backend=backend, temperature=0.5)
    assert ot.run(chat("Start")) == "One"
    assert ot.run(chat("Go on", response_format=list[int], temperature=0)) == [2]
    assert texts(chat.history) == ["Count.", "Start", "One", "Go on", "[2]"]
    assert backend.requests[1].messages == chat.history[:-1]
    assert [request.options["temperature"] for request in backend.requests] == [0.5, 0]
    assert chat.usage.requests == 2


def test_a_calls_tools_do_not_outlive_it_and_a_registry_stays_live():
    backend, registry = script("a", "b", "c"), ToolRegistry()
    chat = Chat(tools=registry)
    ot.run(chat("1", tools=[weather]))
    registry.tool(lambda: 1, name="one")
    ot.run(chat("2", tools=[weather]))
    ot.run(chat("3"))
    offered = [[spec.name for spec in request.tools] for request in backend.requests]
    assert offered == [["weather"], ["one", "weather"], ["one"]]


def test_complete_once_makes_one_request_and_gives_raw_values():
    backend, chat = script([OSLO, LIMA], "Cold"), Chat()
    chat.append("Weather?")
    assert backend.requests == []
    reply, values = ot.run(chat.complete_once(tools=[weather]))
    assert (len(reply.tool_calls), values) == (2, [weather("Oslo"), weather("Lima")])
    assert roles(chat.history) == ["user", "assistant", "tool", "tool"]
    assert ot.run(chat()) == "Cold"


def test_append_takes_a_result():
    chat = Chat()
    chat.append(["Go", Message("assistant", ToolCall("f", id="1")), ToolResult("1", "ok")])
    assert roles(chat.history) == ["user", "assistant", "tool"]


def test_prompts_use_the_chats_renderer(tmp_path):
    @dataclass(frozen=True)
    class Persona(SystemPrompt):
        trade: str

    @dataclass(frozen=True)
    class Task(Prompt):
        job: str

    (tmp_path / "Persona").write_text("You are a {{ trade }}.")
    (tmp_path / "Task").write_text("Please {{ job }}.")
    chat = Chat(Persona("cook"), renderer=tmp_path, backend=FakeBackend(["Yes"]))
    ot.run(chat([Task("stir"), "Now."]))
    assert texts(chat.history) == ["You are a cook.", "Please stir.", "Now.", "Yes"]


def test_a_turn_that_got_no_reply_can_simply_be_asked_again():
    script(errors.BackendError("down"), "Hello")
    chat = Chat()
    with pytest.raises(errors.BackendError):
        ot.run(chat("Hi"))
    ot.run(chat("Hi"))
    assert texts(chat.history) == ["Hi", "Hello"]


def test_a_failed_turn_keeps_the_tools_that_ran_and_their_cost():
    script(OSLO, errors.BackendError("down"), "Cold")
    chat = Chat(tools=[weather])
    with pytest.raises(errors.BackendError):
        ot.run(chat("Weather?"))
    assert roles(chat.history) == ["user", "assistant", "tool"]
    assert chat.usage.total_tokens > 0
    assert ot.run(chat()) == "Cold"


@pytest.mark.parametrize(
    ("point", "failed"),
    [
        ("request 1", []),
        ("approve 1", [True, True]),
        ("approve 2", [True, True]),
        ("tool 1", [True, False]),
        ("tool 2", [False, True]),
        ("request 2", [False, False]),
    ],
)
def test_an_interrupt_at_any_point_leaves_a_history_that_can_be_sent(point, failed):
    async def main():
        reached = asyncio.Event()

        async def pause(at):
            if at == point:
                reached.set()
                await asyncio.Event().wait()
            return True

        async def model(request):
            await pause(f"request {len(backend.requests)}")
            return [ToolCall("step", {"n": n}) for n in (1, 2)]

        async def step(n: int):
            return await pause(f"tool {n}")

        backend = FakeBackend(model)
        chat = Chat(backend=backend, tools=[step])
        turn = chat("Go", approve=lambda call: pause(f"approve {call.arguments['n']}"))
        task = asyncio.ensure_future(turn)
        await reached.wait()
        assert chat.fork().history == []
        task.cancel()
        await asyncio.wait([task])
        return chat

    chat = asyncio.run(main())
    assert_sendable(chat.history)
    assert [result.is_error for result in results(chat.history)] == failed
    assert any("interrupted" in r.content for r in results(chat.history)) == ("tool" in point)
    chat.backend = FakeBackend(["Still here"])
    assert ot.run(chat("Hello?")) == "Still here"


def test_leaving_a_stream_frees_the_chat():
    async def wait():
        await asyncio.Event().wait()

    script(ToolCall("wait"), "Next")
    chat = Chat(tools=[wait])
    for event in ot.events(chat("Go")):
        if event.kind == "tool_call":
            break
    assert ot.run(chat("Again")) == "Next"
    assert_sendable(chat.history)


def test_turns_at_once_do_not_interleave():
    async def model(request):
        await asyncio.sleep(0.001)
        last = request.messages[-1]
        return "Done" if last.role == "tool" else ToolCall("weather", {"city": last.text})

    backend = FakeBackend(model)
    chat = Chat(backend=backend, tools=[weather])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: ot.run(ot.parallel(chat(f"a{n}"), chat(f"b{n}"))), range(4)))
    assert roles(chat.history) == ["user", "assistant", "tool", "assistant"] * 8
    assert [len(request.messages) for request in backend.requests] == list(range(1, 32, 2))


def test_a_tool_that_asks_its_own_chat_is_told_so_instead_of_hanging():
    script(ToolCall("again"), "Done")
    chat = Chat(tools=[tool(lambda: ot.run(chat("Hi")), name="again")])
    ot.run(chat("Go"))
    assert "chat.fork()" in results(chat.history)[0].content


def test_a_preview_shows_later_turns_and_changes_nothing():
    chat = Chat("Be brief.", backend=FakeBackend())

    async def talk():
        chat.append("Note")
        await chat("First")
        await chat("Second")

    requests = ot.preview(talk(), replies=["One"])
    assert texts(requests[1].messages) == ["Be brief.", "Note", "First", "One", "Second"]
    assert (texts(chat.history), chat.usage) == (["Be brief."], Usage())


def test_a_fork_goes_its_own_way(travelled):
    script("Only here")
    before, fork = travelled.history[:], travelled.fork()
    ot.run(fork("And you?"))
    assert (travelled.history, fork.history[:-2]) == (before, before)


def test_a_fork_at_any_point_keeps_calls_with_their_results(travelled):
    lengths = [len(travelled.fork(upto).history) for upto in range(10)]
    assert lengths == [0, 1, 2, 2, 2, 5, 6, 7, 8, 8]
    assert travelled.fork(-2).history == travelled.history[:-2]


@pytest.mark.parametrize(("turns", "kept"), [(0, 0), (1, 2), (2, 7), (9, 7)])
def test_trim_keeps_the_system_prompt_and_whole_turns(travelled, turns, kept):
    before = travelled.history[:]
    travelled.trim(turns)
    assert travelled.history == before[:1] + before[len(before) - kept :]


def test_trim_keeps_examples_and_a_tools_image():
    script("Old", ToolCall("photo"), "A cat")
    opening = [Message("system", "Look."), Message("user", "2+2"), Message("assistant", "4")]
    chat = Chat(opening, tools=[tool(lambda: Chunk(b"x", "image/png"), name="photo")])
    ot.run(chat("First"))
    ot.run(chat("Second"))
    chat.trim(1)
    assert texts(chat.history[:4]) == ["Look.", "2+2", "4", "Second"]


def test_save_and_load_lose_nothing(travelled, tmp_path):
    travelled.append(["ø \ud800", Chunk(b"\x00\xff", "image/png")])
    travelled.save(tmp_path / "new" / "chat.json")
    loaded = Chat.load(tmp_path / "new" / "chat.json", backend=FakeBackend(["Back"]))
    assert (loaded.history, loaded.usage) == (travelled.history, travelled.usage)
    assert ot.run(loaded()) == "Back"
    assert pickle.loads(pickle.dumps(travelled)).history == travelled.history


def test_a_version_1_file_opens(travelled):
    assert Chat.load(SAMPLE).history == travelled.history


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade"),
        ({"format": "other"}, "not a onetwo_py chat"),
        ({"history": ["text"]}, "damaged"),
        ({"usage": None}, "damaged"),
    ],
)
def test_other_files_are_refused(tmp_path, change, message):
    (tmp_path / "chat.json").write_text(json.dumps(json.loads(SAMPLE.read_text()) | change))
    with pytest.raises(errors.FormatError, match=message):
        Chat.load(tmp_path / "chat.json")


def test_views_show_text_as_text(travelled):
    travelled.append("<script>alert(1)</script>")
    assert "Lima" in str(travelled) and "Lima" in travelled._repr_html_()
    assert "<script>alert" not in travelled._repr_html_()


class Latest:
    """A memory of the last exchange."""

    def __init__(self):
        self.exchanges, self.queries = [], []

    async def retrieve(self, query):
        self.queries.append(query)
        return self.exchanges[-1] if self.exchanges else []

    async def append(self, messages):
        self.exchanges.append(messages)


def test_a_memory_stands_in_for_the_history():
    backend, memory = script("1", OSLO, "2", "3"), Latest()
    chat = Chat("System", memory=memory, tools=[weather])
    for question in "abc":
        ot.run(chat(question))
    assert memory.queries == ["a", "b", "c"]
    assert [len(exchange) for exchange in memory.exchanges] == [2, 4, 2]
    assert backend.requests[-1].messages == [chat.history[0], *chat.history[3:-1]]
    ot.preview(chat("d"), replies=["4"])
    assert len(memory.exchanges) == 3
    with pytest.raises(ValueError, match="fork"):
        chat.fork()


def test_with_a_memory_appended_messages_and_failed_turns_are_still_sent():
    backend, memory = script(OSLO, errors.BackendError("down"), "Cold"), Latest()
    chat = Chat(memory=memory, tools=[weather])
    chat.append("I am in Oslo.")
    with pytest.raises(errors.BackendError):
        ot.run(chat("Weather?"))
    ot.run(chat())
    assert roles(backend.requests[-1].messages) == ["user", "user", "assistant", "tool"]
    assert memory.exchanges == [chat.history]


def test_a_sync_tool_leaves_the_loop_free():
    script(ToolCall("where"), "Done")
    turn = ot.run(Chat().turn("Go", tools=[tool(lambda: threading.get_ident(), name="where")]))
    assert type(turn.tool_results[0]) is int and turn.tool_results != [threading.get_ident()]


def test_a_fork_gets_a_memory_of_its_own():
    backend, chat = script("1", "2", "3"), Chat(memory=ChatMemory())
    ot.run(chat("shared"))
    ot.run(chat.fork()("aside"))
    ot.run(chat("main"))
    assert [texts(request.messages)[::2] for request in backend.requests[1:]] == [
        ["shared", "aside"],
        ["shared", "main"],
    ]


def test_a_misspelt_setting_is_named():
    with pytest.raises(TypeError, match="Did you mean 'backend'"):
        Chat(bakend="echo")
