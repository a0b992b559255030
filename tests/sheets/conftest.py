import textwrap

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.sheets import run_chat_sheet


@pytest.fixture
def sheet(tmp_path):
    """Writes a sheet from indented text, and gives its path."""

    def write(text):
        path = tmp_path / "sheet.md"
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    return write


@pytest.fixture
def request_of(sheet):
    """The request that a sheet with this text would send."""
    FakeBackend().register()
    return lambda text, **given: ot.preview(run_chat_sheet(sheet(text), **given))[0]
