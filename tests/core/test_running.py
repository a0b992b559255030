import asyncio
import gc
import subprocess
import sys
import textwrap
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import echo_generate_text, llm


@pytest.fixture(autouse=True)
def _echo():
    llm.generate_text.configure(echo_generate_text)


def test_an_executable_is_lazy_and_runs_again_with_what_is_configured_then():
    e = llm.generate_text("a")
    assert ot.run(e) == "a"
    llm.generate_text.configure(str.upper)
    assert ot.run(e) == "A"


@pytest.mark.parametrize(
    "misuse",
    [
        lambda e: f"{e}",
        bool,
        str,
        list,
        lambda e: e == "yes",
        lambda e: "a" + e,
        lambda e: e.strip(),
    ],
)
def test_an_executable_taken_for_its_result_says_to_await_it(misuse):
    with pytest.raises((TypeError, AttributeError), match="await"):
        misuse(llm.generate_text("a"))


@pytest.mark.parametrize(
    ("given", "hint"),
    [([], "ot.parallel"), (llm.generate_text, "Call the function"), ("text", "make_executable")],
)
def test_running_the_wrong_thing_says_what_to_do(given, hint):
    with pytest.raises(TypeError, match=hint):
        ot.run(given)


def test_functions_and_methods_become_executables():
    class Greeter:
        @ot.make_executable
        async def greet(self, name):
            return await llm.generate_text(f"Hi {name}")

        @ot.make_executable
        def relay(self, name):
            return self.greet(name)

    assert ot.run(Greeter().relay("Ann")) == "Hi Ann"


def test_user_code_stays_on_the_calling_thread():
    assert ot.run(ot.make_executable(threading.get_ident)()) == threading.get_ident()


def test_run_works_inside_a_running_loop_and_inside_itself():
    def nested(depth):
        return ot.run(ot.make_executable(nested)(depth - 1) if depth else llm.generate_text("x"))

    async def main():
        return nested(3), await llm.generate_text("y")

    assert [asyncio.run(main()) for _ in range(2)] == [("x", "y")] * 2


def test_run_works_in_many_threads():
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda n: ot.run(llm.generate_text(str(n))), range(200))
    assert list(answers) == [str(n) for n in range(200)]


def test_a_nested_run_does_not_wait_for_a_place_that_its_caller_holds():
    async def slow(request):
        await asyncio.sleep(0.01)
        return request.prompt

    FakeBackend(slow, max_concurrency=1).register()
    blocking = ot.make_executable(lambda: ot.run(llm.generate_text("inner")))
    assert ot.run(ot.parallel(llm.generate_text("outer"), blocking())) == ["outer", "inner"]
    doubled = [ot.run(llm.generate_text(x * 2)) for x in ot.imap(llm.generate_text, "abc")]
    assert doubled == ["aa", "bb", "cc"]


def test_tasks_left_behind_do_not_resume_in_the_next_run():
    woke, tasks = [], []

    async def straggler():
        await asyncio.sleep(0.01)
        woke.append(True)

    async def careless():
        tasks.append(asyncio.create_task(straggler()))

    ot.run(careless())
    ot.run(asyncio.sleep(0.05))
    assert not woke
    assert tasks[0].cancelled()


async def after(delay, outcome):
    await asyncio.sleep(delay)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def test_parallel_keeps_order():
    assert ot.run(ot.parallel(after(0.02, "slow"), after(0, "fast"))) == ["slow", "fast"]
    assert ot.run(ot.parallel()) == []


def test_the_first_failure_cancels_the_rest_and_is_raised_as_itself():
    error = KeyError("x")
    with pytest.raises(KeyError) as caught:
        ot.run(ot.parallel(asyncio.Event().wait(), after(0, error)))
    assert caught.value is error


def test_nothing_is_sent_after_a_failure():
    backend = FakeBackend([KeyError("x"), "unused"])
    backend.register()
    with pytest.raises(KeyError):
        ot.run(ot.parallel(llm.chat("a"), llm.chat("b"), after(0, "never started")))
    assert len(backend.requests) == 1


def test_a_thousand_branches_all_run_at_once():
    async def meet():
        barrier = asyncio.Barrier(1000)

        async def arrive(number):
            await barrier.wait()
            return number

        async with asyncio.timeout(60):
            return await ot.parallel(*map(arrive, range(1000)))

    assert ot.run(meet()) == list(range(1000))


