"""Timing beside a peer, and printing each target as met or missed.

A benchmark is a script `bench_<topic>.py`, run from the repository's root with
`python -m benchmarks.bench_<topic>`. Importing this module turns off the peers' remote fetches.
"""

import compileall
import gc
import os
import signal
import time

os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    RAY_USAGE_STATS_ENABLED="0",
    HF_HUB_DISABLE_TELEMETRY="1",
    PYDANTIC_AI_NO_BANNER="1",
    OMP_NUM_THREADS="1",
)
# A background job ignores Ctrl-C, which would spare `ot.run` the cost of handling it.
signal.signal(signal.SIGINT, signal.default_int_handler)
compileall.compile_dir("onetwo_py", quiet=1)  # As pip has done for the peers.


def race(*contenders, per=1, rounds=5, clock=time.process_time):
    """The best seconds per unit of each function. They take turns, after one warm-up each."""
    best = [float("inf")] * len(contenders)
    for turn in range(rounds + 1):
        for index, contender in enumerate(contenders):
            gc.collect()
            start = clock()
            contender()
            if turn:
                best[index] = min(best[index], (clock() - start) / per)
    return best


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size or unit == "µs":
            value = seconds / size
            return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def compare(what, ours, peer, theirs, *, target=None):
    """Prints our seconds beside a peer's. `target` is how many times as fast we mean to be."""
    ratio = theirs / ours
    found = f"{duration(ours)}; {peer} {duration(theirs)}; **{ratio:.2f}x**"
    if target is None:
        report(what, found)
    else:
        report(what, found, f"{target:.3g}x", ratio >= target)


def report(what, found, target="", met=None):
    """Prints one row of a Markdown table."""
    verdict = "" if met is None else "met" if met else "MISSED"
    print(f"| {what} | {found} | {target} | {verdict} |", flush=True)
