"""A CPU-bound strategy on two Ray workers beside one, and what an item's trip costs."""

import time

from benchmarks import harness
from onetwo_py import ot
from onetwo_py.backends import Backend
from onetwo_py.builtins import llm
from onetwo_py.distributed import RayEngine

ITEMS, TRIPS = 60, 2000


class Echo(Backend):
    async def send(self, request):
        return request.prompt


async def strategy(item):
    """One request, then a heavy tool."""
    seed = int(await llm.generate_text(str(item)))
    return sum(n * n % 7 for n in range(seed, seed + 1_500_000))


def main():
    Echo("echo").register()
    # Neither reserves a core, so that both pools can stand ready on a machine with two.
    with RayEngine(1, num_cpus=0) as one, RayEngine(2, num_cpus=0) as two:

        def job(engine, fn=strategy, count=ITEMS):
            return lambda: ot.run(ot.map(fn, range(count), engine=engine))

        clock = time.perf_counter
        on_two, on_one = harness.race(job(two), job(one), rounds=2, clock=clock)
        what = f"{ITEMS} CPU-bound items on two Ray workers"
        harness.compare(what, on_two, "one worker", on_one, target=1.6)
        bare = job(two, abs, TRIPS)
        asking = job(two, lambda item: llm.generate_text(str(item)), TRIPS)
        times = harness.race(bare, asking, per=TRIPS, rounds=1, clock=clock)
        for what, seconds in zip(("does nothing", "makes one request"), times, strict=True):
            harness.report(f"An item on Ray that {what}", harness.duration(seconds))


if __name__ == "__main__":
    main()
