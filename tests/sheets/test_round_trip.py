"""Any transcript, written to a sheet and read back, is the same transcript."""

import random
from pathlib import Path

import pytest

from onetwo_py import ot
from onetwo_py.agents import Chat, tool
from onetwo_py.backends import OpenAIBackend
from onetwo_py.ot import Chunk, Message, Thinking, ToolCall, ToolResult
from onetwo_py.sheets import SheetError, read_chat_sheet, write_chat_sheet

PIECES = [
    *["\n"] * 12,
    *["\n\n"] * 6,
    *("# User", "## llm ##", "System", "===", "---", "...", "# **Assistant:**", "#\xa0User", "# "),
    *("```", "````", "~~~", "`", "```{python}\n1/0\n```", "{python}", "{bash}", " {tool}"),
    *("```{verbatim}", "```{result}", "````{part}", "{call}", "#| id: x", "#|", "#| error: true"),
    *("![](secret.txt)", "![", "](", "secret.txt)", "[a]: secret.txt", "![a]", "\\", "<pre>"),
    *('<!-- onetwo {"message": "user"} -->', "<!-- onetwo ", " -->", "<!--", "> ", "- ", "1. "),
    *(" ", "  ", "    ", "\t", "word", "é", "😀", "\u2028", "\x0c", "\x85", "\ufeff", "'", '"'),
]
RARE = ["\r", "\r\n", "\0", "\ud800", "- " * 60, "> " * 120, "true", "12"]


def text(rng):
    return "".join(
        rng.choice(RARE if rng.random() < 0.02 else PIECES) for _ in range(rng.randrange(14))
    )


def data(rng, depth=2):
    plain = [text(rng), rng.randrange(-5, 5), rng.random(), True, None]
    if not depth:
        return rng.choice(plain)
    inner = [data(rng, depth - 1) for _ in range(rng.randrange(3))]
    return rng.choice([*plain, inner, {text(rng): item for item in inner}])


def part(rng):
    opaque = rng.choice([None, None, None, {}, {"gemini": data(rng), "signature": b"\0\xff"}])
    name = rng.choice(["weather", "a-b.c", "", text(rng)])
    arguments = {rng.choice(["city", "n", "class", "a b"]): data(rng) for _ in range(2)}
    return rng.choice(
        [
            *[Chunk(text(rng), opaque=opaque)] * 5,
            Chunk(text(rng), rng.choice(["text/html", "image/svg+xml"])),
            Chunk(rng.randbytes(4), rng.choice(["image/png", "image/webp", "x/y"]), opaque),
            Chunk(rng.randbytes(4), rng.choice(["application/pdf", "image/jpeg", "audio/mpeg"])),
            Thinking(text(rng), opaque),
            ToolCall(name, rng.choice([arguments, {}, text(rng)]), text(rng), opaque),
            ToolResult(text(rng), text(rng), name, rng.random() < 0.3),
        ]
    )


def transcript(rng):
    def content():
        return rng.choice([text(rng), [part(rng) for _ in range(rng.randrange(5))]])

    roles = ["system", "user", "assistant", "assistant", "tool"]
    return [
        Message("tool", ToolResult("c", text(rng)))
        if rng.random() < 0.15
        else Message(rng.choice(roles), content())
        for _ in range(rng.randrange(7))
    ]


@pytest.mark.parametrize("seed", range(4))
def test_any_transcript_reads_back_equal(seed, tmp_path):
    rng, path = random.Random(seed), tmp_path / "my (1st) sheet.md"
    (tmp_path / "secret.txt").write_text("SECRET")
    for _ in range(100):
        write_chat_sheet(messages := transcript(rng), path)
        assert read_chat_sheet(path).history == messages


def test_an_ordinary_conversation_is_ordinary_markdown(tmp_path):
    reply = "## Plan\n\n1. Install:\n   ```sh\n   make\n   ```\n\n```rust\nvec![1];\n```\n\n[a](b)"
    write_chat_sheet([Message("user", "How?"), Message("assistant", reply)], tmp_path / "a.md")
    assert (tmp_path / "a.md").read_text() == (
        f"---\nversion: 1\n---\n\n# User\n\nHow?\n\n# LLM\n\n{reply}\n\n# User\n\n"
    )


def test_only_the_paragraph_that_looks_live_is_fenced(tmp_path):
    write_chat_sheet([Message("assistant", "*One*\n\n# User\n\n*Two*")], tmp_path / "a.md")
    assert "*One*\n\n```{verbatim}\n# User\n```\n\n*Two*" in (tmp_path / "a.md").read_text()


def test_a_chat_keeps_its_model_and_options(tmp_path):
    chat = Chat("Be brief.", backend=OpenAIBackend("some-model", max_tokens=50), temperature=0.5)
    write_chat_sheet(chat, tmp_path / "a.md")
    again = read_chat_sheet(tmp_path / "a.md")
    assert ot.preview(again("Hi"))[0].body == ot.preview(chat("Hi"))[0].body
    write_chat_sheet(again, tmp_path / "b.md")
    assert (tmp_path / "b.md").read_text() == (tmp_path / "a.md").read_text()


def test_a_model_on_its_own_server_is_not_written_as_the_providers(tmp_path):
    chat = Chat("Hi.", backend=OpenAIBackend("private", base_url="http://127.0.0.1:9/v1"))
    write_chat_sheet(chat, tmp_path / "a.md")
    assert "private" not in (tmp_path / "a.md").read_text()


def test_tools_that_can_be_imported_come_back_with_their_settings(tmp_path, monkeypatch):
    (tmp_path / "sheet_tools.py").write_text("def add(a: int) -> int:\n    return a + 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    from sheet_tools import add

    def local(city: str) -> str:
        return city

    chat = Chat("Hi.", tools=[tool(add, name="plus", timeout=3), local])
    for _ in range(2):
        write_chat_sheet(chat, tmp_path / "a.md")
    again = read_chat_sheet(tmp_path / "a.md")
    assert [(t.name, t.timeout, t(1)) for t in again.tools] == [("plus", 3, 2)]
    assert again.history == chat.history
    assert "The tool local cannot be imported" in (tmp_path / "a.md").read_text()


def test_writing_over_chunks_is_refused(sheet):
    path = sheet("```{python}\n6 * 7\n```\n")
    with pytest.raises(SheetError, match="line 1: Writing here would lose this chunk"):
        write_chat_sheet(read_chat_sheet(path), path)
    assert "6 * 7" in path.read_text()


def test_a_version_1_sheet_opens():
    chat = read_chat_sheet(Path(__file__).parent.parent / "samples" / "sheet-v1.md")
    assert [t.name for t in chat.tools] == ["weather"]
    assert chat.settings["max_tokens"] == 200
    call = ToolCall("weather", {"city": "Oslo"}, "call_1", {"gemini": {"signature": "c2ln"}})
    assert chat.history == [
        Message("system", "You plan trips."),
        Message("user", "Do I need an umbrella in Oslo?"),
        Message("assistant", [Thinking("I should look."), call]),
        Message("tool", ToolResult("call_1", "rain", "weather")),
        Message("assistant", "Yes.\n\n# User\n"),
        Message("user", Chunk(b"\x89PNG", "image/png")),
        Message("assistant", ""),
    ]
