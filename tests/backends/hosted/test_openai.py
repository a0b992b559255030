"""The particulars of OpenAI's APIs, and of the servers that imitate them."""

import json

import pytest

from onetwo_py import ot
from onetwo_py.backends import OpenAIBackend
from onetwo_py.backends.openai import Server
from onetwo_py.builtins import llm
from onetwo_py.core.errors import BackendError, TruncatedError, UnsupportedError
from tests.standins import OpenAIStandIn, Raw, Say

WEATHER = ot.ToolSpec("weather", "", {"type": "object", "properties": {}})


def body_of(backend, call):
    return ot.preview(ot.with_backend(call, backend))[0].body


def answered(reply):
    results = [ot.ToolResult(call.id, "Snow") for call in reply.tool_calls]
    return llm.chat(["Hi", reply.message, ot.Message("tool", results)], tools=[WEATHER])


def raw(data):
    return Raw(json.dumps(data).encode())


@pytest.mark.parametrize(
    ("url", "api", "server"),
    [
        (None, "responses", "openai"),
        ("https://eu.api.openai.com/v1", "responses", "openai"),
        ("https://mine.openai.azure.com/openai/v1", "chat", "azure"),
        ("https://openrouter.ai/api/v1", "chat", "openrouter"),
        ("http://localhost:11434/v1", "chat", "ollama"),
        ("https://api.openai.com.example/v1", "chat", "generic"),
    ],
)
def test_the_address_picks_the_api_and_the_quirks(url, api, server):
    backend = OpenAIBackend("model", base_url=url)
    assert (backend.api, backend.server.name) == (api, server)


@pytest.mark.parametrize(
    ("settings", "option"),
    [
        ({}, {"seed": 1}),
        ({}, {"top_k": 5}),
        ({}, {"max_tokens": 15}),
        ({"api": "chat"}, {"top_k": 5}),
        ({"server": "ollama"}, {"tools": [WEATHER], "tool_choice": "required"}),
        ({"server": "anthropic"}, {"seed": 1}),
        ({"server": "anthropic"}, {"temperature": 1.5}),
    ],
)
def test_what_would_be_refused_or_ignored_is_not_sent(settings, option):
    with pytest.raises(UnsupportedError, match=list(option)[-1]):
        body_of(OpenAIBackend("model", **settings), llm.chat("Hi", **option))


def test_a_server_that_ignores_schemas_reads_them_in_the_prompt():
    body = body_of(OpenAIBackend("m", server="anthropic"), llm.chat("Hi", schema={"title": "Odd"}))
    assert "response_format" not in body
    assert "Odd" in body["messages"][0]["content"]


def test_the_name_of_the_cap_can_be_chosen():
    backend = OpenAIBackend("model", server=Server(cap_field="max_new_tokens"))
    assert body_of(backend, llm.chat("Hi", max_tokens=5))["max_new_tokens"] == 5


@pytest.mark.parametrize("api", ["responses", "chat"])
def test_a_reasoning_model_takes_a_cap_a_stop_and_an_effort(openai, api):
    openai.backend("gpt-6.3-astra", api=api).register()
    openai.script("One. Two.")
    assert ot.run(llm.chat("Hi", max_tokens=99, stop=".", reasoning_effort="low")) == "One"
    assert '"low"' in json.dumps(openai.bodies)


@pytest.mark.parametrize("streamed", [False, True])
def test_reasoning_and_phases_go_back_with_the_history(openai, streamed):
    openai.script(Say("Looking.", thinking="Hmm", calls=[("weather", {})]))
    call = llm.chat.reply("Hi", tools=[WEATHER])
    if streamed:
        list(stream := ot.stream(call))
    reply = stream.result if streamed else ot.run(call)
    ot.run(answered(ot.Reply.from_json(json.loads(json.dumps(reply.to_json())))))
    _, reasoning, message, function, _ = openai.bodies[-1]["input"]
    assert reasoning["encrypted_content"].endswith("==")
    assert (message["phase"], function["type"]) == ("commentary", "function_call")


def test_a_turn_can_be_sent_with_any_of_its_parts_edited_out(openai):
    openai.script(Say("Looking.", thinking="Hmm", calls=[("weather", {})]))
    reply = ot.run(llm.chat.reply("Hi", tools=[WEATHER]))
    thinking, text, call = reply.message.parts
    for parts in ([text, call], [thinking, call], [thinking, "Reworded.", call], [call]):
        assert ot.run(answered(reply.with_parts(parts))) == "Echo: Snow"
    assert ot.run(llm.chat(["Hi", ot.Message("assistant", thinking), "Well?"])) == "Echo: Well?"


