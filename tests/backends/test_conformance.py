"""What every backend does alike, so that a strategy never needs to know which one it has."""

import json
import math
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import NotConfiguredError, OptionError, TruncatedError, UnsupportedError
from tests.standins import GeminiStandIn, OpenAIStandIn, Say

COUNTING = "1, 2, 3, 4, 5,"
NUMBERS = "".join(f" {n}," for n in range(6, 60))
QUESTION = "Name three cities in France."


@dataclass
class Subject:
    """A way to make a backend. `tell` scripts the next reply, where there is no real model."""

    make: Callable
    tell: Callable
    can: set


def hosted(server, can, **settings):
    def tell(text="", calls=(), cut=False):
        if calls and settings.get("api") == "completions":
            tagged = json.dumps([{"name": name, "arguments": args} for name, args in calls])
            text, calls = f"<tool_call>{tagged}</tool_call>", ()
        server.script(Say(text, calls=calls, finish="length" if cut else "stop"))

    with server:
        yield Subject(lambda **common: server.backend(**settings, **common), tell, can)


def fake():
    script = []

    def tell(text="", calls=(), cut=False):
        calls = [ot.ToolCall(*call) for call in calls]
        script.append(ot.Reply(text, tool_calls=calls, finish_reason="length" if cut else None))

    def answer(request):
        return script.pop(0) if script else f"Echo: {request.prompt}"

    yield Subject(lambda **common: FakeBackend(answer, **common), tell, {"count", "prefix"})


def local(model):
    from onetwo_py.backends import LocalBackend

    def make(**common):
        return LocalBackend(model, **{"temperature": 0, **common})

    yield Subject(make, lambda *args, **kwargs: None, {"count", "prefix", "score", "pickle"})


