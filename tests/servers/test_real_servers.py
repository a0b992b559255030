"""The hosted backends against servers that other people wrote, with a real model behind them."""

import math
from dataclasses import dataclass
from typing import Literal

import pytest

from onetwo_py import ot
from onetwo_py.agents import converse
from onetwo_py.backends import GeminiBackend, OpenAIBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import AuthError, BackendError, ContextLengthError, UnsupportedError

from .running import KEY, MODEL

pytestmark = pytest.mark.servers

CAPITAL = "What is the capital of France?"
COUNTING = "Continue this list: 1, 2, 3, 4, 5,"


@pytest.fixture
def use(request):
    """Registers the backend for an API, starting only the servers that it needs."""

    def register(api, **settings):
        settings = {"api_key": KEY, "temperature": 0, "max_tokens": 40, **settings}
        if api == "gemini":
            url = request.getfixturevalue("gemini_url")
            backend = GeminiBackend(MODEL, base_url=url, **settings)
        else:
            settings = {"server": "llama.cpp", **settings}
            url = request.getfixturevalue("chat_url")
            backend = OpenAIBackend(MODEL, base_url=url, api=api, **settings)
        backend.register()

    return register


every_api = pytest.mark.parametrize("api", ["chat", "responses", "completions", "gemini"])


@every_api
def test_a_question_is_answered_whole_and_streamed(use, api):
    use(api)
    call = llm.chat.reply([ot.Message("system", "Be brief."), CAPITAL], max_tokens=16)
    pieces = list(stream := ot.stream(call))
    assert len(pieces) > 1
    assert "".join(pieces) == stream.result.text
    for reply in (stream.result, ot.run(call)):
        assert "Paris" in reply.text
        assert min(reply.usage.input_tokens, reply.usage.output_tokens) > 0


@every_api
def test_stops_and_caps_end_the_text(use, api):
    use(api)
    prompt = "Write a long essay on the history of Rome. Essay: Rome was founded"
    cut = ot.run(llm.generate_text.reply(prompt, max_tokens=16))
    assert (cut.finish_reason, cut.usage.output_tokens) == ("length", 16)
    stopped = ot.run(llm.generate_text.reply(prompt, stop=[" the ", ","]))
    assert (stopped.finish_reason, bool(stopped.text)) == ("stop", True)
    assert " the " not in stopped.text
    assert "," not in stopped.text


@dataclass
class Person:
    name: str
    age: int
    role: Literal["pilot", "baker"] = "baker"


@pytest.mark.parametrize("api", ["chat", "gemini"])
def test_a_schema_is_enforced(use, api):
    use(api)
    call = llm.generate_object("Extract: Ada is a 36-year-old pilot.", Person, max_attempts=1)
    person = ot.run(call)
    assert (person.name, person.age) == ("Ada", 36)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses", "gemini"])
def test_the_model_calls_a_tool_and_answers_from_its_result(use, api, streamed):
    asked = []

    def weather(city: str) -> str:
        """The weather in a city."""
        asked.append(city)
        return "17 degrees and sunny"

    use(api, max_tokens=60)
    call = converse("What is the weather in Paris?", tools=[weather])
    if streamed:
        list(stream := ot.stream(call))
    turn = stream.result if streamed else ot.run(call)
    assert asked == ["Paris"]
    assert "17" in turn.text


def test_a_prefix_is_continued_and_not_repeated(use):
    use("chat")
    call = llm.instruct("Count to ten.", assistant_prefix="1, 2, 3, 4,", max_tokens=6)
    assert ot.run(call) == "".join(ot.stream(call)) == " 5, 6,"


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_log_probabilities_cover_the_text(use, api):
    use(api)
    reply = ot.run(llm.generate_text.reply(COUNTING, logprobs=True, max_tokens=4))
    assert "".join(each.token for each in reply.logprobs) == reply.text
    assert all(each.logprob <= 0 for each in reply.logprobs)


def test_scoring_is_refused_since_echo_is_ignored_and_select_still_works(use):
    use("completions", server=None)
    with pytest.raises(UnsupportedError, match="cannot score"):
        ot.run(llm.score_text("The capital of France is", [" Paris", " Berlin"]))
    use("chat")
    assert ot.run(llm.select(CAPITAL, ["Berlin", "Paris"])) in ("Berlin", "Paris")


def test_the_servers_refusals_are_told_apart(use):
    use("chat")
    with pytest.raises(ContextLengthError):
        ot.run(llm.chat("word " * 5000))
    use("chat", api_key="the-wrong-key")
    with pytest.raises(AuthError):
        ot.run(llm.chat(CAPITAL))


def test_the_proxy_counts_tokens_and_names_an_unknown_model(use, gemini_url):
    use("gemini")
    assert 0 < ot.run(llm.count_tokens("Hello")) < ot.run(llm.count_tokens(CAPITAL))
    GeminiBackend("misspelt", base_url=gemini_url, api_key=KEY).register()
    with pytest.raises(BackendError, match="Invalid model name"):
        ot.run(llm.chat(CAPITAL))


def test_embeddings_mean_something_and_a_long_input_fails_alone(embeddings_url):
    OpenAIBackend(MODEL, base_url=embeddings_url, api_key=KEY, embed_model="minilm").register()
    texts = ["A kitten naps.", "word " * 2000, "A cat sleeps.", "Taxes are due."]
    kitten, long, cat, taxes = ot.run(ot.parallel(*map(llm.embed, texts), return_exceptions=True))
    assert isinstance(long, ContextLengthError)
    assert len(cat) == 384
    assert math.dist(cat, kitten) < math.dist(cat, taxes)
