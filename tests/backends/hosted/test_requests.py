"""What goes on the wire is what the preview shows, and only what the caller set."""

import base64
import json
import subprocess
import sys
from types import MappingProxyType

import numpy as np
import pytest

from onetwo_py import ot
from onetwo_py.builtins import llm
from onetwo_py.core.errors import UnsupportedError
from tests.standins import Say, vector

IMAGE = ot.Chunk(b"\x89PNG\xfb\xff\xfe", "image/png")
PDF = ot.Chunk(b"%PDF-1.7\xfb\xff", "application/pdf")
CITY = {
    "type": "object",
    "properties": {"city_name": {"type": "string"}},
    "required": ["city_name"],
}
WEATHER = ot.ToolSpec("weather", "The weather in a city.", CITY)
HISTORY = [
    ot.Message("system", "Be brief."),
    ot.Message("user", ["What are these? ", IMAGE, PDF]),
    ot.Message("assistant", ["One moment.", ot.ToolCall("weather", {"city_name": None}, "c1")]),
    ot.Message("tool", ot.ToolResult("c1", "Snø ☃")),
]


def sent_as_previewed(server, call):
    (request,) = ot.preview(call)
    assert server.bodies == []
    ot.run(call)
    assert server.bodies == [request.body]
    return json.dumps(server.bodies[0])


def test_a_full_request_is_sent_as_previewed(chat_server, transport):
    options = {"temperature": 0.5, "top_p": 0.9, "max_tokens": 50, "stop": "END", "logprobs": True}
    call = llm.chat(HISTORY, tools=[WEATHER], tool_choice="weather", schema=CITY, **options)
    sent = sent_as_previewed(chat_server, call)
    for chunk in (IMAGE, PDF):
        assert base64.b64encode(chunk.content).decode() in sent


def test_a_streamed_request_is_sent_as_traced(server):
    stream = ot.stream(ot.traced(llm.generate_text("Hello")))
    list(stream)
    assert server.bodies == [request.body for request in stream.result[1].requests]


def test_an_embedding_is_sent_as_previewed(sdk_server):
    sent_as_previewed(sdk_server, llm.embed("A cat"))


def test_a_count_is_sent_as_previewed(openai, gemini):
    for server in (openai, gemini):
        sent_as_previewed(server, ot.with_backend(llm.count_tokens("A " + IMAGE), server.backend()))
        assert ot.run(ot.with_backend(llm.count_tokens(""), server.backend())) == 0


def test_a_bare_prompt_is_the_one_user_turn_and_nothing_else_is_set(server):
    ot.run(llm.generate_text("Hi"))
    turn = {"role": "user", "content": "Hi"}
    assert (
        server.bodies[0]
        == {
            "responses": {"model": "standin", "input": [turn], "store": False},
            "chat": {"model": "standin", "messages": [turn]},
            "completions": {"model": "standin", "prompt": "Hi", "max_tokens": None},
            "gemini": {
                "contents": [{"role": "user", "parts": [{"text": "Hi"}]}],
                "generationConfig": {},
            },
        }[server.api]
    )


def test_numpy_numbers_and_read_only_schemas_are_sent_as_plain_json(chat_server):
    tool = ot.ToolSpec("weather", "", MappingProxyType(CITY))
    ot.run(llm.chat("Hi", tools=[tool], temperature=np.float32(0.5), max_tokens=np.int64(321)))
    assert all(text in json.dumps(chat_server.bodies) for text in ("0.5", "321", "city_name"))


@pytest.mark.parametrize("temperature", ["0.5", float("nan"), [1]])
def test_a_temperature_that_is_no_number_is_refused(sdk_server, temperature):
    with pytest.raises(ValueError, match="temperature"):
        ot.run(llm.chat("Hi", temperature=temperature))
    assert sdk_server.bodies == []


def test_extra_merges_into_objects_and_none_takes_a_field_out(openai):
    extra = {"reasoning": {"summary": "auto"}, "store": None, "include": ("a",)}
    (request,) = ot.preview(llm.chat("Hi", reasoning_effort="low", extra=extra))
    assert request.body["reasoning"] == {"effort": "low", "summary": "auto"}
    assert request.body["include"] == ["a"]
    assert "store" not in request.body


def test_log_probabilities_are_the_same_streamed(server):
    server.script("One two", "One two")
    call = llm.generate_text.reply("Hi", logprobs=True)
    list(stream := ot.stream(call))
    for reply in (stream.result, ot.run(call)):
        assert [(each.token, each.logprob) for each in reply.logprobs] == [
            ("One", -0.3),
            (" two", -0.4),
        ]


def test_thinking_is_billed_and_kept_apart(chat_server):
    chat_server.answer = Say("Yes", thinking="Let me think")
    reply = ot.run(llm.chat.reply("Hi"))
    assert (reply.text, reply.thinking, reply.usage) == ("Yes", "Let me think", ot.Usage(1, 4))
    events = [event for event in ot.events(llm.chat("Hi")) if event.kind in ("text", "thinking")]
    assert [event.kind for event in events] == ["thinking"] * 3 + ["text"]


def test_a_history_written_by_hand_needs_no_ids(chat_server):
    calls = [ot.ToolCall("weather", {"city_name": "Oslo"}), ot.ToolCall("weather", '{"cut')]
    history = ["Hi", ot.Message("assistant", ""), "Well?", ot.Message("assistant", calls)]
    results = [ot.Message("tool", "first"), ot.Message("tool", "second")]
    assert "second" in ot.run(llm.chat([*history, *results], tools=[WEATHER]))


