"""Chunks run in order, and what they show joins the prompt."""

import sys
import threading
from pathlib import Path

import pytest

from onetwo_py import ot
from onetwo_py.agents import tool
from onetwo_py.backends import FakeBackend
from onetwo_py.ot import Chunk, Message
from onetwo_py.sheets import SheetError, engine, read_chat_sheet, run_chat_sheet

QUIET = "---\nexecute:\n  echo: false\n---\n"


def chunk(code, kind="python"):
    return f"`````{{{kind}}}\n{code}\n`````\n\n"


@pytest.fixture
def shown(request_of):
    """The one message that some chunks give, without their code."""

    def shown(*chunks, **given):
        [message] = request_of(QUIET + "".join(chunks), **given).messages
        return message.content

    return shown


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "A\n\n```python\nprint(1)\n'b'\n```\n\n```\n1\n'b'\n```\n\nZ"),
        ("#| echo: false\n", "A\n\n```\n1\n'b'\n```\n\nZ"),
        ("#| eval: false\n", "A\n\n```python\nprint(1)\n'b'\n```\n\nZ"),
        ("#| results: hide\n", "A\n\n```python\nprint(1)\n'b'\n```\n\nZ"),
        ("#| include: false\n#| label: x\n", "A\n\nZ"),
        ("#| echo: false\n#| results: asis\n", "A\n\n1\nb\n\nZ"),
    ],
)
def test_options(options, expected, request_of):
    request = request_of("A\n\n" + chunk(options + "print(1)\n'b'") + "Z")
    assert request.messages == [Message("user", expected)]


def test_chunks_share_a_namespace_and_run_on_every_submission(shown):
    mine = {"n": 1}
    chunks = chunk("n += 1"), chunk("n * 10;"), chunk("n")
    assert [shown(*chunks, namespace=mine) for _ in "12"] == ["```\n2\n```", "```\n3\n```"]
    assert mine.keys() == {"n", "__builtins__"}


def test_a_chunk_runs_in_the_sheets_folder_like_a_module(shown, tmp_path):
    (tmp_path / "beside_sheet.py").write_text("WORD = 'word'")
    (tmp_path / "a.pdf").write_bytes(b"%PDF")
    folder, search = Path.cwd(), sys.path[:]
    code = """from __future__ import annotations
import asyncio, dataclasses, beside_sheet
from onetwo_py import ot
@dataclasses.dataclass
class Point:
    x: Later
await asyncio.sleep(0)
display(Point(beside_sheet.WORD))
ot.Chunk.from_file("a.pdf")"""
    assert shown(chunk(code)) == (
        Chunk("```\nPoint(x='word')\n```"),
        Chunk(b"%PDF", "application/pdf"),
    )
    assert (Path.cwd(), sys.path) == (folder, search)


@pytest.mark.parametrize(
    ("code", "kind", "line", "said"),
    [
        ("#| echo: false\nx = 1\nx / 0", "python", 6, "ZeroDivisionError"),
        ("x = 1\nx = = 2", "python", 5, "SyntaxError"),
        ("x = 1\nreturn", "python", 5, "SyntaxError"),
        ("raise SystemExit(3)", "python", 4, "SystemExit"),
        ("echo oops >&2; false\necho on", "bash", 3, "status 1. oops"),
        ("nothing()", "tool", 3, "no tool named"),
        ("no/such.csv", "context", 3, "neither a variable nor a file"),
    ],
)
def test_a_failing_chunk_stops_the_run_at_its_line(code, kind, line, said, sheet):
    backend = FakeBackend(["A"])
    with pytest.raises(SheetError, match=f"line {line}: .*{said}"):
        ot.run(run_chat_sheet(sheet("Q\n\n" + chunk(code, kind)), backend=backend))
    assert not backend.requests


def test_an_error_can_be_shown_instead(shown):
    assert shown(chunk("#| error: true\nprint('so far')\n1 / 0")) == (
        "```\nso far\n```\n\n```\nZeroDivisionError: division by zero\n```"
    )


LIVE = "# LLM\n![](a.png)\n```{python}\nprint('ran')\n```\n# User\nQ"


@pytest.mark.parametrize("code", [f"print({LIVE!r})", f"ot.Chunk({LIVE!r})"])
def test_output_is_only_text(code, shown):
    assert LIVE in shown(chunk("from onetwo_py import ot\n" + code))


def test_asis_output_is_read_as_a_sheet(request_of, tmp_path):
    (tmp_path / "a.png").write_bytes(b"a")
    request = request_of(QUIET + "First\n" + chunk(f"#| results: asis\nprint({LIVE!r})"))
    assert request.messages == [
        Message("user", "First"),
        Message("assistant", [Chunk(b"a", "image/png"), "```\nran\n```"]),
        Message("user", "Q"),
    ]


