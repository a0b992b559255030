"""A stream gives the same transcript as a whole reply, or an error, however it is damaged."""

import asyncio
import json
import random
import re

import httpx2
import pytest
from google import genai

from onetwo_py import ot
from onetwo_py.backends import GeminiBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import BackendError, OneTwoError
from tests.standins import RESET, Fail, Raw, Say

WEATHER = ot.ToolSpec("weather", "", {"type": "object", "properties": {}})
BUSY = Say(
    "Let me look\u2028 at 巴黎.\r\n\r\ndata: [DONE]",
    thinking="Two cities",
    calls=[("weather", {"city": "Oslo", "unit": None}), ("weather", {"city": "Røros"})],
)
CALL = llm.chat.reply("Hi", tools=[WEATHER])


def streamed(call=CALL):
    text = "".join(stream := ot.stream(call))
    return text, stream.result


def without_ids(reply):
    return re.sub(r"_\d+", "", json.dumps(reply.to_json()))


def recorded(server, *, stream):
    """The bytes of the stand-in's answer to `CALL`."""
    server.script(BUSY, BUSY)
    streamed() if stream else ot.run(CALL)
    sent = server.received[-1]
    headers = {"authorization": f"Bearer {server.key}", "x-goog-api-key": server.key}
    url = f"http://127.0.0.1:{server.port}{sent.path}"
    return httpx2.post(url, json=sent.body, headers=headers, trust_env=False).content


def test_a_sentence_then_calls_is_the_same_transcript_streamed(chat_server, transport):
    chat_server.answer = BUSY
    text, reply = streamed()
    assert (text, reply.thinking) == (BUSY.text, BUSY.thinking)
    assert [(call.name, call.arguments) for call in reply.tool_calls] == BUSY.calls
    assert without_ids(reply) == without_ids(ot.run(CALL))


@pytest.mark.filterwarnings("ignore:Inheritance class AiohttpClientSession")  # The SDK's own.
def test_a_gemini_client_of_the_users_gives_the_same_transcript(gemini):
    gemini.answer = BUSY
    expected = without_ids(ot.run(CALL))
    options = {"base_url": gemini.url}
    client = genai.Client(api_key=gemini.key, enterprise=False, http_options=options)
    GeminiBackend(gemini.backend().model, client=client).register()
    assert without_ids(streamed()[1]) == without_ids(ot.run(CALL)) == expected
    asyncio.run(client.aio.aclose())


def test_an_error_that_ends_a_stream_as_bare_json_is_reported(gemini, transport):
    first = recorded(gemini, stream=True).splitlines()[0]
    error = json.dumps({"error": {"code": 400, "message": "Bad {turn}"}}, indent=2).encode()
    gemini.script(Raw([first + b"\n\n", error], "text/event-stream"))
    with pytest.raises(BackendError, match=r"answered 400: Bad \{turn\}"):
        streamed()


@pytest.mark.parametrize("then", [None, RESET, Fail(500)], ids=["closed", "reset", "error"])
def test_a_stream_that_ends_early_is_an_error_and_is_not_cached(server, transport, then, tmp_path):
    backend = server.backend(cache=tmp_path / "run.db", temperature=0, max_retries=0)
    backend.register()
    server.script(Say("One two three", cut=2, then=then), "Whole")
    with pytest.raises(BackendError):
        streamed(llm.generate_text("Hi"))
    assert streamed(llm.generate_text("Hi"))[0] == "Whole"
    backend.cache.close()


def test_text_that_was_shown_is_not_asked_for_again(server):
    server.script(Say("One two three", cut=2))
    shown = []
    with pytest.raises(BackendError, match="ended its reply early"):
        shown.extend(ot.stream(llm.generate_text("Hi")))
    assert (shown, len(server.bodies)) == (["One", " two"], 1)


