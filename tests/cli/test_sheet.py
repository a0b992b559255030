"""`onetwo sheet`, against the providers' real SDKs."""

import json

import pytest

from onetwo_py.cli.main import main
from tests.standins import GeminiStandIn, OpenAIStandIn, Say

TOOL = '```{python}\n@tool\ndef weather(city: str):\n    "Tells it."\n    return "rain"\n```\n\n'


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_new_then_show_then_run(tmp_path, capsys):
    assert main(["sheet", "new", "a.md", "-m", "echo"]) == 0
    sheet = tmp_path / "a.md"
    sheet.write_text(asked := sheet.read_text() + "Why?\n")
    assert main(["sheet", "new", "a.md"]) == 1
    assert main(["sheet", "show", "a.md"]) == 0
    assert "Why?" in capsys.readouterr().out
    assert sheet.read_text() == asked
    assert main(["sheet", "run", "a.md"]) == 0
    assert sheet.read_text() == f"{asked}\n# LLM\n\n{capsys.readouterr().out}\n# User\n\n"


def test_the_flag_beats_the_sheet_which_beats_the_environment(tmp_path, monkeypatch, capsys):
    def model(text, *flags):
        (tmp_path / "a.md").write_text(text)
        assert main(["sheet", "show", "a.md", *flags]) == 0
        return capsys.readouterr().out.splitlines()[0].split()[-1]

    monkeypatch.setenv("ONETWO_MODEL", "openai:environment")
    assert model("Q") == "environment"
    assert model("---\nmodel: openai:front\n---\nQ") == "front"
    assert model("---\nmodel: nonsense\n---\nQ", "--model", "openai:flag") == "flag"


@pytest.mark.parametrize(
    ("text", "flags", "said"),
    [
        (None, [], "onetwo sheet new a.md"),
        ("Q\n```{python}\n1 / 0\n```", [], "a.md, line 3: The {python} chunk failed"),
        ("---\nmodel: opnai:m\n---\nQ", [], "Did you mean 'openai'"),
        (
            "Q\n```{python}\nfrom onetwo_py import ot\not.backend('openai:m').register()\n```",
            ["--cache", "run.db"],
            "cache cannot reach",
        ),
    ],
)
def test_a_mistake_is_one_line(text, flags, said, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ONETWO_MODEL", "echo")
    if text:
        (tmp_path / "a.md").write_text(text)
    assert main(["sheet", "show", "a.md", *flags]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert said in line


@pytest.mark.parametrize(
    ("standin", "model"),
    [
        (OpenAIStandIn, "'openai:gpt-6.2-sol', api='responses'"),
        (GeminiStandIn, "'gemini:gemini-3.6-flash'"),
    ],
)
def test_a_providers_own_fields_go_back_to_it(standin, model, tmp_path, monkeypatch):
    monkeypatch.setenv("ONETWO_MODEL", "echo")
    sheet = tmp_path / "a.md"
    with standin() as server:
        backend = f"ot.backend({model}, base_url={server.url!r}, api_key={server.key!r})"
        setup = f"```{{python}}\nfrom onetwo_py import ot\n{backend}.register()\n```\n\n"
        sheet.write_text(f"{setup}{TOOL}# User\n\nUmbrella?")
        server.script(Say(thinking="Hm.", calls=[("weather", {"city": "Oslo"})]), "Yes.\n", "No.")
        assert main(["sheet", "run", "a.md"]) == 0
        sheet.write_text(sheet.read_text() + "A hat?")
        assert main(["sheet", "run", "a.md"]) == 0
        live, from_sheet = (
            next(body[key] for key in ("input", "messages", "contents") if key in body)
            for body in server.bodies[1:]
        )
    assert from_sheet[: len(live)] == live
    assert "rain" in json.dumps(live)
    assert sheet.read_text().count("# LLM") == 2