def test_commentary_is_no_part_of_an_answer(openai):
    def message(phase, text):
        return {
            "type": "message",
            "phase": phase,
            "content": [{"type": "output_text", "text": text}],
        }

    output = [message("commentary", "Working on it."), message("final_answer", "42")]
    openai.script(raw({"status": "completed", "output": output}))
    reply = ot.run(llm.chat.reply("Hi"))
    assert (reply.text, reply.thinking) == ("42", "Working on it.")
    ot.run(llm.chat(["Hi", reply, "Sure?"]))
    phases = [item.get("phase") for item in openai.bodies[-1]["input"]]
    assert phases == [None, "commentary", "final_answer", None]


def test_a_response_that_stops_for_another_reason_is_truncated_whatever_the_cap(openai):
    openai.script(Say("So far", finish="reasoning_deadline_exceeded"))
    with pytest.raises(TruncatedError, match="reasoning_deadline_exceeded") as raised:
        ot.run(llm.chat("Hi", max_tokens=20))
    assert raised.value.text == "So far"


def test_a_flat_error_event_is_raised(openai):
    event = {"type": "error", "code": "invalid_image", "message": "No such picture."}
    openai.script(Raw(f"event: error\ndata: {json.dumps(event)}\n\n".encode()))
    with pytest.raises(BackendError, match="No such picture"):
        list(ot.stream(llm.chat("Hi")))


def test_a_gateways_reasoning_goes_back_while_tools_are_in_use(vllm):
    details = [{"type": "reasoning.encrypted", "data": "abc"}]
    calls = [{"id": "c", "function": {"name": "weather"}, "extra_content": {"signature": "s"}}]
    vllm.script(
        raw({"choices": [{"message": {"reasoning_details": details, "tool_calls": calls}}]})
    )
    (request,) = ot.preview(answered(ot.run(llm.chat.reply("Hi", tools=[WEATHER]))))
    turn = request.body["messages"][1]
    assert turn["reasoning_details"] == details
    assert turn["tool_calls"][0]["extra_content"] == {"signature": "s"}


def test_a_prefix_is_continued_only_where_the_server_is_known_to(vllm):
    call = llm.instruct("Count.", assistant_prefix="1, 2,")
    assert body_of(vllm.backend(), call)["continue_final_message"] is True
    with pytest.raises(UnsupportedError, match="server='vllm'"):
        body_of(vllm.backend(server=None), call)


def test_a_server_that_repeats_the_prefix_gives_only_what_follows():
    with OpenAIStandIn("llama.cpp", answer="1, 2, 3") as server:
        server.backend().register()
        assert ot.run(llm.instruct("Count.", assistant_prefix="1, 2,")) == " 3"


def test_a_score_is_the_sum_over_the_tokens_that_a_target_adds_or_changes(vllm):
    assert ot.run(llm.score_text("It is", [" a", " very hot", ""])) == pytest.approx(
        [-0.2, -0.9, 0]
    )
    assert ot.run(llm.score_text("It is ", ["hot"])) == pytest.approx([-0.4])
    assert len(vllm.bodies) == 2


def test_a_server_that_ignores_echo_cannot_score():
    with OpenAIStandIn("llama.cpp") as server:
        server.backend(api="completions", server=None).register()
        with pytest.raises(UnsupportedError, match="cannot score"):
            ot.run(llm.score_text("It is", [" hot", " cold"]))


def test_a_completion_with_no_cap_is_not_cut_at_the_apis_sixteen_tokens(vllm):
    vllm.backend(api="completions").register()
    vllm.script("word " * 50)
    assert ot.run(llm.generate_text("Hi")) == "word " * 50


def test_what_a_server_silently_ignored_or_multiplied_is_an_error(vllm):
    choice = {"message": {"content": "Hello"}, "finish_reason": "stop"}
    vllm.script(raw({"choices": [choice]}), raw({"choices": [choice, choice]}))
    with pytest.raises(UnsupportedError, match="logprobs"):
        ot.run(llm.chat("Hi", logprobs=True))
    with pytest.raises(UnsupportedError, match="generate_texts"):
        ot.run(llm.chat("Hi", extra={"n": 2}))


def test_embeddings_may_come_as_plain_numbers():
    with OpenAIStandIn("llama.cpp") as server:
        server.backend().register()
        assert ot.run(llm.embed("Hi"))[0] == 0.5
