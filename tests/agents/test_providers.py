"""The loop through the real SDKs, against servers that refuse a broken history."""

import pytest

from onetwo_py import ot
from onetwo_py.agents import AgentBot, Chat, ToolBot, converse, respond_to_user, tool
from onetwo_py.core import errors
from onetwo_py.core.content import Chunk
from tests.agents.helpers import results, weather
from tests.standins import Fail, GeminiStandIn, OpenAIStandIn, Say

OSLO, LIMA = ("weather", {"city": "Oslo"}), ("weather", {"city": "Lima"})


@pytest.fixture(params=["chat", "responses", "gemini"])
def server(request):
    is_gemini = request.param == "gemini"
    with GeminiStandIn() if is_gemini else OpenAIStandIn() as server:
        server.backend(**{} if is_gemini else {"api": request.param}).register()
        yield server


def test_a_503_after_a_tool_repeats_the_request_and_not_the_tool(server):
    ran = []
    server.script(Say(calls=[("pay", {})]), Fail(503, retry_after=0), "Paid")
    turn = ot.run(converse("Go", tools=[tool(lambda: ran.append(1), name="pay")]))
    assert (turn.text, ran) == ("Paid", [1])
    assert server.bodies[1] == server.bodies[2]


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize("call", [("weather", '{"ci'), ("weather", "null"), ("weather", "[1]")])
def test_a_history_with_unreadable_arguments_is_accepted(api, call):
    with OpenAIStandIn() as server:
        server.script(Say(calls=[call, ("missing", {})]), "Sorry")
        chat = Chat(backend=server.backend(api=api), tools=[weather])
        assert ot.run(chat("Go")) == "Sorry"
    assert [result.is_error for result in results(chat.history)] == [True, True]


def test_a_streamed_turn_has_the_transcript_of_a_plain_one(server):
    server.script(*[Say("Let me look.", calls=[OSLO, LIMA]), "It is cold."] * 2)
    plain, streamed = Chat(tools=[weather]), Chat(tools=[weather])
    ot.run(plain("Go"))
    assert "".join(ot.stream(streamed("Go"))) == "Let me look.\n\nIt is cold."
    assert str(streamed) == str(plain)


def test_a_chat_goes_on_after_every_kind_of_ending(server):
    photo = tool(lambda: Chunk(b"\x89PNG", "image/png"), name="photo")
    chat = Chat("Be brief.", tools=[weather, photo])
    server.script(Say(calls=[OSLO]), Say(calls=[LIMA]))
    with pytest.raises(errors.StepLimitError):
        ot.run(chat("A limit", max_llm_requests=2))
    server.script(Say(calls=[("photo", {}), OSLO]), Say(calls=[("final_answer", {"value": 3})]))
    assert ot.run(chat("An image, and a type", response_format=int)) == 3
    server.script(Say(calls=[("respond_to_user", {"response": ""})]))
    assert ot.run(chat("An empty ending", tools=[respond_to_user])) == ""
    server.script("")
    assert ot.run(chat("An empty reply")) == ""
    assert ot.run(chat("Still there?")) == "Echo: Still there?"


def test_the_bots_requests_are_accepted(server):
    server.script(Say(calls=[OSLO]), Say(calls=[LIMA, OSLO]), "Cold")
    assert ot.run(ToolBot([weather])("Go"))() == weather("Oslo")
    assert ot.run(AgentBot([weather, respond_to_user])("Go")) == "Cold"


def test_a_thought_signature_goes_back_unchanged_through_the_cache_and_a_file(tmp_path):
    def signatures(body):
        parts = [part for content in body["contents"] for part in content["parts"]]
        return [part["thoughtSignature"] for part in parts if "thoughtSignature" in part]

    with GeminiStandIn() as server:
        server.script(Say(calls=[OSLO, LIMA]), "Cold")
        for _ in range(2):
            backend = server.backend("gemini-3.5-flash", cache=tmp_path / "run.db")
            chat = Chat(backend=backend, tools=[weather])
            ot.run(chat("Go"))
            backend.cache.close()
        assert chat.usage.spent_requests == 0
        chat.save(tmp_path / "chat.json")
        loaded = Chat.load(tmp_path / "chat.json", backend=server.backend("gemini-3.5-flash"))
        ot.run(loaded("And now?", tools=[weather]))
    _, direct, restored = map(signatures, server.bodies)
    assert direct and restored[: len(direct)] == direct
    assert server.key not in (tmp_path / "chat.json").read_text() + repr(chat)
