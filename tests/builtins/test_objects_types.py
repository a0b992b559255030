"""mypy sees `generate_object` as giving the type that it was asked for."""

from pathlib import Path

import pytest

PROGRAM = """
from dataclasses import dataclass
from typing import Literal, assert_type

from onetwo_py.builtins import llm

@dataclass
class Person:
    name: str

async def main() -> None:
    assert_type(await llm.generate_object("?", Person), Person)
    assert_type(await llm.generate_object("?", list[Person], temperature=0), list[Person])
    assert_type(await llm.generate_object("?", Person | None), Person | None)
    assert_type(await llm.generate_object("?", Literal["a", "b"]), Literal["a", "b"])
    wrong: int = await llm.generate_object("?", Person)  # type: ignore[arg-type]
"""


def test_the_result_has_the_type_of_cls(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    monkeypatch.setenv("MYPYPATH", str(Path(__file__).parents[2]))
    monkeypatch.chdir(tmp_path)
    flags = [
        "--strict",
        "--follow-imports=silent",
        "--no-site-packages",
        "--ignore-missing-imports",
    ]
    output, errors, status = api.run([*flags, "-c", PROGRAM])
    assert status == 0, output + errors
