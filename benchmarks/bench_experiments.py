"""Big jobs: replaying a cache, opening a large one, finding a rate limit, and flat memory."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import compare, duration, race, report
from onetwo_py import ot
from onetwo_py.builtins import llm
from tests.standins import OpenAIStandIn

MILLION_ITEMS = """
import re, sys
from onetwo_py import ot
from onetwo_py.backends import Backend
from onetwo_py.builtins import llm

class Instant(Backend):
    async def send(self, request):
        return request.prompt

Instant("instant", cache=sys.argv[1] or None).register()
prompts = (f"question {n}" for n in range(1_000_000))
for n, answer in enumerate(ot.imap(llm.generate_text, prompts)):
    assert answer == f"question {n}"
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def replay(folder, count=20_000):
    import dspy

    prompts = [f"What is {n} squared? Explain briefly." for n in range(count)]
    # A new process starts with nothing in memory, so both replay from their files.
    dspy.configure_cache(enable_memory_cache=False, disk_cache_dir=str(folder / "dspy"))
    with OpenAIStandIn(process=True) as server:
        theirs = dspy.LM("openai/model", api_base=server.url, api_key=server.key, model_type="chat")
        backend = server.backend(api="chat", cache=folder / "replay.db")

        async def in_turn():
            return [await llm.instruct(prompt) for prompt in prompts]

        def ours(job):
            backend.cache.rewind()
            assert len(ot.run(ot.with_backend(job, backend))) == count

        # The warm-up round fills both caches.
        looped, peer = race(
            lambda: ours(in_turn()), lambda: [theirs(p) for p in prompts], per=count, rounds=2
        )
        assert server.counts["requests"] == 2 * count
    compare(f"Replay of {count:,} calls, each", looped, "dspy", peer, target=3)


def million_items(folder):
    for what, cache in (("no cache", ""), ("with a cache", folder / "million.db")):
        done = subprocess.run(
            [sys.executable, "-c", MILLION_ITEMS, cache], check=True, capture_output=True
        )
        peak = int(done.stdout) / 1024
        report(f"`imap` over a million items, {what}", f"{peak:.0f} MB", "under 150 MB", peak < 150)

    ot.Cache(folder / "empty.db").close()
    full, empty = race(
        lambda: [ot.Cache(folder / "million.db").close() for _ in range(100)],
        lambda: [ot.Cache(folder / "empty.db").close() for _ in range(100)],
        per=100,
        clock=time.perf_counter,
    )
    found = f"{duration(full)}; an empty one {duration(empty)}"
    report(
        "Opening a cache of a million entries", found, "the same (within 10%)", full < empty * 1.1
    )


def rate_limit(rate=50, count=1000):
    with OpenAIStandIn(rate=rate, process=True) as server:
        backend = server.backend(api="chat")
        ot.run(ot.with_backend(llm.instruct("Warm up."), backend))
        start = time.perf_counter()
        ot.run(ot.with_backend(ot.map(llm.instruct, map(str, range(count))), backend))
        share = count / (time.perf_counter() - start) / rate
        rejected = server.counts["rejected"] / server.counts["requests"]
    report(
        f"{count:,} calls to a server that allows {rate} a second",
        f"none failed; {share:.0%} of that rate; {rejected:.1%} rejected",
        "90% of the rate; under 10% rejected",
        share >= 0.9 and rejected < 0.1,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        replay(Path(scratch))
        million_items(Path(scratch))
    rate_limit()
