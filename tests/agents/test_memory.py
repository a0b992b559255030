"""Chat memory: chains and trees, what is recalled, and what is stored."""

import json
import random
import re
from pathlib import Path

import pytest

from onetwo_py import ot
from onetwo_py.agents import (
    AgentBot,
    Chat,
    ChatMemory,
    LinearNodeSelector,
    LLMNodeSelector,
    SimpleBot,
)
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import BackendError, FormatError
from onetwo_py.core.request import estimate_tokens
from onetwo_py.ot import Chunk, Message, Thinking, ToolCall, ToolResult
from onetwo_py.retrieval import Index

SIGNED = ToolCall("weather", {"city": "Oslo"}, "1", {"gemini": {"signature": b"\x00\xff"}})
WITH_TOOLS = [
    Message("user", "Oslo or Lima?"),
    Message("assistant", [Thinking("Both."), SIGNED, ToolCall("weather", {"city": "Lima"}, "2")]),
    Message("tool", ToolResult("1", "rain")),
    Message("tool", ToolResult("2", "sun")),
    Message("assistant", "Lima."),
]


def filled(selector, *questions):
    memory = ChatMemory(node_selector=selector)
    for question in questions:
        ot.run(memory.append(question, "ok"))
    return memory


def recalled(memory, query=""):
    return [m.text for m in ot.run(memory.retrieve(query)) if m.role == "user"]


def by_first_word(prompt, options):
    """Stands for a model that continues the latest exchange that opens with the same word."""
    topic = re.search(r'now says "(\w+)', prompt)[1]
    found = re.findall(rf'(exchange \d+): the user said "{topic}.*\((\d*)', prompt)
    return min(found, key=lambda pair: int(pair[1] or 1))[0] if found else options[-1]


@pytest.fixture
def backend():
    pytest.importorskip("numpy")
    (fake := FakeBackend(lambda request: "ok")).register()
    llm.select.configure(by_first_word)
    return fake


def test_a_chain_recalls_the_latest_whole_exchanges():
    assert recalled(filled(LinearNodeSelector(5), *"abcd")) == ["c", "d"]
    memory = filled(LinearNodeSelector(None, max_tokens=40), "a", "long " * 50, "c", "d")
    assert recalled(memory) == ["c", "d"]
    assert [node.parent for node in memory.nodes] == [None, 0, 1, 2]


def test_every_way_to_append_gives_the_same_exchange():
    asked, told = Message("user", "Hi"), Message("assistant", "Hello")
    dicts = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    for calls in (
        [("Hi", "Hello")],
        [(asked, told)],
        [("Hi", ot.Reply("Hello"))],
        [(dicts,)],
        [("Hi",), (told,)],
    ):
        memory = ChatMemory()
        for arguments in calls:
            ot.run(memory.append(*arguments))
        assert [node.messages for node in memory.nodes] == [(asked, told)]


def test_a_late_reply_hangs_from_its_own_question():
    memory = ChatMemory()
    first = ot.run(memory.append("one?"))
    ot.run(memory.append("two?", "2"))
    ot.run(memory.append(Message("assistant", "1"), to=first))
    assert [(node.question, node.reply) for node in memory.nodes] == [("one?", "1"), ("two?", "2")]


@pytest.mark.parametrize("cut", range(1, 6))
def test_a_call_and_its_result_stay_or_go_together_at_every_cut_and_limit(cut):
    limits = [{"max_messages": n} for n in range(2, 12)] + [
        {"max_tokens": n} for n in range(1, 200)
    ]
    sizes = set()
    for limit in limits:
        memory = ChatMemory(LinearNodeSelector(**limit))
        for message in WITH_TOOLS + WITH_TOOLS[:cut]:
            ot.run(memory.append(message))
        sent = ot.run(memory.retrieve())
        calls = [call.id for message in sent for call in message.tool_calls]
        assert calls == [result.call_id for message in sent for result in message.tool_results]
        assert not sent or sent[0].role == "user"
        assert len(sent) <= limit.get("max_messages", 20)
        assert estimate_tokens(sent) <= limit.get("max_tokens", 999)
        sizes.add(len(calls))
    assert sizes == ({0, 2, 4} if cut > 3 else {0, 2})


