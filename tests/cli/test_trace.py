"""`onetwo trace`."""

import shutil
from pathlib import Path

import pytest

from onetwo_py import ot
from onetwo_py.cli.main import main


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(Path(__file__).parent.parent / "samples" / "trace-v1.json", "run.json")


def test_it_prints_the_tree(capsys):
    assert main(["trace", "run.json"]) == 0
    assert capsys.readouterr().out == f"{ot.Trace.load('run.json')}\n"


def test_it_prints_requests_with_their_replies(capsys):
    assert main(["trace", "run.json", "--requests"]) == 0
    assert capsys.readouterr().out.endswith("── reply\nTake a coat.\n\n")


@pytest.mark.parametrize(("given", "page"), [([], "run.html"), (["out/a.html"], "out/a.html")])
def test_it_writes_the_page(given, page):
    assert main(["trace", "run.json", "--html", *given]) == 0
    assert "Take a coat." in Path(page).read_text(encoding="utf-8")


def test_a_difference_sets_the_exit_status(capsys):
    ot.Trace("empty").save("later.json")
    assert main(["trace", "run.json", "--diff", "run.json"]) == 0
    assert main(["trace", "run.json", "--diff", "later.json"]) == 1
    assert "- Take a coat." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["none.json"], "No such file"),
        (["run.html"], "is a page"),
        (["run.json", "--html", "run.json"], "ends in .html"),
    ],
)
def test_mistakes_get_one_line(words, why, capsys):
    assert main(["trace", *words]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert why in line