@pytest.mark.parametrize("failing", [0, 63, 64, 500])
def test_a_failure_among_many_starts_no_more_and_leaves_none_running(failing):
    started, ended = [], []

    async def work(number):
        started.append(number)
        try:
            await (after(0, KeyError(number)) if number == failing else asyncio.Event().wait())
        finally:
            ended.append(number)

    async def main():
        with pytest.raises(KeyError, match=str(failing)):
            await ot.parallel(*map(work, range(1000)))
        assert failing < len(started) < 1000
        assert sorted(ended) == started

    ot.run(main())


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs eager tasks")
def test_branches_and_batches_work_on_a_loop_with_eager_tasks():
    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        assert await ot.parallel(*map(llm.generate_text, "ab")) == ["a", "b"]
        (backend := FakeBackend([KeyError("x"), "unused"])).register()
        with pytest.raises(KeyError):
            await ot.parallel(llm.chat("a"), llm.chat("b"))
        assert len(backend.requests) == 1
        async with asyncio.timeout(60):
            assert len(await ot.parallel(llm.embed("a"), llm.embed("b"))) == 2

    asyncio.run(main())


def test_parallel_can_return_exceptions():
    error = KeyError("x")
    both = ot.parallel(after(0, error), after(0.01, 1), return_exceptions=True)
    assert ot.run(both) == [error, 1]


def test_repeat_refuses_a_coroutine():
    with pytest.raises(TypeError, match="make_executable"):
        ot.repeat(coroutine := after(0, 1), 2)
    coroutine.close()


def test_untraced_calls_keep_nothing():
    async def many(count):
        for n in range(count):
            await llm.generate_text(f"{n:10000}")

    ot.run(many(10))
    gc.collect()
    tracemalloc.start()
    try:
        ot.run(many(50_000))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1_000_000


def test_importing_loads_no_third_party_package():
    program = """
        import sys
        before = set(sys.modules)
        from onetwo_py import ot, agents, evaluation, prompts, retrieval, sheets
        from onetwo_py.backends import FakeBackend, GeminiBackend, LocalBackend, OpenAIBackend
        new = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(sorted(new - sys.stdlib_module_names - {"onetwo_py"}))
    """
    output = subprocess.check_output([sys.executable, "-c", textwrap.dedent(program)], text=True)
    assert output.strip() == "[]"


INTERRUPTED = """
import asyncio, os, signal, sys, threading
from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import BackendError

interrupted = False

async def answer(request):
    n = int(request.prompt)
    if n < 10 or interrupted:
        return request.prompt
    if n < 20:
        raise BackendError("busy", retryable=True, retry_after=100)
    if len(backend.requests) == 40:
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    await asyncio.sleep(100)

def main():
    global interrupted
    job = ot.map(llm.generate_text, map(str, range(100)), concurrency=30)
    try:
        ot.run(job)
    except KeyboardInterrupt:
        interrupted = True
    ot.run(asyncio.sleep(0.1))
    sent = len(backend.requests)
    backend.cache.rewind()
    assert ot.run(job) == [str(n) for n in range(100)]
    print(sent, len(backend.requests) - sent)

async def in_a_loop():
    main()

backend = FakeBackend(answer, cache=sys.argv[1])
backend.register()
if sys.argv[2] == "script":
    main()
else:
    loop = asyncio.new_event_loop()
    loop.run_until_complete(in_a_loop())
    loop.close()
"""


@pytest.mark.parametrize("where", ["script", "running loop"])
def test_ctrl_c_sends_nothing_new_keeps_replies_and_leaves_the_next_run_working(tmp_path, where):
    command = [sys.executable, "-W", "error", "-c", INTERRUPTED, tmp_path / "run.db", where]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stdout.split(), done.stderr) == (["40", "90"], "")


INTERRUPTED_ANYWHERE = """
import asyncio, random, signal
from onetwo_py import ot
from onetwo_py.builtins import llm

async def endless(prompt):
    while True:
        await asyncio.sleep(0)
        yield "word"

llm.generate_text.configure(endless)
signal.signal(signal.SIGALRM, lambda *where: signal.getsignal(signal.SIGINT)(*where))
moments = random.Random(0)

def listen():
    for n, piece in enumerate(ot.stream(llm.generate_text("Go"))):
        if not n:  # Python drops an interrupt that lands in a finalizer, so it is pressed again.
            signal.setitimer(signal.ITIMER_REAL, moments.uniform(0.0001, 0.001), 3)

for _ in range(300):
    try:
        listen()
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert ot.run(asyncio.sleep(0, "still works")) == "still works"
"""


def test_ctrl_c_at_any_moment_of_a_stream_is_a_keyboard_interrupt():
    done = subprocess.run(
        [sys.executable, "-c", INTERRUPTED_ANYWHERE], capture_output=True, timeout=120
    )
    assert done.returncode == 0, done.stderr.decode()
