"""Saving, loading, comparing and showing traces, and what the pytest plug-in costs other projects.

No peer has a trace file or a page, so the yardsticks are growth with size, and `pickle`.
"""

import itertools
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import compare, duration, race, report
from onetwo_py import ot
from onetwo_py.backends import Backend
from onetwo_py.builtins import llm

QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"


class Wire(Backend):
    """Answers at once, and writes a body for each request as a hosted backend does."""

    serves = frozenset({"chat"})

    def build(self, request):
        turns = [{"role": m.role, "content": m.text} for m in request.input]
        return request.built(body={"model": self.model, "messages": turns})

    async def send(self, request):
        return ot.Reply(
            f"On {request.input[-1].text[:20]}: " + "word " * 60, usage=ot.Usage(90, 60)
        )


def trace_of(e):
    return ot.run(ot.with_backend(e, Wire("wire")), enable_tracing=True)[1]


def experiment(spans, word="Question"):
    prompts = [f"{word} {n}. " + "Some context. " * 30 for n in range(spans // 2)]
    return trace_of(ot.map(llm.instruct, prompts, progress=False))


async def chat(turns):
    history = [ot.Message("system", "Be brief.")]
    for turn in range(turns):
        history.append(ot.Message("user", f"Question {turn}. " + "Some context. " * 10))
        history.append((await llm.chat.reply(history)).message)


def measure(trace, folder, name):
    json, page = folder / f"{name}.json", folder / f"{name}.html"
    steps = lambda: trace.save(json), lambda: ot.Trace.load(json), lambda: trace.save(page)
    seconds = race(*steps, trace.__str__, rounds=2)
    return dict(zip(("save", "load", "write the page", "print"), seconds, strict=True)), json


def files(folder, what, sizes, make):
    traces = [make(size) for size in sizes]
    (few, small), (many, large) = (
        measure(trace, folder, f"{size:,} {what}")
        for trace, size in zip(traces, sizes, strict=True)
    )
    label = f"{sizes[0]:,} and {sizes[1]:,} {what}"
    for step in few:
        growth = many[step] / few[step]
        found = f"{duration(few[step])}; {duration(many[step])} ({growth:.1f}x)"
        report(f"Trace, {step}: {label}", found, "under 20x", growth < 20)
    small, large = small.stat().st_size, large.stat().st_size
    found = f"{small / 1e6:.2f} MB; {large / 1e6:.2f} MB ({large / small:.1f}x)"
    report(f"Trace, file size: {label}", found, "under 12x", large / small < 12)
    [theirs] = race(lambda: pickle.dumps(traces[1]), rounds=1)
    compare(f"Trace, save: {sizes[1]:,} {what}", many["save"], "pickle", theirs)


def diff(spans):
    before, after = experiment(spans), experiment(spans, "Problem")
    [seconds] = race(lambda: str(before.diff(after)), rounds=1)
    report(f"Trace, diff with every request changed: {spans:,} spans", duration(seconds))


def use(page, file):
    def time_until_painted(step, act, limit):
        def both():
            act()
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

        [seconds] = race(both, rounds=3, clock=time.perf_counter)
        what = f"Trace page, {step}: {file.stem}"
        report(what, duration(seconds), f"under {duration(limit)}", seconds < limit)

    numbers = itertools.count(10)
    time_until_painted("open", lambda: page.goto(file.as_uri()), 2)
    time_until_painted("search", lambda: page.fill("input", f"question {next(numbers)}."), 0.25)


def browser(folder):
    if not (chromium := shutil.which("chromium")):
        return report("Trace page", "not measured: chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET.split()).new_page()
        for name in ("1,000 spans", "10,000 spans", "1,000 turns"):
            use(page, folder / f"{name}.html")


def plugin(folder):
    def run(name, *flags):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *flags, name]
        env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return lambda: subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)

    for tests in (1, 1000):
        name = f"test_{tests}.py"
        (folder / name).write_text("".join(f"def test_{n}(): pass\n" for n in range(tests)))
        on, off = race(run(name, "-p", "onetwo"), run(name), clock=time.perf_counter)
        found = f"{duration(on)}; without it {duration(off)}"
        what = f"pytest with the plug-in: {tests:,} empty test{'s' * (tests > 1)}"
        limit = 0.02 + tests * 1e-4
        report(what, found, f"under {duration(limit)} more", on - off < limit)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        files(Path(scratch), "spans", (1000, 10_000), experiment)
        files(Path(scratch), "turns", (100, 1000), lambda turns: trace_of(chat(turns)))
        diff(1000)
        diff(10_000)
        browser(Path(scratch))
        plugin(Path(scratch))
