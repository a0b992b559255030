"""What a sheet's Markdown and front matter send, and what they refuse."""

import codecs
import random
import re

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.ot import Chunk, Message, ToolCall, ToolResult
from onetwo_py.sheets import SheetError, read_chat_sheet, run_chat_sheet

from .test_round_trip import PIECES, RARE


def turns(request):
    return [(message.role, message.content) for message in request.messages]


def test_the_file_is_the_whole_request(request_of):
    request = request_of("Hello.\n\n### LLM\nHi.\n\nUser\n====\n\n  Two\n\nparagraphs.\n\n")
    assert turns(request) == [
        ("user", "Hello."),
        ("assistant", "Hi."),
        ("user", "  Two\n\nparagraphs."),
    ]
    assert request.options == {}


@pytest.mark.parametrize(
    "text",
    ["```\n# LLM\n```", "~~~\n# LLM\n~~~", "> # LLM", "A\n\n    # LLM", "# LLM tips", "\\# LLM"],
)
def test_other_headings_are_text(text, request_of):
    assert turns(request_of(text)) == [("user", text)]


def test_a_tag_does_not_hide_a_heading_or_a_chunk(request_of):
    request = request_of("# System\n<pre>\n# User\n<a>\n```{python}\n#| echo: false\n1\n```\n</a>")
    assert turns(request) == [("system", "<pre>"), ("user", "<a>\n```\n1\n```\n</a>")]


CLEAN = "---\ntemperature: 0\n---\n# System\n\nBe brief.\n\n# User\n\nÉ\n"
CLEAN += "```{python}\n#| echo: false\n1\n```\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("User", "user").replace("System", "SYSTEM").encode(),
        CLEAN.replace("python", "Python").replace("echo: false", "Echo: FALSE").encode(),
        CLEAN.replace("# User", "## **User:** ").encode(),
        b"\n\n" + CLEAN.rstrip().encode(),
    ],
)
def test_a_sheet_as_people_save_it_gives_the_same_request(saved, sheet):
    FakeBackend().register()
    [clean] = ot.preview(run_chat_sheet(path := sheet(CLEAN)))
    path.write_bytes(saved)
    assert ot.preview(run_chat_sheet(path)) == [clean]
    assert turns(clean) == [("system", "Be brief."), ("user", "É\n```\n1\n```")]


def test_another_encoding_is_named(sheet):
    (path := sheet("")).write_bytes(CLEAN.encode("utf-16"))
    with pytest.raises(SheetError, match="not UTF-8"):
        read_chat_sheet(path)


def test_images_are_attached_from_the_sheets_folder(request_of, tmp_path):
    (tmp_path / "a cat.png").write_bytes(b"cat")
    (tmp_path / "notes.txt").write_text("![](a%20cat.png)\n# LLM")
    request = request_of(
        'Is ![it](<a cat.png> "title") ![](a%20cat.png) or `![](no.png)` or \\![](no.png)?\n\n'
        "![](notes.txt)\n\n![](data:image/gif;base64,R0lG)"
    )
    cat = Chunk(b"cat", "image/png")
    rest = " or `![](no.png)` or \\![](no.png)?\n\n![](a%20cat.png)\n# LLM"
    assert request.messages == [
        Message("user", ["Is ", cat, cat, rest, Chunk(b"GIF", "image/gif")])
    ]


