import json
import os
import subprocess
import sys

import pytest

from tests.standins import Fail, OpenAIStandIn


def onetwo(*words, piped=b"", **environment):
    command = [sys.executable, "-m", "onetwo_py.cli", *map(str, words)]
    done = subprocess.run(command, input=piped, capture_output=True, env=os.environ | environment)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def test_piped_input_follows_the_prompt_and_the_environment_names_the_model():
    assert onetwo("ask", "Sum", "up:", piped=b"\xef\xbb\xbfa\r\nb\r\n", ONETWO_MODEL="echo") == (
        0,
        "Task: Sum up:\n\na\nb\nAnswer:\n",
        "",
    )


def test_preview_needs_no_key():
    status, out, _ = onetwo("ask", "--model", "openai:gpt-6.2-sol", "--preview", "-s", "Shh.", "Hi")
    assert status == 0
    assert out.index("gpt-6.2-sol") < out.index("Shh.") < out.index("Hi")


def test_a_trace_goes_to_standard_error_or_a_file(tmp_path):
    _, out, err = onetwo("ask", "-m", "echo", "--trace", "--save-trace", tmp_path / "t.json", "Hi")
    assert out == "Task: Hi\nAnswer:\n"
    assert "generate_text" in err
    assert json.loads((tmp_path / "t.json").read_text())["format"] == "onetwo_py.trace"


def test_a_cache_replays_and_can_be_inspected_exported_and_merged(tmp_path):
    db, recording = tmp_path / "run.db", tmp_path / "run.jsonl"
    with OpenAIStandIn("vllm") as server:
        server.script("Hello there.", Fail(400))
        ask = ["ask", "-m", "openai:small", "--base-url", server.url, "--cache", db, "Hi"]
        settings = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": server.key}
        assert onetwo(*ask, **settings) == onetwo(*ask) == (0, "Hello there.\n", "")
    assert onetwo("cache", "stats", db)[1].splitlines()[1].split()[:2] == ["small", "1"]
    assert onetwo("cache", "export", db, recording)[0] == 0
    assert "exists" in onetwo("cache", "export", db, recording)[2]
    assert "1 new" in onetwo("cache", "merge", tmp_path / "all.db", db, recording)[1]


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["ask", "-m", "echo"], "nothing to ask"),
        (["ask", "-m", "gpt", "Hi"], "PROVIDER:MODEL"),
        (["ask", "-m", "openai:gpt-6.2-sol", "Hi"], "OPENAI_API_KEY"),
        (["ask", "-m", "echo", "--base-url", "http://127.0.0.1:1", "Hi"], "base_url"),
        (["ask", "-m", "echo", "-a", "missing.png", "Hi"], "missing.png"),
        (["ask", "--modle", "echo"], "--modle"),
        (["cache", "stats", "missing.db"], "no file"),
        ([], "COMMAND"),
    ],
)
def test_a_mistake_is_one_line_and_a_failing_status(words, hint):
    status, out, err = onetwo(*words)
    assert status
    assert (out, err.count("\n")) == ("", 1)
    assert hint in err
