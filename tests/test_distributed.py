"""`RayEngine`, on a real cluster of two nodes that listens on loopback alone."""

import asyncio
import gc
import os
import signal
import sys
import threading
import time
import uuid
import warnings
from dataclasses import dataclass

import pytest

from onetwo_py import ot
from onetwo_py.backends import Backend, FakeBackend, LocalBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import (
    AuthError,
    BackendError,
    BudgetExceededError,
    CacheMissError,
    NotConfiguredError,
)
from onetwo_py.distributed import RayEngine, WorkerDiedError
from onetwo_py.distributed.cluster import private_cluster
from onetwo_py.evaluation import exact_match
from tests.standins import OpenAIStandIn
from tests.test_docs import ROOT, program_of

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture(scope="module")
def ray():
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Ray leaves files open, and announces its plans.
        patch.setenv("RAY_AUTH_TOKEN", uuid.uuid4().hex)  # Or Ray would store one in the home.
        ray = pytest.importorskip("ray")
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            with private_cluster():
                for _ in range(2):
                    cluster.add_node(num_cpus=1, include_dashboard=False)
                ray.init(cluster.address, log_to_driver=False)
            # As with a script or a notebook, workers cannot import what is defined here.
            ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
            yield ray
        finally:
            ray.shutdown()
            cluster.shutdown()
            del cluster
            gc.collect()


@pytest.fixture(scope="module")
def engine(ray):
    with RayEngine(per_worker=8) as engine:
        yield engine


class Dice(Backend):
    """Never gives the same answer twice, and logs each request that it is sent."""

    def __init__(self, log, seconds=0.0, **common):
        super().__init__("dice", embed_model="dice", **common)
        self.log, self.seconds, self.embed_batch_size = log, seconds, 64
        log.touch()

    async def send(self, request):
        began = time.time()
        await asyncio.sleep(self.seconds)
        with self.log.open("a") as file:
            file.write(f"{os.getpid()} {began} {time.time()}\n")
        if request.builtin == "embed":
            return [[float(text)] for text in request.input]
        return ot.Reply(uuid.uuid4().hex, usage=ot.Usage(3, 2))

    def sent(self):
        return [tuple(map(float, line.split())) for line in self.log.read_text().splitlines()]


@pytest.fixture
def dice(tmp_path):
    def register(seconds=0.0, **common):
        backend = Dice(tmp_path / uuid.uuid4().hex, seconds, **common)
        backend.register()
        return backend

    return register


def on(engine, fn, items, budget=None, **settings):
    return ot.run(ot.map(fn, items, engine=engine, **settings), budget=budget)


async def meet(folder, name, count):
    """Waits until `count` items are here at once."""
    (folder / str(name)).touch()
    async with asyncio.timeout(120):
        while len(list(folder.iterdir())) < count:
            await asyncio.sleep(0.02)


def first_time(marker):
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def test_both_nodes_run_many_items_at_a_time(ray, engine, tmp_path):
    async def where(item):
        import ray

        await meet(tmp_path, item, 16)
        return item, ray.get_runtime_context().get_node_id()

    items, nodes = zip(*on(engine, where, range(16)), strict=True)
    assert items == tuple(range(16))
    assert set(nodes) == {node["NodeID"] for node in ray.nodes()}
    assert len(set(nodes)) == 2
    assert {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}


def test_workers_get_the_callers_registry_and_classes(engine):
    @dataclass
    class Point:
        x: str

    @ot.builtin
    def greet(name):
        return "default"

    @ot.make_executable
    async def strategy(point):
        return Point(await llm.generate_text(await greet(point.x)))

    greet.configure(lambda name: f"hi {name}")
    llm.generate_text.configure(lambda prompt, max_tokens: prompt.upper()[:max_tokens])
    llm.generate_text.update(max_tokens=4)
    assert on(engine, strategy, [Point("ann"), Point("bo")]) == [Point("HI A"), Point("HI B")]


def test_imap_is_lazy_and_can_be_left(engine):
    results = ot.imap(lambda n: n * n, iter(range(10**9)), engine=engine)
    assert [next(results) for _ in range(50)] == [n * n for n in range(50)]
    results.close()
    assert on(engine, abs, [-1]) == [1]


def test_a_bad_item_fails_alone_with_its_own_error(engine):
    class Odd(ValueError):
        def __init__(self, number, *, lock):
            super().__init__(f"{number} is odd")
            self.number, self.lock = number, lock

    def halve(number):
        if number == 1:
            raise Odd(number, lock=threading.Lock())
        return threading.Lock() if number == 4 else number // 2

    good, odd, result, item = on(engine, halve, [2, 1, 4, threading.Lock()], on_error="keep")
    assert good == 1
    assert (type(odd.error), str(odd.error), odd.error.number) == (Odd, "1 is odd", 1)
    assert "in halve" in odd.error.__notes__[0]
    assert "must all pickle" in str(result.error)
    assert "must all pickle" in str(item.error)