def test_a_call_and_its_result_can_be_typed(request_of):
    request = request_of("Q\n# LLM\n```{call}\nf(a=[1])\n```\n```{result}\n2\n```\n# User\nAnd?")
    [call] = request.messages[1].tool_calls
    assert call == ToolCall("f", {"a": [1]}, call.id)
    assert request.messages[2] == Message("tool", ToolResult(call.id, "2", "f"))


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        ("Q\n\n```\ncode\n\n# LLM", 3, "not closed"),
        ("Q\n~~~\n# LLM\n````{verbatim}\n~~~\n```{python}\n1/0\n```\n````", 2, "not closed"),
        ("Q\n\n![](https://127.0.0.1/a.png)", 3, "does not fetch"),
        ("Q\n![](gone.png)", 2, "There is no file"),
        ("Q\n```{r}\n1\n```", 2, "No engine runs {r}"),
        ("Q\n```{python, eval=FALSE}\n1/0\n```", 2, "each option on a line"),
        ("Q\n```{python}\n#| evl: false\n1/0\n```", 2, "Did you mean 'eval'"),
        ("Q\n```{python}\n#| eval: nope\n1/0\n```", 2, "true or false"),
        ("Q\n# LLM\n```{call}\nf()\n```\n# User\nQ", 3, "call has no result"),
        ("Q\n# LLM\n```{result}\n1\n```\n# User\nQ", 3, "answers no call"),
        ("Q\n# LLM\n```{call}\nf(a=print(1))\n```", 3, "not a plain value"),
        ("Q\n```{part}\n[1]\n```", 2, "not the JSON of a part"),
        ("Q\n<!-- onetwo {oops -->", 2, "damaged"),
        ("Q\n\n" + "- " * 60 + "deep\n\n# LLM", 3, "nest too deeply"),
        ("---\nmodel: echo\ntemprature: 1\n---\nQ", 3, "Did you mean 'temperature'"),
        ("---\ntemperature: 0,5\n---\nQ", 2, "is a number"),
        ("---\nmax_tokens: 0\n---\nQ", 2, "max_tokens"),
        ("---\nexecute:\n  ehco: false\n---\nQ", 2, "Did you mean 'echo'"),
        ("---\nversion: 2\nnew: 1\n---\nQ", 2, "Upgrade onetwo_py"),
        ("---\nmodel: echo\n\nQ", 1, "not closed"),
        ("---\ntitle: a\nmodel: a: b\n---\nQ", 3, "YAML"),
        ("---\ntitle: !!python/object/apply:print [1]\n---\nQ", 2, "YAML"),
        ("---\ntitle: &a [1]\ntags: [*a, *a]\n---\nQ", 1, "alias"),
        ("---\nmodel: openai:m\nbase_url: http://127.0.0.1:9\n---\nQ", 3, "cannot set base_url"),
        ("# System\nBe brief.\n# User\n", None, "nothing to answer"),
    ],
)
def test_a_mistake_is_named_before_anything_is_sent(text, line, problem, sheet):
    before, backend = (path := sheet(text)).read_bytes(), FakeBackend(["A"])
    with pytest.raises(SheetError, match=re.escape(problem)) as raised:
        ot.run(run_chat_sheet(path, backend=backend))
    assert raised.value.line == line
    assert str(raised.value).startswith(str(path))
    assert not backend.requests
    assert path.read_bytes() == before


def test_the_model_comes_from_the_caller_then_a_chunk_then_the_front_matter(request_of):
    front = "---\nmodel: openai:front\nmax_tokens: 99\n---\n"
    chunk = "```{python}\nfrom onetwo_py import ot\not.backend('openai:chunk').register()\n```\n"
    assert request_of("Q").model == "fake"
    assert request_of(front + "Q").model == "front"
    assert request_of(front + chunk + "# User\nQ").model == "chunk"
    request = request_of(front + chunk + "# User\nQ", backend="openai:caller")
    assert (request.model, request.options) == ("caller", {"max_tokens": 99})
    assert turns(request) == [("user", "Q")]
    assert request_of("Q").model == "fake"


def test_any_text_is_read_or_refused_with_a_sheet_error(tmp_path):
    rng, path, read = random.Random(0), tmp_path / "a.md", 0
    inert = [p for p in PIECES + RARE if p not in ("{bash}", "\ud800")]
    for _ in range(500):
        path.write_text("".join(rng.choices(inert, k=rng.randrange(30))), encoding="utf-8")
        try:
            read += bool(ot.preview(run_chat_sheet(path)))
        except SheetError as error:
            assert error.line or "nothing to answer" in str(error)
    assert read > 100
