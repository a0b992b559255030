"""Many calls through each hosted API while its server misbehaves and the client is killed.

    python -m benchmarks.soak [CALLS] [API ...]

Every result must be right and in its place, a restart may pay again only for what was in flight,
and memory and open files must stay flat. It exits with 1 otherwise. Linux only.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import report
from onetwo_py import ot
from onetwo_py.builtins import llm
from onetwo_py.core.errors import BackendError
from tests.standins import GeminiStandIn, OpenAIStandIn

APIS = ("responses", "chat", "completions", "gemini")
FAULTS, KILLS, CONCURRENCY = 0.02, 3, 64
MAX_GROWTH_MB = 20


async def ask(number):
    """One call in four is streamed. A stream that breaks after showing text is ours to repeat."""
    call = llm.generate_text(f"question {number} of the soak")
    if number % 4:
        return await call
    for _ in range(9):
        try:
            return "".join([piece async for piece in ot.stream(call)])
        except BackendError as error:
            if "The stream broke" not in str(error):
                raise
    raise AssertionError(f"Stream {number} broke every time.")


def client(api, url, key, cache, count):
    """Runs the whole job from its start, and prints its progress, megabytes and open files."""
    name, settings = ("gemini:m", {}) if api == "gemini" else ("openai:m", {"api": api})
    settings |= {"base_url": url, "api_key": key, "cache": cache, "timeout": 3, "max_retries": 8}
    ot.backend(name, **settings).register()
    step, done = max(int(count) // 200, 1), 0
    for done, answer in enumerate(ot.imap(ask, range(int(count)), concurrency=CONCURRENCY), 1):
        assert answer == f"Echo: question {done - 1} of the soak", (done, answer)
        if done % step == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            files = len(list(Path("/proc/self/fd").iterdir()))
            print(json.dumps([done, pages * os.sysconf("SC_PAGE_SIZE") / 2**20, files]), flush=True)
    assert done == int(count)


def life(arguments, kill_at=None):
    """The samples of one client, which is killed once `kill_at` results are in."""
    samples = []
    command = [sys.executable, "-m", __spec__.name, "--client", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        for line in child.stdout:
            samples.append(json.loads(line))
            if kill_at and samples[-1][0] >= kill_at:
                child.kill()
                return samples
    if child.returncode:
        sys.exit(f"The client failed after {samples[-1][0] if samples else 0} results.")
    return samples


def soak(api, count, folder):
    settings = {"faults": FAULTS, "seed": APIS.index(api), "process": True}
    server = GeminiStandIn(**settings) if api == "gemini" else OpenAIStandIn("vllm", **settings)
    # The kills come early, so that the last life is long enough to show a leak.
    kills = sorted(random.Random(api).sample(range(count // 20, count // 3), KILLS))
    with server:
        arguments = api, server.url, server.key, folder / f"{api}.db", count
        for kill_at in kills:
            life(arguments, kill_at)
        samples = life(arguments)
        counts = server.counts
        life(arguments)
        replay_requests = server.counts["requests"] - counts["requests"]

    repaid = counts["requests"] - counts["faults"] - count
    _, megabytes, files = zip(*(each for each in samples if each[0] > count / 2), strict=True)
    growth = max(megabytes) - megabytes[0]
    rows = [
        (
            f"all right; {counts['faults']:,} faults, {KILLS} kills, {repaid} paid for again",
            f"at most {KILLS * CONCURRENCY} again",
            repaid <= KILLS * CONCURRENCY,
        ),
        (f"{replay_requests} requests in a last rerun", "none", not replay_requests),
        (
            f"{max(megabytes):.0f} MB, {growth:+.1f} over the second half",
            f"under +{MAX_GROWTH_MB} MB",
            growth < MAX_GROWTH_MB,
        ),
        (
            f"at most {max(files)} open files",
            f"under {2 * CONCURRENCY}",
            max(files) < 2 * CONCURRENCY,
        ),
    ]
    for row in rows:
        report(f"Soak of {count:,} calls, {api}", *row)
    return all(met for *_, met in rows)


def main(count="100000", *apis):
    with tempfile.TemporaryDirectory() as folder:
        passed = [soak(api, int(count), Path(folder)) for api in apis or APIS]
    sys.exit(not all(passed))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--client"]:
        client(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