def test_results_are_sent_in_the_order_of_their_calls(chat_server):
    calls = [ot.ToolCall("weather", id="a"), ot.ToolCall("time", id="b")]
    results = [ot.ToolResult("b", "NOON"), ot.ToolResult("a", "SNOW")]
    ot.run(llm.chat(["Hi", ot.Message("assistant", calls), ot.Message("tool", results)]))
    sent = json.dumps(chat_server.bodies)
    assert sent.index("SNOW") < sent.index("NOON")


@pytest.mark.parametrize(
    ("history", "said"),
    [
        (HISTORY[:3], "no result follows"),
        ([HISTORY[1], HISTORY[3]], "no call comes before"),
        ([*HISTORY, ot.Message("tool", ot.ToolResult("c9", "?"))], "no call that"),
    ],
)
def test_a_call_and_a_result_that_do_not_pair_are_refused(chat_server, history, said):
    with pytest.raises(ValueError, match=said):
        ot.run(llm.chat(history))


def test_a_turn_of_one_provider_can_be_sent_to_another(openai, vllm, gemini):
    servers = (openai, vllm, gemini)
    for first in servers:
        first.script(Say("Well.", thinking="Hmm", calls=[("weather", {"city_name": "Oslo"})] * 2))
        reply = ot.run(ot.with_backend(llm.chat.reply("Hi", tools=[WEATHER]), first.backend()))
        results = ot.Message("tool", [ot.ToolResult(call.id, "Snow") for call in reply.tool_calls])
        for second in servers:
            call = llm.chat(["Hi", reply.message, results], tools=[WEATHER])
            assert "Snow" in ot.run(ot.with_backend(call, second.backend()))
            if second is not first:
                assert not any(own in json.dumps(second.bodies[-1]) for own in ("Hmm", "+//+"))


def test_media_is_refused_where_it_cannot_go(vllm):
    video = ot.Chunk(b"1", "video/mp4")
    for call in (
        llm.chat(video),
        llm.chat([ot.Message("system", IMAGE), "Hi"]),
        llm.chat([*HISTORY[:3], ot.Message("tool", IMAGE)]),
        llm.embed(IMAGE),
        ot.with_backend(llm.generate_text(IMAGE), vllm.backend(api="completions")),
    ):
        with pytest.raises(UnsupportedError):
            ot.run(call)
    assert vllm.bodies == []


@pytest.mark.parametrize(("provider", "limit"), [("openai", 2048), ("gemini", 100)])
def test_embeddings_are_batched_within_the_providers_limit(request, provider, limit):
    server = request.getfixturevalue(provider)
    texts = [f"text {n} " + "word " * (n % 7) for n in range(limit + 50)]
    assert ot.run(ot.parallel(*map(llm.embed, texts))) == [vector(text) for text in texts]
    sizes = [len(body.get("input") or body["requests"]) for body in server.bodies]
    assert sorted(sizes) == [50, limit]


def test_dense_embedding_inputs_stay_within_the_tokens_of_one_request(openai):
    texts = [f"{n}" + "." * 8000 for n in range(45)]
    assert len(ot.run(ot.parallel(*map(llm.embed, texts)))) == 45
    assert len(openai.bodies) == 2


def test_a_bad_embedding_input_fails_alone(openai):
    texts = ["a", "", "b", "word " * 9000, "c"]
    results = ot.run(ot.parallel(*map(llm.embed, texts), return_exceptions=True))
    assert results[::2] == [vector(text) for text in "abc"]
    assert [type(error).__name__ for error in results[1::2]] == ["ValueError", "ContextLengthError"]


def test_changing_any_one_thing_misses_the_cache(sdk_server, tmp_path):
    def call(system="Be brief.", image=IMAGE, tool=WEATHER, schema=CITY, top_k=5, **settings):
        messages = [ot.Message("system", system), ot.Message("user", image)]
        chat = llm.chat.reply(messages, tools=[tool], schema=schema, top_k=top_k, temperature=0)
        return ot.run(ot.with_backend(chat, sdk_server.backend(cache=cache, **settings))).cached

    cache = ot.Cache(tmp_path / "run.db")
    assert [call(), call(), call(timeout=9)] == [False, True, True]
    assert not call(system="Be long.")
    assert not call(top_k=6)
    assert not call(tool=ot.ToolSpec("weather", "Another description.", CITY))
    assert not call(schema=CITY | {"properties": {"city_name": {"type": "string", "minLength": 2}}})
    assert not call(image=ot.Chunk(b"\x89PNG\xfb\xff\xff", "image/png"))
    assert not call(base_url=sdk_server.url.replace("127.0.0.1", "localhost"))
    cache.close()


def test_preview_and_replay_need_no_key_no_server_and_no_sdk(sdk_server, tmp_path):
    backend = sdk_server.backend(cache=tmp_path / "run.jsonl")
    ot.run(ot.with_backend(llm.instruct("Hi"), backend))
    backend.cache.close()
    script = f"""
import sys
from onetwo_py import ot
from onetwo_py.builtins import llm

name = "{"gemini" if sdk_server.api == "gemini" else "openai"}:standin"
ot.backend(name).register()
assert ot.preview(llm.instruct("Hi"))[0].body
ot.backend(name, base_url="{sdk_server.url}", cache=ot.Cache("run.jsonl", mode="replay")).register()
assert ot.run(llm.instruct("Hi")) == "Echo: Hi"
assert not sys.modules.keys() & {{"openai", "google.genai", "httpx2", "aiohttp", "pydantic"}}
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], cwd=tmp_path, check=True)
    assert len(sdk_server.bodies) == 1
