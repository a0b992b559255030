"""The examples in the manual run: each page's Python blocks, in order, in an empty folder."""

import ast
import asyncio
import inspect
import linecache
import re
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^(`{3,})(\w*)[^\n]*\n(.*?)^\1$", re.MULTILINE | re.DOTALL)


def program_of(page, language="python"):
    """The page with all but its Python blanked, so that errors name the page's own lines."""
    text = page.read_text(encoding="utf-8")
    lines = [""] * text.count("\n")
    for block in BLOCK.finditer(text):
        if block[2] == language:
            first, code = text.count("\n", 0, block.start(3)), block[3].splitlines()
            lines[first : first + len(code)] = code
    return "\n".join(lines) + "\n"


def pages():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        if (program := program_of(page)).strip():
            marks = [pytest.mark.model] if "LocalBackend(" in program else []
            yield pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", list(pages()))
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType(f"docs_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    program = program_of(page)
    monkeypatch.setitem(linecache.cache, str(page), (0, None, program.splitlines(True), str(page)))
    code = compile(program, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    if inspect.iscoroutine(result := eval(code, vars(module))):
        asyncio.run(result)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