def test_a_function_that_cannot_travel_is_refused(engine):
    lock = threading.Lock()
    with pytest.raises(TypeError, match="must all pickle"):
        on(engine, lambda item: lock, [1])

    class Absent:
        def __call__(self, item):
            return item

        def __reduce__(self):
            return __import__, ("a_module_that_only_the_driver_has",)

    with pytest.raises(NotConfiguredError, match="only_the_driver_has"):
        on(engine, Absent(), [1])


def test_traces_and_usage_come_back(engine, dice):
    backend = dice()

    @ot.trace
    async def inner(lock):
        return await llm.generate_text("roll")

    with ot.Meter() as meter:
        job = ot.map(lambda _: inner(threading.Lock()), range(4), engine=engine)
        rolls, trace = ot.run(job, enable_tracing=True)
    assert [(span.name, span.output) for span in trace.children] == [
        ("inner", roll) for roll in rolls
    ]
    assert [request.prompt for request in trace.requests] == ["roll"] * 4
    assert trace.usage == meter.usage == ot.Usage(12, 8)
    assert os.getpid() not in {pid for pid, _, _ in backend.sent()}


def test_retries_happen_once_for_the_job_and_a_bad_key_stops_it(engine):
    backend = FakeBackend([BackendError("busy", retryable=True, retry_after=0), "ok"])
    backend.register()
    results, trace = ot.run(ot.map(llm.generate_text, "a", engine=engine), enable_tracing=True)
    assert (results, trace.children[0].retries) == (["ok"], ("BackendError: busy",))
    backend.add(*[AuthError("bad key")] * 500)
    with pytest.raises(AuthError):
        on(engine, llm.generate_text, map(str, range(500)), on_error="keep")
    assert len(backend.requests) < 100


def test_a_hosted_backend_works_from_workers(engine):
    with OpenAIStandIn() as server:
        server.script("one", "two")
        server.backend(api="chat").register()
        assert sorted(on(engine, llm.instruct, "ab")) == ["one", "two"]


@pytest.mark.parametrize("plain_function", [False, True])
def test_the_budget_holds_for_the_whole_job(engine, dice, plain_function):
    backend = dice(0.02)
    if plain_function:
        llm.generate_text.configure(lambda prompt: backend.send(ot.Request("chat", "", prompt)))
    with pytest.raises(BudgetExceededError):
        on(engine, llm.generate_text, ["roll"] * 40, budget := ot.Budget(requests=7))
    assert len(backend.sent()) == budget.usage.spent_requests == 7


@pytest.mark.parametrize("made_on_workers", [False, True])
def test_limits_hold_for_the_whole_job(engine, dice, tmp_path, made_on_workers):
    backend, folder = dice(0.02, max_concurrency=1), tmp_path / "met"
    log = backend.log
    folder.mkdir()

    async def roll(item):
        await meet(folder, item, 10)
        if made_on_workers:
            Dice(log, 0.02, max_concurrency=1).register()
        return await llm.generate_text("roll")

    on(engine, roll, range(10))
    sent = backend.sent()
    assert len({pid for pid, _, _ in sent}) == 2
    assert all(sent[n][2] <= sent[n + 1][1] for n in range(9))


def test_the_rate_limit_holds_for_the_whole_job(engine, dice):
    backend = dice(requests_per_minute=1200)
    began = time.time()
    on(engine, llm.generate_text, ["roll"] * 11)
    assert backend.sent()[-1][1] - began >= 0.49


def test_embeddings_from_all_workers_are_batched_and_shared(engine, dice, tmp_path):
    backend = dice(cache=tmp_path / "run.db")

    def embed_all(_):
        return ot.parallel(*(llm.embed(str(n)) for n in range(20)))

    with ot.Meter() as meter:
        assert on(engine, embed_all, range(4)) == [[[float(n)] for n in range(20)]] * 4
    assert meter.usage.spent_requests == 20
    assert len(backend.sent()) <= 20


async def tangle(item):
    """Draws the same request in every way that a program can."""
    roll = llm.generate_text("roll")

    async def late(seconds):
        await asyncio.sleep(seconds)
        return await roll

    return [
        await roll,
        await ot.parallel(late(0.02), late(0), *ot.repeat(roll, 2)),
        await asyncio.gather(late(0.01), late(0)),
        await ot.map(lambda _: roll, "xx"),
        await asyncio.to_thread(ot.run, roll),
        ot.run(roll),
    ]


@pytest.mark.parametrize("first", ["ray", "one machine"])
def test_a_run_replays_on_the_other_side(engine, dice, tmp_path, first):
    engines = (engine, None) if first == "ray" else (None, engine)
    recorded = dice(cache=tmp_path / "run.db")
    results = on(engines[0], tangle, "aabc")
    assert len(recorded.sent()) == 44
    replaying = dice(cache=ot.Cache(tmp_path / "run.db", mode="replay"))
    assert on(engines[1], tangle, "aabc") == results
    assert replaying.sent() == []
    [miss] = on(engines[1], llm.generate_text, ["new"], on_error="keep")
    assert isinstance(miss.error, CacheMissError)