SUBJECTS = {
    "openai-responses": lambda: hosted(OpenAIStandIn(), {"count", "pickle"}),
    "openai-chat": lambda: hosted(OpenAIStandIn(), {"count", "pickle"}, api="chat"),
    "vllm-chat": lambda: hosted(OpenAIStandIn("vllm"), {"prefix", "score", "pickle"}),
    "vllm-completions": lambda: hosted(
        OpenAIStandIn("vllm"), {"prefix", "score", "pickle"}, api="completions"
    ),
    "gemini": lambda: hosted(GeminiStandIn(), {"count", "pickle"}),
    "fake": fake,
    "smollm2": lambda: local("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "distilgpt2": lambda: local("distilbert/distilgpt2"),
}
REAL = ("smollm2", "distilgpt2")


@pytest.fixture(
    params=[pytest.param(name, marks=[pytest.mark.model] * (name in REAL)) for name in SUBJECTS]
)
def subject(request):
    for made in SUBJECTS[request.param]():
        made.make(max_tokens=16).register()
        yield made


def test_a_reply_has_text_usage_and_a_turn_for_the_history(subject):
    subject.tell(" 6, 7.")
    reply, trace = ot.run(llm.generate_text.reply(COUNTING), enable_tracing=True)
    assert reply.text.lstrip().startswith("6, 7")
    assert reply.message.role == "assistant"
    assert min(reply.usage.input_tokens, reply.usage.output_tokens) > 0
    assert trace.usage == reply.usage
    assert trace.usage.requests == 1
    assert ot.Reply.from_json(json.loads(json.dumps(reply.to_json()))) == reply


def test_the_preview_is_the_request_that_is_then_made(subject):
    call = llm.chat([ot.Message("system", "Be brief."), ot.Message("user", COUNTING)])
    (previewed,) = ot.preview(call)
    _, trace = ot.run(call, enable_tracing=True)
    assert trace.requests == [previewed]
    assert "Be brief." in previewed.prompt
    assert COUNTING in previewed.prompt


@pytest.mark.parametrize("builtin", [llm.generate_text, llm.instruct], ids=lambda slot: slot.name)
def test_streaming_changes_nothing_but_when_the_text_arrives(subject, builtin):
    subject.tell("Où ça? 巴黎, Lyon et Nice.")
    subject.tell("Où ça? 巴黎, Lyon et Nice.")
    whole = ot.run(builtin.reply(QUESTION + " Paris,"))
    pieces = list(stream := ot.stream(builtin.reply(QUESTION + " Paris,")))
    assert len(pieces) > 1
    assert "".join(pieces) == whole.text
    assert stream.result == whole


@pytest.mark.parametrize("streamed", [False, True])
def test_text_ends_before_the_first_of_any_number_of_stops(subject, streamed):
    subject.tell(" 6, 7, 8, 9")
    call = llm.generate_text(COUNTING, stop=[*"abcdefg", "9", ", 8"])
    assert ("".join(ot.stream(call)) if streamed else ot.run(call)) == " 6, 7"


def test_text_cut_at_the_callers_cap_is_returned_and_says_so(subject):
    subject.tell(NUMBERS[:20], cut=True)
    reply = ot.run(llm.generate_text.reply(COUNTING))
    assert reply.finish_reason == "length"
    assert reply.text.startswith(" 6, 7")


def test_an_object_cut_at_the_cap_is_an_error_that_keeps_the_text(subject):
    subject.tell('{"words": ["a", ', cut=True)
    words = {"type": "array", "items": {"type": "string"}, "minItems": 40}
    schema = {"type": "object", "properties": {"words": words}, "required": ["words"]}
    with pytest.raises(TruncatedError) as raised:
        ot.run(llm.chat("List words.", schema=schema))
    assert raised.value.text.lstrip().startswith("{")


@dataclass
class Verdict:
    mood: Literal["glad", "sad"]
    sure: bool = True


def test_an_object_has_the_type_that_was_asked_for(subject):
    subject.tell('{"mood": "glad", "sure": true}')
    verdict = ot.run(llm.generate_object("I love this!", Verdict, max_tokens=40, max_attempts=1))
    assert isinstance(verdict, Verdict)
    assert verdict.mood in ("glad", "sad")


def weather(city: Literal["Paris", "Oslo"]):
    """The weather in a city."""


def test_a_tool_is_called_and_its_result_goes_back(subject):
    subject.tell(calls=[("weather", {"city": "Paris"})])
    history = [ot.Message("user", "What is the weather in Paris?")]
    reply = ot.run(llm.chat.reply(history, tools=[weather], tool_choice="weather", max_tokens=60))
    call = reply.tool_calls[0]
    assert (call.name, reply.finish_reason) == ("weather", "tool_calls")
    assert call.arguments["city"] in ("Paris", "Oslo")
    results = [ot.ToolResult(each.id, "Hail at noon") for each in reply.tool_calls]
    history += [reply.message, ot.Message("tool", results)]
    (request,) = ot.preview(llm.chat(history, tools=[weather]))
    assert "Hail at noon" in request.prompt
    subject.tell("It hails.")
    assert ot.run(llm.chat.reply(history, tools=[weather], tool_choice="none")).tool_calls == []


def test_a_prefix_is_continued_or_refused(subject):
    subject.tell(" 6, 7.")
    call = llm.instruct("Count to twenty.", assistant_prefix=COUNTING)
    if "prefix" in subject.can:
        assert ot.run(call).startswith(" 6, 7")
    else:
        with pytest.raises(UnsupportedError, match="prefix"):
            ot.run(call)


def test_select_works_with_scores_or_without(subject):
    prompt, options = "The capital of France is", [" Bananaville", " Paris"]
    if "score" in subject.can:
        wrong, right = ot.run(llm.score_text(prompt, options))
        assert wrong < right < 0
    else:
        with pytest.raises(NotConfiguredError, match="score_text"):
            ot.run(llm.score_text(prompt, options))
        subject.tell('{"value": "Paris"}')
    assert ot.run(llm.select(prompt, options)) == " Paris"


def test_concurrent_embeddings_come_back_in_order(subject):
    texts = ["the cat sat on the mat", "tax law is hard", "the cat sat on a rug"]
    mat, law, rug = together = ot.run(ot.parallel(*map(llm.embed, texts)))
    assert math.dist(mat, rug) < math.dist(mat, law)
    for text, vector in zip(texts, together, strict=True):
        assert ot.run(llm.embed(text)) == pytest.approx(vector, abs=1e-4)


def test_longer_text_counts_more_tokens(subject):
    if "count" in subject.can:
        assert 0 < ot.run(llm.count_tokens("Hello")) < ot.run(llm.count_tokens(QUESTION))
    else:
        with pytest.raises(NotConfiguredError, match="count_tokens"):
            ot.run(llm.count_tokens("Hello"))


def test_a_cache_replays_a_reply_streamed_or_not(subject, tmp_path):
    first = subject.make(max_tokens=16, cache=tmp_path / "run.db")
    paid = ot.run(ot.with_backend(llm.generate_text.reply(COUNTING), first))
    again = subject.make(max_tokens=16, cache=tmp_path / "run.db")
    stream = ot.stream(ot.with_backend(llm.generate_text.reply(COUNTING), again))
    assert "".join(stream) == paid.text
    assert (stream.result, stream.result.cached, paid.cached) == (paid, True, False)
    first.cache.close()
    again.cache.close()


def test_a_misspelt_option_is_named(subject):
    with pytest.raises(OptionError, match="temperature"):
        subject.make(temprature=0)
    with pytest.raises(OptionError, match="max_tokens"):
        ot.run(llm.instruct(QUESTION, max_token=20))


def test_a_used_backend_can_be_copied_to_another_process(subject):
    backend = subject.make(max_tokens=16) if "pickle" in subject.can else FakeBackend(["A", "A"])
    before = ot.run(ot.with_backend(llm.generate_text(COUNTING), backend))
    copy = pickle.loads(pickle.dumps(backend))
    assert ot.run(ot.with_backend(llm.generate_text(COUNTING), copy)) == before