def test_an_exchange_with_too_many_calls_keeps_its_question_and_answer():
    ot.run((memory := ChatMemory(LinearNodeSelector(4))).append(WITH_TOOLS))
    assert ot.run(memory.retrieve()) == [WITH_TOOLS[0], WITH_TOOLS[-1]]


@pytest.mark.parametrize("make", [Chat, SimpleBot, lambda **setup: AgentBot([], **setup)])
def test_chats_and_bots_send_what_the_memory_recalls(make):
    backend = FakeBackend(["1", "2", "3"])
    bot = make(memory=ChatMemory(LinearNodeSelector(2)), backend=backend)
    for question in "abc":
        ot.run(bot(question))
    assert [m.text for m in backend.requests[2].messages if m.role != "system"] == ["b", "2", "c"]


def test_a_tree_recalls_what_is_relevant_with_its_path_in_order_and_once(backend):
    said = [
        "bread flour",
        "bike chain",
        "bread yeast",
        "bike brakes",
        "bread oven crust",
        "tax form",
    ]
    memory = filled(LLMNodeSelector(k=2), *said)
    assert [node.parent for node in memory.nodes] == [None, None, 0, 1, 2, None]
    assert recalled(memory, "oven crust yeast") == [said[0], said[2], said[4], said[5]]
    memory.node_selector = LLMNodeSelector(k=1, recent=0, max_messages=4)
    assert recalled(memory, "oven crust") == [said[2], said[4]]


def test_the_candidates_are_bounded_and_still_reach_an_old_thread(backend):
    memory = filled(LLMNodeSelector(max_candidates=4), "bread yeast", *(f"t{n}" for n in range(20)))
    _, trace = ot.run(memory.append("bread yeast " + "x" * 9000, "ok"), enable_tracing=True)
    [choice] = [span for span in trace.walk() if span.name == "select"]
    assert (len(choice.inputs["options"]), memory.nodes[-1].parent) == (5, 0)
    assert len(choice.inputs["prompt"]) < 1000


def test_a_turn_embeds_nothing_twice(backend):
    bot = SimpleBot(memory=ChatMemory(LLMNodeSelector(max_candidates=2)))
    for n in range(6):
        ot.run(bot(f"topic{n}"))
    texts = [text for r in backend.requests if r.builtin == "embed" for text in r.input]
    assert len(texts) == len(set(texts)) == 10


def test_the_choice_is_made_by_a_chat_model_and_is_not_streamed():
    FakeBackend(["1", "2", '{"value": "a new topic"}', "3", '{"value": "exchange 2"}']).register()
    bot = SimpleBot(memory=(memory := ChatMemory(LLMNodeSelector(embed=False))))
    assert ["".join(ot.stream(bot(question))) for question in "abc"] == ["1", "2", "3"]
    assert [node.parent for node in memory.nodes] == [None, None, 0]


def test_a_failed_choice_does_not_lose_the_reply():
    FakeBackend(["1", "2", BackendError("Down.")]).register()
    bot = SimpleBot(memory=(memory := ChatMemory(LLMNodeSelector(embed=False))))
    ot.run(bot("a"))
    with pytest.warns(UserWarning, match="Down"):
        assert ot.run(bot("b")) == "2"
    assert [(node.parent, node.reply) for node in memory.nodes] == [(None, "1"), (0, "2")]


def test_turns_at_once_keep_their_own_replies(backend):
    FakeBackend(lambda request: request.messages[-1].text.upper()).register()
    llm.select.configure(by_first_word)
    bot = SimpleBot(memory=(memory := ChatMemory(LLMNodeSelector())))
    questions = [f"t{random.Random(n).randrange(3)} number {n}" for n in range(20)]
    ot.run(ot.map(bot, questions, concurrency=5))
    assert sorted((n.question, n.reply) for n in memory.nodes) == sorted(
        (question, question.upper()) for question in questions
    )


