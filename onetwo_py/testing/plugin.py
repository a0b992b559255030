"""The pytest plug-in. It loads the rest of the library only for a test that asks for it."""

from __future__ import annotations

import re
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from onetwo_py.testing import isolation

if TYPE_CHECKING:
    from onetwo_py.backends.fake import FakeBackend
    from onetwo_py.testing.guards import Guard

_GUARDS = pytest.StashKey[list["Guard"]]()
_MAX_NAME = 100


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("onetwo", "recorded model replies")
    for flag, record, summary in (
        ("--llm-record", "all", "send the requests of llm_replay tests, and record the replies"),
        ("--llm-record-missing", "missing", "the same, but send only what is not recorded yet"),
    ):
        group.addoption(flag, dest="llm_record", action="store_const", const=record, help=summary)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "llm_replay: answer real backends from a recording; make it with --llm-record"
    )


@pytest.fixture
def fake_llm(request: pytest.FixtureRequest) -> Iterator[FakeBackend]:
    """A registered FakeBackend: `.add(...)` scripts it, and `.requests` holds what it got.

    A request from any real backend fails the test, and is not sent.
    """
    from onetwo_py.backends.fake import FakeBackend
    from onetwo_py.testing.guards import Guard

    with Guard() as guard:
        request.node.stash.setdefault(_GUARDS, []).append(guard)
        (fake := FakeBackend()).register()
        yield fake


@pytest.fixture(autouse=True)
def _onetwo_test(request: pytest.FixtureRequest) -> Iterator[None]:
    """Isolates each test's configuration, and serves the llm_replay marker."""
    with isolation.isolated():
        if (marker := request.node.get_closest_marker("llm_replay")) is None:
            yield
            return
        if marker.args or marker.kwargs:
            raise TypeError("llm_replay takes no arguments: each test has a recording of its own.")
        from onetwo_py.testing.guards import recording

        record = request.config.getoption("llm_record")
        with recording(_recording_of(request.node), record, "pytest --llm-record") as guard:
            request.node.stash.setdefault(_GUARDS, []).append(guard)
            yield


def _recording_of(item: pytest.Item) -> Path:
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name = ".".join([*classes, item.name])
    safe = re.sub(r"[^\w.\[\]-]", "_", name, flags=re.ASCII)[:_MAX_NAME]
    # On some systems, file names that differ only in letter case are one file.
    if safe != name or re.search(r"\[.*[A-Z]", name):
        safe += f"-{zlib.crc32(name.encode(errors='backslashreplace')):08x}"
    return item.path.parent / "recordings" / item.path.stem / f"{safe}.jsonl"


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef: pytest.FixtureDef[Any]) -> Generator[None, object, object]:
    """A wide fixture that a test fetches by name is set up inside that test's isolation."""
    if fixturedef.scope == "function":
        return (yield)
    isolation.wide_fixtures.append(fixturedef)
    try:
        return (yield)
    finally:
        isolation.wide_fixtures.pop()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Makes a swallowed refusal a failure of the test, where it would be an error in teardown."""
    __tracebackhide__ = True
    raised = None
    try:
        yield
    except BaseException as error:
        raised = error
        raise
    finally:
        for guard in item.stash.get(_GUARDS, ()):
            guard.conclude(raised)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, object]:
    """Tells a recorder of failures that raise nothing above: in setup, or in a `TestCase`."""
    report = yield
    for guard in item.stash.get(_GUARDS, ()):
        guard.cut_short |= not report.passed
    return report
