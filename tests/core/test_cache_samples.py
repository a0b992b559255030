"""Turning the cache on never changes what a program means."""

import asyncio
import itertools
import random

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import BackendError, MapError


@pytest.fixture(params=["run.db", "run.jsonl"])
def launch(request, tmp_path):
    """Runs a program as a new process would. Gives its result, and how many requests it paid."""
    serial, jitter = itertools.count(), random.Random(0)

    async def answer(request):
        await pause(jitter)
        return f"<{next(serial)}>"

    def launch(program, mode="use"):
        with ot.Cache(tmp_path / request.param, mode) as cache:
            backend = FakeBackend(answer, cache=cache)
            backend.register()
            return program(), len(backend.requests)

    return launch


async def pause(rng):
    for _ in range(rng.randrange(12)):
        await asyncio.sleep(0)


async def gather(es):
    return await asyncio.gather(*es)


def ask(_=None):
    return llm.generate_text("Name a colour.")


WAYS = {
    "parallel": lambda n: ot.run(ot.parallel(*[ask()] * n)),
    "map": lambda n: ot.run(ot.map(ask, range(n))),
    "imap": lambda n: list(ot.imap(ask, iter(range(n)))),
    "repeat": lambda n: ot.run(ot.parallel(*ot.repeat(ask(), n))),
    "gather": lambda n: ot.run(gather(map(ask, range(n)))),
    "asyncio.run": lambda n: asyncio.run(gather(map(ask, range(n)))),
    "loop": lambda n: [ot.run(ask()) for _ in range(n)],
    "generate_texts": lambda n: ot.run(llm.generate_texts("Name a colour.", n)),
}


@pytest.mark.parametrize("way", WAYS)
def test_samples_differ_replay_in_place_and_extend(launch, way):
    three, paid = launch(lambda: WAYS[way](3))
    assert (len(set(three)), paid) == (3, 3)
    assert launch(lambda: WAYS[way](3), "replay") == (three, 0)
    six, paid = launch(lambda: WAYS[way](6))
    assert (six[:3], len(set(six)), paid) == (three, 6, 3)


@pytest.mark.parametrize("first", WAYS)
def test_rewriting_a_program_keeps_its_samples(launch, first):
    samples, _ = launch(lambda: WAYS[first](4))
    for way in WAYS.values():
        again, paid = launch(lambda: way(4))  # noqa: B023
        assert (sorted(again), paid) == (sorted(samples), 0)
    assert launch(lambda: WAYS[first](4)) == (samples, 0)


def test_many_samples_of_one_request_follow_their_items(launch):
    samples, _ = launch(lambda: ot.run(ot.map(ask, range(300))))
    assert launch(lambda: ot.run(ot.map(ask, range(300)[::-1]))) == (samples[::-1], 0)
    more, paid = launch(lambda: ot.run(ot.map(ask, range(-100, 300))))
    assert (more[100:], paid) == (samples, 100)
    assert launch(lambda: WAYS["repeat"](400))[1] == 0


def test_start_index_asks_for_further_samples(launch):
    def numbered(n, start):
        return lambda: ot.run(ot.parallel(*ot.repeat(ask(), n, start)))

    first, _ = launch(numbered(2, 0))
    second, paid = launch(numbered(2, 2))
    assert (set(first) & set(second), paid) == (set(), 2)
    assert launch(numbered(4, 0)) == (first + second, 0)


def converging(rng, failing=()):
    """Examples that all reach one request in mid-run, and then depend on its answer."""

    @ot.make_executable
    async def solve(example):
        await pause(rng)
        if example["id"] in failing:
            raise KeyError(example)
        persona = await llm.generate_text("Invent a persona.")
        return await llm.generate_text(f"As {persona}, answer {example['id']}.")

    return solve


EXAMPLES = [{"id": n} for n in range(30)]
OVER_DATA = {
    "map": lambda solve, data: ot.run(ot.map(solve, data)),
    "imap": lambda solve, data: list(ot.imap(solve, iter(data))),
    "parallel": lambda solve, data: ot.run(ot.parallel(*map(solve, data))),
    "loop": lambda solve, data: [ot.run(solve(example)) for example in data],
}


@pytest.mark.parametrize("over", OVER_DATA.values(), ids=OVER_DATA)
def test_reordering_or_subsetting_pays_nothing(launch, over):
    rng = random.Random(1)
    results, _ = launch(lambda: over(converging(rng), EXAMPLES))
    subset = rng.sample(EXAMPLES, 20)
    expected = [results[example["id"]] for example in subset]
    assert launch(lambda: over(converging(rng), subset)) == (expected, 0)