def test_memories_share_an_index_without_seeing_each_other_or_paying_again(backend, tmp_path):
    def selector():
        return LLMNodeSelector(recent=0, index=Index(tmp_path / "i.db", embed=True))

    ann, bob = filled(selector(), "pin is 1234"), filled(selector(), "bike chain")
    assert (recalled(ann, "pin"), recalled(bob, "pin")) == (["pin is 1234"], ["bike chain"])
    ann.save(tmp_path / "ann.json")
    backend.requests.clear()
    assert recalled(ChatMemory.load(tmp_path / "ann.json", selector()), "pin") == ["pin is 1234"]
    assert [request.prompt for request in backend.requests] == ["pin"]


def test_a_preview_and_a_copy_leave_the_memory_as_it_was():
    memory = filled(LLMNodeSelector(embed=False, recent=0), "bread")
    ot.preview(memory.append("bike", "ok"), ['{"value": "a new topic"}'])
    assert "bread" in ot.preview(SimpleBot(memory=memory)("More bread?"))[0].prompt
    ot.run(memory.copy().append("tax", "ok", to=memory.nodes[0]))
    assert (len(memory.nodes), recalled(memory, "bread")) == (1, ["bread"])


def test_saving_and_loading_lose_nothing(backend, tmp_path):
    memory = filled(LLMNodeSelector(k=3, max_tokens=900), "Oslo trip", "bike \ud800")
    ot.run(memory.append([*WITH_TOOLS, Message("user", ["bike ", Chunk(b"\x89", "image/png")])]))
    memory.save(tmp_path / "m.json")
    loaded = ChatMemory.load(tmp_path / "m.json")
    assert (loaded.nodes, loaded.node_selector) == (memory.nodes, memory.node_selector)
    assert [node.parent for node in loaded.nodes] == [None, None, 0, 1]


SAMPLE = Path(__file__).parents[1] / "samples" / "memory-v1.json"


def test_the_version_1_sample_opens():
    memory = ChatMemory.load(SAMPLE)
    assert [node.parent for node in memory.nodes] == [None, None, 0]
    assert (list(memory.nodes[0].messages), memory.node_selector.k) == (WITH_TOOLS, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade"),
        ({"nodes": [{"parent": 0, "messages": []}]}, "wrong parent"),
        ({"nodes": [{"parent": None, "messages": ["text"]}]}, "wrong parent or message"),
        ({"nodes": None}, "damaged"),
        ({"selector": {"kind": "linear", "max_messages": "all"}}, "damaged"),
    ],
)
def test_a_newer_or_damaged_file_is_refused(change, message, tmp_path):
    (path := tmp_path / "m.json").write_text(json.dumps(json.loads(SAMPLE.read_bytes()) | change))
    with pytest.raises(FormatError, match=message):
        ChatMemory.load(path)


def test_a_selector_of_your_own_is_asked_for_again(tmp_path):
    class Own(LinearNodeSelector):
        pass

    filled(Own(), "a").save(tmp_path / "m.json")
    with pytest.raises(ValueError, match="selector of your own"):
        ChatMemory.load(tmp_path / "m.json")
    assert recalled(ChatMemory.load(tmp_path / "m.json", Own())) == ["a"]


def test_the_tree_draws_as_mermaid_with_text_kept_as_text():
    memory = ChatMemory()
    ot.run(memory.append(WITH_TOOLS))
    ot.run(memory.append('"]\n<b>```', ""))
    assert memory.to_mermaid().split("\n    ") == [
        "flowchart TD",
        'q0["Oslo or Lima?"] -->|"weather"| a0("Lima.")',
        'q1["#34;#93; #60;b#62;#96;#96;#96;"] --> a1("…")',
        "a0 --> q1",
    ]