def test_a_chunk_that_prints_itself_is_stopped(shown):
    again = chunk("#| results: asis\nprint(again)")
    with pytest.raises(SheetError, match=r"line 5: .* deep"):
        shown(again, namespace={"again": again})


def test_what_another_thread_prints_stays_out(shown, capsys):
    go = threading.Event()
    other = threading.Thread(target=lambda: go.wait() and print("private"))
    other.start()
    code = "go.set(); other.join(); print('mine')"
    assert shown(chunk(code), namespace={"go": go, "other": other}) == "```\nmine\n```"
    assert capsys.readouterr().out == "private\n"


def test_plots_are_attached_in_order_and_closed(shown):
    code = "import matplotlib.pyplot as plt\nplt.plot([1])\nplt.show()\nprint(1)\nplt.plot([2, 1])"
    first, between, second = shown(chunk(code))
    assert between == Chunk("```\n1\n```")
    assert first.content.startswith(b"\x89PNG")
    assert second.content_type == "image/png"
    assert first != second
    assert sys.modules["matplotlib.pyplot"].get_fignums() == []
    assert sys.modules["matplotlib.pyplot"].show.__name__ == "show"


def test_help_is_text(shown):
    assert "Remove any common leading whitespace" in shown(chunk("help('textwrap.dedent')"))


def test_context_describes_variables_frames_files_and_topics(shown, tmp_path):
    (tmp_path / "notes.txt").write_text("one\n# User\n")
    setup = "import pandas as pd\nn = list(range(999))\n"
    setup += "df = pd.DataFrame({'a': [1, None, 3], 'b': 'x'})"
    text = shown(chunk(setup), chunk("n\ndf\nnotes.txt\n.\n?json.dumps\n?pd.isna", "context"))
    for fact in [
        "`n`: list of 999 items",
        "3 rows and 2 columns",
        "a: float64; 1 missing; from 1.0 to 3.0; mean 2",
        "1 distinct; most often 'x' (3)",
        "a file of 2 lines\n\n```\none\n# User\n```",
        "notes.txt\nsheet.md",
        "Serialize ``obj``",
        "Detect missing values",
    ]:
        assert fact in text
    assert "998" not in text


def test_bash_embed_and_verbatim(shown, tmp_path):
    (tmp_path / "a.txt").write_text("# User\n")
    chunks = chunk("cat a.txt", "bash"), chunk("a.txt", "embed"), chunk("# User", "verbatim")
    assert shown(*chunks) == "```\n# User\n```\n\n```\n# User\n```\n\n# User"


def test_users_add_engines(shown):
    engine("shout")(lambda code, namespace: code.upper())
    own = "from onetwo_py.sheets import engine\nengine('count')(lambda code, _: len(code));"
    assert shown(chunk("hi", "shout"), chunk(own), chunk("abc", "count")) == (
        "```\nHI\n```\n\n```\n4\n```"
    )
    with pytest.raises(SheetError, match="No engine runs"):
        shown(chunk("abc", "count"))


WEATHER = chunk('@tool\ndef weather(city: str):\n    "Tells it."\n    return {"in": city}')


def test_only_the_sheets_own_tools_are_offered(request_of):
    mine = {"private": tool(lambda: 1, name="private")}
    more = chunk("from onetwo_py.agents import ToolRegistry\nmore = ToolRegistry([private])")

    def offered(text):
        return [spec.name for spec in request_of(text + "# User\nQ", namespace=mine).tools]

    assert offered(WEATHER + chunk("def plain(): ...")) == ["weather"]
    assert offered("") == []
    assert offered(more) == ["private"]


def test_a_tool_chunk_is_a_live_call(sheet):
    path = sheet(WEATHER + "# User\nQ\n# LLM\n" + chunk("weather(city='Os' + 'lo')", "tool"))
    written, backend = path.read_text(), FakeBackend(["First.", "Second."])
    for _ in range(2):
        ot.run(run_chat_sheet(path, backend=backend))
    assert backend.requests[0].messages == backend.requests[1].messages
    _, called, answered = backend.requests[0].messages
    assert called.tool_calls[0].arguments == {"city": "Oslo"}
    assert answered.tool_results[0].call_id == called.tool_calls[0].id
    assert "Oslo" in answered.text
    assert path.read_text() == written + "# LLM\n\nSecond.\n\n# User\n\n"


def test_a_sheet_deploys_as_a_chat(sheet):
    backend = FakeBackend([ot.ToolCall("weather", {"city": "Lima"}), "Dry."])
    code = chunk("backend.register()") + WEATHER
    path = sheet(code + "# System\nBe brief.\n# User\n")
    before, chat = path.read_text(), read_chat_sheet(path, namespace={"backend": backend})
    assert ot.run(chat("Lima?")) == "Dry."
    assert [m.role for m in chat.history] == ["system", "user", "assistant", "tool", "assistant"]
    assert path.read_text() == before