def test_new_or_resumed_examples_do_not_take_the_samples_of_finished_ones(launch):
    rng = random.Random(2)
    with pytest.raises(MapError) as caught:
        launch(lambda: ot.run(ot.map(converging(rng, failing=range(10)), EXAMPLES)))
    results, paid = launch(lambda: ot.run(ot.map(converging(rng), [{"id": -1}, *EXAMPLES])))
    assert (results[11:], paid) == (caught.value.results[10:], 22)


def test_arguments_that_change_every_run_do_not_move_samples(launch):
    rng = random.Random(3)

    def program():
        solve = converging(rng)
        return ot.run(ot.map(solve, [{**example, "at": rng.random()} for example in EXAMPLES]))

    results, _ = launch(program)
    assert launch(program) == (results, 0)


def random_program(rng, depth):
    if not depth or rng.random() < 0.2:
        return "ask", rng.choice("ab"), rng.choice([None, None, 1, 0]), rng.random() < 0.3
    kind = rng.choice(["chain", "parallel", "map", "repeat", "gather"])
    return kind, [random_program(rng, depth - 1) for _ in range(rng.randint(1, 3))]


def interpreter(delays):
    @ot.make_executable
    async def evaluate(node, said=""):
        await pause(delays)
        match node:
            case "ask", prompt, temperature, uses_context:
                return await llm.generate_text(
                    prompt + said * uses_context, temperature=temperature
                )
            case "chain", steps:
                for step in steps:
                    said += await evaluate(step, said)
                return said
            case "parallel", branches:
                results = await ot.parallel(*(evaluate(b, said) for b in branches))
            case "map", branches:
                results = await ot.map(lambda b: evaluate(b, said), branches, concurrency=2)
            case "repeat", branches:
                results = await ot.parallel(*ot.repeat(evaluate(branches[0], said), 3))
            case "gather", branches:
                results = await asyncio.gather(*(evaluate(b, said) for b in branches))
        return f"({','.join(results)})"

    return evaluate


@pytest.mark.parametrize("seed", range(25))
def test_a_random_program_replays_exactly_whatever_the_delays(launch, seed):
    rng = random.Random(seed)
    evaluate = interpreter(rng)
    # Each program after the first inherits a cache that holds another program's samples.
    for program in [random_program(rng, 4) for _ in range(3)]:
        first, _ = launch(lambda: ot.run(evaluate(program)))  # noqa: B023
        for mode in ("replay", "use"):
            assert launch(lambda: ot.run(evaluate(program)), mode) == (first, 0)  # noqa: B023


def test_deterministic_requests_share_one_call_even_in_flight(launch):
    job = ot.parallel(*[llm.chat("2+2?", temperature=0)] * 5, llm.chat("2+2?", temperature=0.0))
    answers, paid = launch(lambda: ot.run(job))
    assert (len(set(answers)), paid) == (1, 1)
    assert launch(lambda: ot.run(ot.parallel(*[llm.embed("a")] * 5)))[1] == 1


def test_those_who_share_a_call_share_its_failure_and_a_later_one_tries_again(tmp_path):
    async def failing(request):
        await asyncio.sleep(0.01)
        return BackendError("down") if len(backend.requests) == 1 else "up"

    (backend := FakeBackend(failing, cache=tmp_path / "run.db", temperature=0)).register()
    failures = ot.run(ot.parallel(*[llm.chat("hi")] * 3, return_exceptions=True))
    assert [str(failure) for failure in failures] == ["down"] * 3
    assert (ot.run(llm.chat("hi")), len(backend.requests)) == ("up", 2)


def test_a_retry_in_user_code_replays_as_the_first_try(tmp_path):
    async def stubborn():
        try:
            return await ask()
        except BackendError:
            return await ask()

    FakeBackend([BackendError("down"), "red"], cache=tmp_path / "run.db").register()
    assert ot.run(stubborn()) == "red"
    FakeBackend(cache=ot.Cache(tmp_path / "run.db", "replay")).register()
    assert ot.run(stubborn()) == "red"


def test_refresh_pays_again_and_replaces(launch):
    def program():
        return ot.run(ot.parallel(ask(), ask(), *[llm.chat("2+2?", temperature=0)] * 2))

    old, _ = launch(program)
    new, paid = launch(program, "refresh")
    assert (set(old) & set(new), paid) == (set(), 3)
    assert launch(program) == (new, 0)
