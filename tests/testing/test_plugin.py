"""The pytest plug-in, in small projects that pytest runs in a process of their own."""

import json
import textwrap

import pytest

from tests.standins import Fail, OpenAIStandIn

IMPORTS = """
import asyncio, os, threading, unittest
import pytest
from onetwo_py import ot
from onetwo_py.backends import Backend, FakeBackend, OpenAIBackend
from onetwo_py.builtins import llm

def ask(prompt="Hi"):
    return ot.run(llm.instruct(prompt))

class Real(Backend):
    sent = []
    async def send(self, request):
        self.sent.append(request)
        return "real"
"""


@pytest.fixture
def project(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(source, *flags):
        pytester.makepyfile(test_app=IMPORTS + textwrap.dedent(source))
        # The plug-in is named as its entry point names it.
        return pytester.runpytest_subprocess("-p", "onetwo", "-W", "error", *flags)

    return run


def test_fake_llm_is_scripted_and_keeps_its_requests(project):
    project("""
        def test_script(fake_llm):
            fake_llm.add("first", "second")
            assert [ask("a"), ask("b")] == ["first", "second"]
            assert [request.messages[0].text for request in fake_llm.requests] == ["a", "b"]

        def test_each_test_has_a_new_one(fake_llm):
            assert fake_llm.requests == []

        def test_other_fakes_and_previews_are_let_through(fake_llm):
            assert ot.run(ot.with_backend(llm.instruct("Hi"), FakeBackend(["other"]))) == "other"
            assert ot.preview(ot.with_backend(llm.instruct("Hi"), Real("real")))[0].model == "real"

        def test_the_guard_is_gone_afterwards():
            Real("real").register()
            assert ask() == "real"
    """).assert_outcomes(passed=4)


def test_a_real_request_fails_the_test_and_is_not_sent(project):
    result = project("""
        def swallow():
            Real("real").register()
            try:
                return ask("The secret plan")
            except BaseException:
                return "fallback"

        def test_plain(fake_llm):
            Real("real").register()
            ask()

        def test_swallowed(fake_llm):
            assert swallow() == "fallback"

        def test_swallowed_and_then_wrong(fake_llm):
            assert swallow() == "real"

        def test_in_a_thread(fake_llm):
            (thread := threading.Thread(target=swallow)).start()
            thread.join()

        def test_kept_by_map(fake_llm):
            asked = ot.with_backend(llm.instruct("Hi"), Real("real"))
            ot.run(ot.parallel(asked, return_exceptions=True))

        @pytest.mark.usefixtures("fake_llm")
        class TestCase(unittest.TestCase):
            def test_swallowed(self):
                swallow()

        def test_nothing_was_sent():
            assert Real.sent == []
    """)
    result.assert_outcomes(failed=6, passed=1)
    result.stdout.fnmatch_lines(
        ["*RealRequestError: Real('real') was about to send*", "*The secret plan*", "*caught this*"]
    )


def test_what_a_test_configures_is_gone_in_the_next(project):
    project("""
        def leak():
            FakeBackend(lambda request: "leak").register()
            llm.chat.update(temperature=0.123)

        async def leak_async():
            leak()

        def in_a_thread():
            (thread := threading.Thread(target=leak)).start()
            thread.join()

        @pytest.mark.parametrize("way", [leak, in_a_thread, lambda: asyncio.run(leak_async())] * 2)
        def test_clean(way):
            assert ot.copy_registry() == {}
            way()
            assert ask() == "leak"

        class TestAsync(unittest.IsolatedAsyncioTestCase):
            async def test_clean(self):
                assert ot.copy_registry() == {}
                leak()
                assert await llm.instruct("Hi") == "leak"

            test_clean_again = test_clean

        def test_threads_see_the_fake(fake_llm):
            fake_llm.add("fake")
            (thread := threading.Thread(target=ask)).start()
            thread.join()
            assert len(fake_llm.requests) == 1
    """).assert_outcomes(passed=9)


def test_async_tests_that_share_one_task_are_isolated_too(project):
    source = """
        pytestmark = pytest.mark.anyio

        @pytest.fixture(scope="module")
        def anyio_backend():
            return "asyncio"

        @pytest.fixture(scope="module", autouse=True)
        async def wide(anyio_backend):
            llm.chat.configure(lambda messages: "wide")
            yield

        async def test_fake(fake_llm):
            fake_llm.add("fake")
            assert await llm.instruct("Hi") == "fake"

        @pytest.mark.parametrize("turn", [1, 2])
        async def test_clean(turn):
            assert await llm.instruct("Hi") == "wide"
            llm.chat.configure(lambda messages: "leak")
    """
    project(source, "-p", "anyio").assert_outcomes(passed=3)


def test_what_imports_and_wider_fixtures_register_stays(project, pytester):
    pytester.makepyfile(
        late="from onetwo_py.builtins import llm\nllm.embed.configure(lambda text: [1.0])"
    )
    project("""
        llm.chat.configure(lambda messages: "import")

        @pytest.fixture(scope="class")
        def wide():
            llm.chat.configure(lambda messages: "wide")

        @pytest.fixture(scope="class")
        def held_open():
            with llm.chat.override(lambda messages: "held"):
                yield

        @pytest.fixture(scope="session")
        def by_name():
            llm.tokenize.configure(lambda text: [7])

        twice = pytest.mark.parametrize("turn", [1, 2])

        def check(expected):
            assert ask() == expected
            llm.chat.configure(lambda messages: "leak")

        @twice
        def test_import(turn):
            check("import")

        @twice
        def test_import_inside_a_test(turn):
            import late
            assert ot.run(llm.embed("Hi")) == [1.0]
            check("import")

        @twice
        def test_fixture_fetched_by_name(turn, request):
            request.getfixturevalue("by_name")
            assert ot.run(llm.tokenize("Hi")) == [7]

        class TestHeld:
            @twice
            def test_held(self, turn, held_open):
                check("held")

        class TestWide:
            @twice
            def test_wide(self, turn, wide):
                check("wide")
    """).assert_outcomes(passed=10)


def test_the_entry_point_loads_next_to_nothing_yet_isolates(pytester):
    pytester.makepyfile("""
        import sys

        def test_light():
            assert {name for name in sys.modules if name.startswith("onetwo_py.")} == {
                "onetwo_py.core",
                "onetwo_py.core.registry",
                "onetwo_py.testing",
                "onetwo_py.testing.isolation",
                "onetwo_py.testing.plugin",
            }

        def test_first_use():
            from onetwo_py.builtins import llm
            llm.chat.configure(lambda messages: "leak")

        def test_clean():
            from onetwo_py.builtins import llm
            assert not llm.chat.is_configured
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=3)


def replayed(url, *prompts, then=""):
    return f"""
        @pytest.mark.llm_replay
        def test_city():
            OpenAIBackend("m", base_url={url!r}, api="chat", api_key=os.getenv("KEY")).register()
            try:
                print("ANSWERS", [ask(prompt) for prompt in {prompts!r}])
            except Exception:
                pass
            {then}
    """


def prompts_in(recording):
    lines = recording.read_text(encoding="utf-8").splitlines()[1:]
    return sorted(json.loads(line)["request"]["body"]["messages"][0]["content"] for line in lines)


def test_replies_are_recorded_then_replayed_with_no_key(project, pytester, monkeypatch):
    recording = pytester.path / "recordings" / "test_app" / "test_city.jsonl"
    with OpenAIStandIn() as server:
        source = replayed(server.url, "Name a city.", "Name a city.")
        unrecorded = project(source)
        unrecorded.assert_outcomes(failed=1)
        unrecorded.stdout.fnmatch_lines(["*Run pytest --llm-record*does not exist*"])
        assert not recording.parent.exists()

        server.script("Oslo", "Lima")
        monkeypatch.setenv("KEY", server.key)
        project(source, "--llm-record").assert_outcomes(passed=1)
        monkeypatch.delenv("KEY")
        assert server.key not in recording.read_text(encoding="utf-8")

        project(source, "-s").stdout.fnmatch_lines(["*ANSWERS*'Oslo', 'Lima'*", "*1 passed*"])
        changed = project(replayed(server.url, "Name a town."))
        changed.assert_outcomes(failed=1)
        changed.stdout.fnmatch_lines(["E*-*Name a city.*", "E*+*Name a town.*"])
        assert len(server.bodies) == 2


def test_recording_again_drops_only_what_a_passing_test_no_longer_asks(
    project, pytester, monkeypatch
):
    recording = pytester.path / "recordings" / "test_app" / "test_city.jsonl"
    with OpenAIStandIn() as server:
        monkeypatch.setenv("KEY", server.key)
        project(replayed(server.url, "a", "b"), "--llm-record")
        project(replayed(server.url, "a", "c"), "--llm-record-missing")
        assert (prompts_in(recording), len(server.bodies)) == (["a", "c"], 3)

        project(replayed(server.url, "d", then="assert False"), "--llm-record")
        assert prompts_in(recording) == ["a", "c", "d"]

        server.script("fine", Fail(401))
        project(replayed(server.url, "e", "a"), "--llm-record")
        assert prompts_in(recording) == ["a", "c", "d", "e"]


def test_each_case_of_a_test_has_its_own_recording(project, pytester):
    source = """
        pytestmark = pytest.mark.llm_replay

        class TestOne:
            @pytest.mark.parametrize("prompt", ["a", "A", "../a", ".._a", "x" * 300, "x" * 301])
            def test_it(self, prompt):
                Real("real").register()
                assert ask(prompt) == "real"

        class TestTwo(TestOne):
            pass
    """
    project(source, "--llm-record").assert_outcomes(passed=12)
    names = {path.name.lower() for path in pytester.path.glob("recordings/test_app/*.jsonl")}
    assert len(names) == 12
    assert "testone.test_it[a].jsonl" in names
