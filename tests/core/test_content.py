import json
import random

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm

ALPHABET = ["a", " ", "\n", '"', "\\", "é", "😀", "\0", "$type", "\u2028", "\ud800"]


def random_text(rng):
    return "".join(rng.choices(ALPHABET, k=rng.randrange(6)))


def random_data(rng, depth=3):
    leaves = [None, True, 1.5, -7, random_text(rng), rng.randbytes(3)]
    if not depth or rng.random() < 0.4:
        return rng.choice(leaves)
    items = [random_data(rng, depth - 1) for _ in range(rng.randrange(3))]
    return items if rng.random() < 0.5 else {rng.choice([*ALPHABET, 3]): item for item in items}


def random_part(rng):
    opaque = rng.choice([None, {"provider": random_data(rng)}])
    return rng.choice(
        [
            ot.Chunk(random_text(rng), opaque=opaque),
            ot.Chunk(rng.randbytes(5), "image/png"),
            ot.Thinking(random_text(rng), opaque),
            ot.ToolCall("f", {"x": random_data(rng)}, id="1", opaque=opaque),
            ot.ToolCall("f", '{"cut": '),
            ot.ToolResult("1", random_text(rng), "f", rng.random() < 0.5),
        ]
    )


@pytest.mark.parametrize("seed", range(5))
def test_content_goes_to_json_and_back_without_loss(seed):
    rng = random.Random(seed)
    for _ in range(100):
        message = ot.Message("assistant", [random_part(rng) for _ in range(rng.randrange(4))])
        usage = ot.Usage(1, 2, 1, rng.choice([0, 3]))
        reply = ot.Reply(message=message, usage=usage, cached=rng.random() < 0.5)
        for value in (message, reply, ot.ChunkList(["a", ot.Chunk(b"x", "image/png")])):
            back = type(value).from_json(json.loads(json.dumps(value.to_json())))
            assert back == value
            assert repr(back) == repr(value)


def test_json_cannot_name_a_class_to_run():
    with pytest.raises(ValueError, match="not a kind of content"):
        ot.Message.from_json({"$type": "Popen", "args": ["true"]})


def test_a_reply_splits_its_message():
    call = ot.ToolCall("weather", '{"city": "Oslo"}', id="1")
    reply = ot.Reply("Looking.", thinking="Hm.", tool_calls=[call])
    assert (reply.text, reply.thinking, reply.finish_reason) == ("Looking.", "Hm.", "tool_calls")
    assert reply.message.tool_calls[0].arguments == {"city": "Oslo"}


@pytest.mark.parametrize(("given", "kept"), [('{"a": ', '{"a": '), (None, "null"), ([1], "[1]")])
def test_arguments_that_are_no_object_stay_text(given, kept):
    assert ot.ToolCall("f", given).arguments == kept


def sent(messages):
    FakeBackend().register()
    return ot.preview(llm.chat(messages))[0].messages


def test_messages_come_in_many_forms_and_are_not_changed():
    given = [{"role": "system", "content": "Be brief."}, "Hi", ot.Reply("Hello"), ["Bye"]]
    before = repr(given)
    assert [(m.role, m.text) for m in sent(given)] == [
        ("system", "Be brief."),
        ("user", "Hi"),
        ("assistant", "Hello"),
        ("user", "Bye"),
    ]
    assert repr(given) == before


def test_openai_style_tool_messages_are_understood():
    call = {"id": "7", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    asked, answered = sent(
        [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "7", "content": "42"},
        ]
    )
    assert asked.tool_calls == [ot.ToolCall("f", {}, id="7")]
    assert answered.tool_results == [ot.ToolResult("7", "42")]


def test_media_join_the_text_beside_them():
    image = ot.Chunk(b"png", "image/png")
    assert sent(["What is this?", image]) == [ot.Message("user", "What is this?" + image)]


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        ({"role": "usr", "content": "x"}, "Did you mean 'user'"),
        ({"role": "user", "text": "x"}, "a 'role' and a 'content'"),
        ([], "no messages"),
        (b"bytes", "Chunk.from_file"),
        (llm.instruct("x"), "not its result"),
    ],
    ids=range(5),
)
def test_bad_messages_are_explained(messages, problem):
    with pytest.raises((ValueError, TypeError), match=problem):
        sent(messages)


def test_extending_a_list_with_chunks_leaves_it_a_list():
    parts = ["a"]
    parts += ot.ChunkList(["b"])
    assert parts == ["a", ot.Chunk("b")]


@pytest.mark.parametrize("slot", [llm.embed, llm.generate_text])
def test_several_texts_are_never_fused_into_one(slot):
    with pytest.raises(TypeError, match=r"ot\.map"):
        ot.preview(slot(["one", "two"]))


def test_a_string_is_never_a_path(tmp_path):
    (secret := tmp_path / "secret.txt").write_text("hidden")
    assert sent(str(secret))[0].text == str(secret)


def test_files_become_chunks_however_they_were_saved(tmp_path):
    (tmp_path / "notes.md").write_bytes(b"\xef\xbb\xbfone\r\ntwo")
    (tmp_path / "CAT.PNG").write_bytes(b"\x89PNG")
    (tmp_path / "blob").write_bytes(b"\xff\xfe\x00")
    assert ot.Chunk.from_file(tmp_path / "notes.md") == ot.Chunk("one\ntwo")
    assert ot.Chunk.from_file(tmp_path / "CAT.PNG") == ot.Chunk(b"\x89PNG", "image/png")
    with pytest.raises(ValueError, match="neither UTF-8 text nor"):
        ot.Chunk.from_file(tmp_path / "blob")
