"""The fake, the guard and recordings without pytest's help, as `unittest` uses them."""

import contextlib
import itertools
import unittest

import pytest

from onetwo_py import ot, testing
from onetwo_py.backends import Backend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import CacheMissError


class Counting(Backend):
    def __init__(self, start=0, **settings):
        super().__init__("counting", embed_model="lengths", **settings)
        self.numbers = itertools.count(start)

    async def send(self, request):
        if request.builtin == "embed":
            return [[float(len(text)), next(self.numbers)] for text in request.input]
        return str(next(self.numbers))


def ask(prompt="Hi"):
    return ot.run(llm.instruct(prompt))


def test_fake_llm_takes_replies_or_a_function():
    with testing.fake_llm("first", ValueError) as fake:
        assert ask() == "first"
        with pytest.raises(ValueError):
            ask()
    assert len(fake.requests) == 2
    with testing.fake_llm(lambda request: request.messages[0].text.upper()):
        assert ask() == "HI"
    assert not llm.chat.is_configured


def test_isolated_blocks_nest():
    with testing.isolated():
        llm.chat.configure(lambda messages: "outer")
        with testing.isolated():
            assert ask() == "outer"
            llm.chat.configure(lambda messages: "inner")
        assert ask() == "outer"
    assert not llm.chat.is_configured


def test_a_backends_own_cache_does_not_get_it_past_the_guard(tmp_path):
    with ot.Cache(tmp_path / "own.db") as cache:
        backend = Counting(cache=cache, temperature=0)
        backend.register()
        ask()
        with pytest.raises(testing.RealRequestError), testing.fake_llm():
            backend.register()
            ask()


def test_unittest_reports_a_swallowed_request_as_a_failure():
    class Case(unittest.IsolatedAsyncioTestCase):
        def setUp(self):
            self.fake = self.enterContext(testing.fake_llm("Paris"))

        async def test_good(self):
            self.assertEqual(await llm.instruct("Hi"), "Paris")

        async def test_bad(self):
            with contextlib.suppress(Exception):
                await ot.with_backend(llm.instruct("Hi"), Counting())

    result = unittest.defaultTestLoader.loadTestsFromTestCase(Case).run(unittest.TestResult())
    assert (result.testsRun, result.errors) == (2, [])
    assert [case.id().rpartition(".")[2] for case, _ in result.failures] == ["test_bad"]


def program(start):
    Counting(start).register()
    samples = ot.run(ot.parallel(*ot.repeat(llm.instruct("Pick."), 3)))
    return samples, "".join(ot.stream(llm.instruct("Pick."))), ot.run(ot.map(llm.embed, "ab"))


def test_samples_streams_and_embeddings_replay_as_recorded(tmp_path):
    path = tmp_path / "new folder" / "program.jsonl"
    with testing.llm_replay(path, record="all"):
        recorded = program(0)
    first = path.read_bytes()
    assert recorded[:2] == (["0", "1", "2"], "3")
    for record in (None, "missing"):
        with testing.llm_replay(path, record):
            assert program(100) == recorded
        assert path.read_bytes() == first
    with testing.llm_replay(path, record="all"):
        assert program(100)[0] == ["100", "101", "102"]
    assert path.read_bytes().count(b"\n") == first.count(b"\n")


def test_the_environment_turns_recording_on(tmp_path, monkeypatch):
    path = tmp_path / "program.jsonl"
    with pytest.raises(CacheMissError, match="ONETWO_LLM_RECORD=missing"), testing.llm_replay(path):
        program(0)
    monkeypatch.setenv("ONETWO_LLM_RECORD", "missing")
    with testing.llm_replay(path):
        program(0)
    assert path.exists()


@pytest.mark.parametrize(
    ("name", "record", "why"), [("a.db", None, "ends in .jsonl"), ("a.jsonl", "yes", "'missing'")]
)
def test_bad_settings_are_refused(tmp_path, name, record, why):
    with pytest.raises(ValueError, match=why), testing.llm_replay(tmp_path / name, record):
        pass