@pytest.mark.parametrize("seed", range(2))
def test_line_endings_comments_and_packet_sizes_change_nothing(chat_server, seed):
    data, rng = recorded(chat_server, stream=True), random.Random(seed)
    chat_server.script(Raw(data, "text/event-stream"))
    expected = streamed()
    for newline in (b"\n", b"\r\n", b"\r"):
        comment = b": still working\n\n"
        varied = (comment + data.replace(b"\n\n", b"\n\n" + comment)).replace(b"\n", newline)
        cuts = sorted(rng.sample(range(len(varied)), len(varied) // 4))
        packets = [varied[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        chat_server.script(Raw(packets, "text/event-stream"))
        assert streamed() == expected


def test_a_stream_cut_at_any_byte_never_gives_part_of_a_reply(chat_server):
    data = recorded(chat_server, stream=True)
    chat_server.backend(max_retries=0).register()
    failed = 0
    for end in random.Random(0).sample(range(len(data)), 40):
        chat_server.script(Raw(data[:end], "text/event-stream"))
        try:
            text, reply = streamed()
        except BackendError:
            failed += 1
        else:
            assert (text, len(reply.tool_calls)) == (BUSY.text, 2)
    assert failed > 30


def garbled(value, rng):
    """`value` with one field taken out, or given a value of another kind."""
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.1:
        return rng.choice([None, 0, 7, -1.5, True, "", "x", [], [None], [{}], {}, {"text": 1}])
    copy = value.copy()
    key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if rng.random() < 0.15:
        del copy[key]
    else:
        copy[key] = garbled(copy[key], rng)
    return copy


@pytest.mark.parametrize("stream", [False, True])
def test_a_garbled_reply_is_a_sound_reply_or_one_of_our_errors(chat_server, stream, rounds=120):
    data, rng = recorded(chat_server, stream=stream), random.Random(rounds)
    events = [json.loads(found) for found in re.findall(rb"(?m)^(?:data: )?(\{.*)$", data)]
    chat_server.backend(max_retries=0).register()
    outcomes = set()
    for _ in range(rounds):
        changed = events.copy()
        index = rng.choice([rng.randrange(len(events)), -1])
        changed[index] = garbled(changed[index], rng)
        lines = [f"data: {json.dumps(e)}\n\n" if stream else json.dumps(e) for e in changed]
        chat_server.script(Raw("".join(lines).encode()))
        try:
            reply = streamed()[1] if stream else ot.run(CALL)
        except OneTwoError:
            outcomes.add("error")
            continue
        outcomes.add("reply")
        assert ot.Reply.from_json(json.loads(json.dumps(reply.to_json()))) == reply, lines[index]
        assert isinstance(reply.text + reply.thinking, str)
        results = ot.Message("tool", [ot.ToolResult(call.id, "") for call in reply.tool_calls])
        assert ot.preview(llm.chat(["Hi", reply.message, *[results] * bool(reply.tool_calls), "?"]))
    assert outcomes == {"reply", "error"}


@pytest.mark.parametrize(
    "deltas",
    [
        [{"function": {"name": "a", "arguments": '{"x"'}}, {"function": {"arguments": ": 1}"}},
         {"function": {"name": "b", "arguments": "{}"}}],
        [{"index": 0, "id": "1", "function": {"name": "a", "arguments": '{"x": 1}'}},
         {"index": 0, "id": "2", "function": {"name": "b"}}],
        [{"index": 3, "id": "1", "function": {"name": "a", "arguments": '{"x"'}},
         {"index": 3, "id": "1", "function": {"name": "a", "arguments": ": 1}"}},
         {"index": 4}, {"index": 4, "function": {"name": "b", "arguments": None}}],
        [{"index": 0, "function": {"name": "a", "arguments": {"x": 1}}},
         {"index": 1, "function": {"name": "b", "arguments": {}}}],
    ],
    ids=["no ids or indexes", "one index", "repeated name", "arguments as objects"],
)  # fmt: skip
def test_calls_are_joined_however_a_server_labels_their_pieces(vllm, deltas):
    choices = [{"delta": {"tool_calls": [delta]}} for delta in deltas] + [{"finish_reason": "stop"}]
    events = [f"data: {json.dumps({'choices': [choice]})}\n\n".encode() for choice in choices]
    vllm.script(Raw(events, "text/event-stream"))
    calls = streamed()[1].tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("a", {"x": 1}), ("b", {})]
    assert len({call.id for call in calls} - {""}) == 2
