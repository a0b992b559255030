"""`onetwo chat`, from a pipe and on a terminal."""

import io
import json
import os
import select
import signal
import subprocess
import sys

import pytest

from onetwo_py.agents import Chat
from onetwo_py.cli.main import main
from tests.standins import STALL, Fail, OpenAIStandIn, Say

TOOLS = '''
from pathlib import Path
from onetwo_py.agents import tool

@tool
def touch(name: str):
    """Makes a file."""
    Path(name).touch()

def private(): ...
'''


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    with OpenAIStandIn() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", server.key)
        monkeypatch.setenv("ONETWO_MODEL", "openai:standin")
        yield server


@pytest.fixture
def chat(server, monkeypatch, capsys):
    def chat(typed, *flags):
        data = typed if isinstance(typed, bytes) else typed.encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return main(["chat", *flags]), *capsys.readouterr()

    return chat


def last_sent(server):
    return [message["content"] for message in server.bodies[-1]["messages"]]


@pytest.mark.parametrize("typed", ["one\n\ntwo\n", "\ufeffone\r\n\r\ntwo", "one\rtwo\r/EXIT\nno\n"])
def test_each_line_is_a_turn(chat, server, typed):
    assert chat(typed, "-s", "Be brief.") == (0, "Echo: one\nEcho: two\n", "")
    assert last_sent(server) == ["Be brief.", "one", "Echo: one", "two"]


def test_fences_make_one_message_and_never_a_command(chat, server):
    chat('"""\ndef f():\n\n    pass\n"""\n"""\n/exit\n"""\n/etc/hosts is what?\n')
    assert last_sent(server)[::2] == ["def f():\n\n    pass", "/exit", "/etc/hosts is what?"]


def test_undo_clear_and_attach(chat, server, tmp_path):
    (tmp_path / "my notes.txt").write_text("Buy milk.")
    chat("a\n/clear\nb\nc\n/undo\n/attach my notes.txt\nd\ne\n", "-s", "S")
    assert last_sent(server) == ["S", "b", "Echo: b", "d\n\nBuy milk.", "Echo: d\n\nBuy milk.", "e"]


def test_a_file_keeps_the_chat_even_when_a_later_turn_fails(chat, server):
    server.script("Hello", Fail(401))
    assert chat("one\ntwo\n", "talk.json", "-s", "S")[0] == 1
    status, shown, noted = chat("three\n/history\n/usage\n", "talk.json")
    assert (status, last_sent(server)) == (0, ["S", "one", "Hello", "three"])
    assert "Hello" in shown and "tokens spent" in noted
    assert "another system prompt" in chat("four\n", "talk.json", "-s", "Other")[2]


def test_other_files_are_never_overwritten(chat, tmp_path):
    (tmp_path / "notes.txt").write_text("Mine")
    assert chat("Hi\n", "notes.txt")[0] == chat("Hi\n/save notes.txt\n")[0] == 1
    assert (tmp_path / "notes.txt").read_text() == "Mine"
    chat("one\n/save new.json\ntwo\n")
    assert len(Chat.load("new.json").history) == 4


def test_a_preview_sends_and_saves_nothing(chat, server, tmp_path):
    status, shown, _ = chat("Hi there\n", "--preview", "talk.json")
    assert (status, server.bodies) == (0, []) and "Hi there" in shown
    assert not (tmp_path / "talk.json").exists()


def test_one_trace_holds_every_turn(chat, tmp_path):
    chat("first\nsecond\n", "--save-trace", "trace.json")
    saved = json.dumps(json.loads((tmp_path / "trace.json").read_text()))
    assert saved.count('"Chat"') == 2


def test_marked_functions_are_tools_and_can_need_a_yes(chat, server, tmp_path):
    (tmp_path / "mine.py").write_text(TOOLS)
    server.script(Say(calls=[("touch", {"name": name}) for name in ("no", "yes")]), "Done")
    status, shown, noted = chat("Go\n\ny\n", "--tools", "mine.py", "--confirm")
    assert (status, shown) == (0, "Done\n") and "touch(name='no')" in noted
    assert [(tmp_path / name).exists() for name in ("no", "yes")] == [False, True]
    assert len(server.bodies[0]["tools"]) == 1


@pytest.mark.parametrize(
    ("typed", "flags", "message"),
    [
        ("/histry\n", [], "Did you mean 'history'"),
        ("/attach\n", [], "Name a file"),
        ("/attach gone.txt\n", [], "gone.txt"),
        ("Hi\n", ["--tools", "gone.py"], "gone.py"),
        ("Hi\n".encode("utf-16"), [], "not UTF-8"),
    ],
)
def test_mistakes_in_a_pipe_stop_with_one_line(chat, typed, flags, message):
    status, _, noted = chat(typed, *flags)
    assert (status, noted.count("\n")) == (1, 1) and message in noted


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_on_a_terminal_ctrl_c_and_failures_end_only_the_turn(server):
    def expect(*texts):
        seen = ""
        for text in texts:
            while text not in seen:
                assert select.select([ours], [], [], 120)[0], seen
                seen += os.read(ours, 4096).decode(errors="replace")
            seen = seen.partition(text)[2]

    server.script(Say("Once upon a time", cut=1, then=STALL), Fail(400, "No good."), "Hello")
    ours, theirs = os.openpty()
    ends = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen([sys.executable, "-m", "onetwo_py.cli", "chat"], **ends) as child:
        try:
            expect("/help", "> ")
            os.write(ours, b"story\n")
            expect("Once")
            child.send_signal(signal.SIGINT)
            expect("Stopped.", "> ")
            os.write(ours, b"bad\n")
            expect("No good.", "> ")
            os.write(ours, b"hi\n")
            expect("Hello", "> ")
            os.write(ours, b"/exit\n")
            assert child.wait(120) == 0
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)
    assert last_sent(server) == ["hi"]
