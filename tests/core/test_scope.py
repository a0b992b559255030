import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import NotConfiguredError


def named(name):
    return FakeBackend(lambda request: name)


def who():
    return ot.run(llm.chat("Who are you?"))


def in_thread(fn):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(fn).result()


async def register_and_ask(name):
    named(name).register()
    await asyncio.sleep(0.01)
    return await llm.chat("Who are you?")


def test_a_context_keeps_its_configuration_to_itself():
    named("outer").register()
    with ot.RegistryContext():
        named("inner").register()
        saved = ot.copy_registry()
        assert who() == "inner"
    assert who() == "outer"
    assert ot.run(ot.with_registry(llm.chat("?"), saved)) == "inner"
    assert ot.run(ot.with_backend(llm.chat("?"), named("other"))) == "other"


def test_branches_keep_their_configuration_to_themselves():
    named("outer").register()
    assert ot.run(ot.parallel(register_and_ask("a"), register_and_ask("b"))) == ["a", "b"]
    assert ot.run(ot.map(register_and_ask, "cd")) == ["c", "d"]
    assert who() == "outer"


@pytest.mark.parametrize("run", [asyncio.run, ot.run])
def test_plain_tasks_are_not_misrouted(run):
    async def main():
        return await asyncio.gather(register_and_ask("a"), register_and_ask("b"))

    assert run(main()) == ["a", "b"]


def test_what_a_notebook_cell_registers_lasts_whichever_context_runs_the_next():
    async def kernel():
        named("first").register()
        contextvars.copy_context().run(named("second").register)
        return who()

    assert asyncio.run(kernel()) == "second"
    assert who() == "second"


def test_threads_keep_their_own_backends():
    together = threading.Barrier(2)

    def work(name):
        named(name).register()
        together.wait()
        return who()

    named("main").register()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, "ab")) == ["a", "b"]
    assert who() == in_thread(who) == "main"


def test_an_abandoned_stream_leaves_no_override_behind():
    async def strategy():
        with llm.chat.override(lambda messages: iter("abc")):
            await llm.chat("?")
            await asyncio.Event().wait()

    named("outer").register()
    for piece in ot.stream(strategy()):
        assert (piece, who()) == ("a", "outer")
        break
    assert who() == "outer"


def test_registering_replaces_the_whole_family_and_no_other():
    llm.score_text.configure(lambda prompt, targets: [0.0] * len(targets))
    llm.embed.configure(lambda content: [1.0])
    ot.backend("echo").register()
    with pytest.raises(NotConfiguredError, match="score_text"):
        ot.run(llm.score_text("a", ["b"]))
    assert ot.run(llm.embed("a")) == [1.0]