def test_branches_are_the_same_as_on_one_machine(engine, dice, tmp_path):
    labels = []
    for name, where in (("here.jsonl", None), ("there.jsonl", engine)):
        dice(cache=tmp_path / name)
        on(where, tangle, "ab")
        lines = (tmp_path / name).read_text().splitlines()[1:]
        labels.append(sorted(line.partition('"branches"')[2] for line in lines))
    assert len(set(labels[0])) == 22
    assert labels[0] == labels[1]


def test_workers_never_open_the_cache(engine, dice, tmp_path):
    backend = dice(cache=(cache := ot.Cache(tmp_path / "run.db")))

    async def roll(_):
        Dice(backend.log, cache=cache).register()
        return isinstance(backend.cache, ot.Cache), await llm.generate_text("roll")

    [(opened, text)] = on(engine, roll, [0])
    cache.rewind()
    assert (opened, on(None, roll, [0])) == (False, [(True, text)])


def test_evaluate_gives_the_same_report(engine):
    def model(request):
        return str(12 // int(request.prompt))

    FakeBackend(model).register()
    examples = [{"question": str(n), "answer": "4"} for n in range(6)]
    here, there = (
        ot.run(
            ot.evaluate(llm.generate_text, examples, metrics=exact_match, samples=2, engine=where)
        )
        for where in (None, engine)
    )
    assert (there.rows, there.metrics, there.usage) == (here.rows, here.metrics, here.usage)
    assert (len(there.failures), there.rows[6].trace.requests[0].prompt) == (2, "3")


def test_a_preview_sends_nothing(engine, dice):
    backend = dice()
    requests = ot.preview(ot.map(llm.generate_text, "ab", engine=engine))
    assert ([request.prompt for request in requests], backend.sent()) == (["a", "b"], [])


@pytest.mark.model
def test_a_local_model_loads_once_on_each_worker(engine):
    def count_loads():
        from onetwo_py.backends.local.language import LanguageModel

        return sum(type(found) is LanguageModel for found in gc.get_objects())

    async def go_on(prompt):
        return await llm.generate_text(prompt, max_tokens=2), count_loads()

    for _ in range(2):
        LocalBackend("distilbert/distilgpt2", temperature=0).register()
        [(text, loads)] = set(on(engine, go_on, ["The cat"] * 4))
        assert text.strip()
        assert loads == 1


def test_a_killed_worker_loses_no_item_and_pays_for_nothing_twice(engine, dice, tmp_path):
    backend = dice(cache=tmp_path / "run.db")

    async def two_rolls(item):
        first = await llm.generate_text("roll")
        if item == 5 and first_time(tmp_path / "killed"):
            (tmp_path / "drawn").write_text(first)
            die()
        return first, await llm.generate_text("roll")

    with ot.Meter() as meter:
        results = on(engine, two_rolls, range(24))
    assert results[5][0] == (tmp_path / "drawn").read_text()
    assert len({roll for pair in results for roll in pair}) == meter.usage.requests == 48
    assert backend.cache.stats()["dice"].requests == 48
    dice(cache=ot.Cache(tmp_path / "run.db", mode="replay"))
    assert on(None, two_rolls, range(24)) == results


def test_a_request_in_flight_on_a_killed_worker_is_sent_again(engine, tmp_path):
    class Fragile(Backend):
        async def send(self, request):
            if first_time(tmp_path / "killed"):
                die()
            return request.prompt

    Fragile("fragile", max_concurrency=1, max_retries=0).register()
    assert on(engine, llm.generate_text, "abcdef") == list("abcdef")


def test_an_item_that_kills_every_worker_fails_alone(engine):
    class Fragile(Backend):
        async def send(self, request):
            await asyncio.sleep(0.05 if request.prompt == "d" else 0.2)
            return die() if request.prompt == "d" else request.prompt

    Fragile("fragile").register()
    results = on(engine, llm.generate_text, "abcdefgh", on_error="keep")
    assert isinstance(results.pop(3).error, WorkerDiedError)
    assert results == list("abcefgh")


def test_workers_that_cannot_start_are_reported(engine):
    with pytest.raises(NotConfiguredError, match="No worker fits"):
        RayEngine(num_gpus=1)
    with RayEngine(1, timeout=0.5, num_gpus=1) as stuck, pytest.raises(NotConfiguredError) as info:
        on(stuck, abs, [1])
    assert "timeout=0.5" in str(info.value)


def test_the_manuals_example_runs(ray):
    # It is fenced as `py` so that it runs here, on this cluster, and starts no other.
    exec(program_of(ROOT / "docs" / "distributed.md", "py"), names := {})
    assert "Name a fish." in names["answers"][0]
