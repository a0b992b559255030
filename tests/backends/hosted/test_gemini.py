"""The particulars of Gemini."""

import json

import pytest

from onetwo_py import ot
from onetwo_py.builtins import llm
from onetwo_py.core.errors import BackendError, BlockedError, TruncatedError, UnsupportedError
from tests.standins import Raw, Say
from tests.standins.gemini import signature

WEATHER = ot.ToolSpec("weather", "", {"type": "object", "properties": {}})
CALLS = [("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})]


def reply_to(call, streamed):
    if not streamed:
        return ot.run(call)
    list(stream := ot.stream(call))
    return stream.result


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("name", ["run.db", "run.jsonl"])
def test_a_signature_survives_the_cache_and_json(gemini, tmp_path, streamed, name):
    gemini.script(Say(calls=CALLS))
    for _ in range(2):
        backend = gemini.backend(cache=tmp_path / name)
        reply = reply_to(ot.with_backend(llm.chat.reply("Hi", tools=[WEATHER]), backend), streamed)
        backend.cache.close()
    assert reply.cached
    loaded = ot.Message.from_json(json.loads(json.dumps(reply.message.to_json())))
    results = [ot.Message("tool", ot.ToolResult(call.id, "Snow")) for call in loaded.tool_calls]
    ot.run(llm.chat(["Hi", loaded, *results], tools=[WEATHER]))
    _, calls, answers = gemini.bodies[-1]["contents"]
    assert [part.get("thoughtSignature") for part in calls["parts"]] == [signature(CALLS[0]), None]
    assert len(answers["parts"]) == 2


@pytest.mark.parametrize("streamed", [False, True])
def test_a_plain_answers_signature_goes_back_and_its_thinking_does_not(gemini, streamed):
    gemini.script(Say("It is so.", thinking="Hmm"))
    ot.run(llm.chat(["Hi", reply_to(llm.chat.reply("Hi"), streamed), "Sure?"]))
    signed = {"text": "It is so.", "thoughtSignature": signature("It is so.")}
    assert gemini.bodies[-1]["contents"][1]["parts"] == [signed]


def test_a_calls_own_id_goes_back_and_a_failed_tool_is_an_error(gemini):
    part = {"functionCall": {"name": "weather", "id": "fc-7"}}
    gemini.script(Raw(json.dumps({"candidates": [{"content": {"parts": [part]}}]}).encode()))
    reply = ot.run(llm.chat.reply("Hi", tools=[WEATHER]))
    ot.run(llm.chat(["Hi", reply, ot.Message("tool", ot.ToolResult("fc-7", "No", is_error=True))]))
    result = {"name": "weather", "id": "fc-7", "response": {"error": "No"}}
    assert gemini.bodies[-1]["contents"][-1]["parts"] == [{"functionResponse": result}]


def test_system_text_and_options_take_geminis_names(gemini):
    messages = [ot.Message("system", "Be brief."), "Hi", ot.Message("system", "In French.")]
    ot.run(llm.chat(messages, top_k=3, seed=1, reasoning_effort="high", stop=list("uvwxyz")))
    (body,) = gemini.bodies
    assert body["systemInstruction"] == {"parts": [{"text": "Be brief."}, {"text": "In French."}]}
    thinking = {"thinkingConfig": {"thinkingLevel": "HIGH"}}
    assert body["generationConfig"] == {
        "topK": 3,
        "seed": 1,
        "stopSequences": list("uvwxy"),
        **thinking,
    }


@pytest.mark.parametrize("model", ["gemini-4-neon", "gemini-3.6-flash", "gemini-3.5-flash-lite"])
def test_a_model_that_would_ignore_the_temperature_refuses_it(gemini, model):
    gemini.backend(model).register()
    with pytest.raises(UnsupportedError, match="ignores temperature"):
        ot.run(llm.chat("Hi", temperature=0))
    gemini.backend("gemini-3.5-flash").register()
    assert ot.run(llm.chat("Hi", temperature=0)) == "Echo: Hi"


def test_aliases_work_and_the_environment_can_choose_the_version(gemini, monkeypatch):
    assert ot.run(ot.with_backend(llm.chat("Hi"), gemini.backend("gemini-flash-latest")))
    monkeypatch.setenv("GOOGLE_GENAI_API_VERSION", "v1")
    ot.run(ot.with_backend(llm.chat("Hi"), gemini.backend("models/standin")))
    assert gemini.received[-1].path == "/v1/models/standin:generateContent"


@pytest.mark.parametrize("streamed", [False, True])
def test_an_unfinished_reply_is_an_error_and_no_further_request_is_paid_for(gemini, streamed):
    kinds = {
        "CONTINUATION": TruncatedError,
        "RECITATION": BlockedError,
        "IMAGE_SAFETY": BlockedError,
        "MALFORMED_FUNCTION_CALL": BackendError,
    }
    for reason, kind in kinds.items():
        gemini.script(Say("So far", finish=reason))
        with pytest.raises(kind, match=reason):
            reply_to(llm.chat("Hi", max_tokens=20), streamed)
    assert len(gemini.bodies) == len(kinds)


@pytest.mark.parametrize("messages", ["", ot.Message("system", "Be brief.")])
def test_there_must_be_something_to_answer(gemini, messages):
    with pytest.raises(ValueError, match="user's turn"):
        ot.run(llm.chat(messages))


def test_an_image_can_be_embedded(gemini):
    call = llm.embed(ot.Chunk(b"\xfb\xff", "image/png"))
    assert len(ot.run(call)) == 32
    assert gemini.bodies == [ot.preview(call)[0].body]
