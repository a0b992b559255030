"""What the library itself costs: mocked calls, one tiny run, and starting up."""

import asyncio
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import compare, duration, race, report
from onetwo_py import ot
from onetwo_py.builtins import llm

OURS_COLD = """
from onetwo_py import ot
from onetwo_py.builtins import llm
llm.generate_text.configure(lambda prompt: "ok")
assert ot.run(llm.generate_text("hello")) == "ok"
"""
DSPY_COLD = """
import dspy
from dspy.utils import DummyLM
assert "ok" in DummyLM([{"answer": "ok"}])("hello")[0]
"""


def mocked_calls():
    from pydantic_ai.direct import model_request, model_request_sync
    from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart
    from pydantic_ai.models.function import FunctionModel

    async def their_mock(messages, info):
        return ModelResponse(parts=[TextPart("ok")])

    async def our_mock(prompt):
        return "ok"

    model = FunctionModel(their_mock)
    llm.generate_text.configure(our_mock)

    def theirs(prompt, request=model_request):
        return request(model, [ModelRequest.user_text_prompt(prompt)])

    async def in_turn(call, prompts):
        return [await call(prompt) for prompt in prompts]

    async def their_fan(prompts):
        return await asyncio.gather(*map(theirs, prompts))

    def our_fan(prompts):
        return ot.parallel(*map(llm.generate_text, prompts))

    def trio(what, count, ours, peer):
        prompts = [f"question {n}" for n in range(count)]
        plain, traced, direct = race(
            lambda: ot.run(ours(prompts)),
            lambda: ot.run(ours(prompts), enable_tracing=True),
            lambda: asyncio.run(peer(prompts)),
            per=count,
            rounds=5 if count <= 10_000 else 1,
        )
        compare(f"Mocked call, {what}", plain, "pydantic-ai", direct, target=4)
        compare(f"Mocked call, {what}, traced", traced, "pydantic-ai", direct, target=2)

    trio("in turn", 5000, lambda p: in_turn(llm.generate_text, p), lambda p: in_turn(theirs, p))
    trio("10,000 at once", 10_000, our_fan, their_fan)
    trio("100,000 at once", 100_000, our_fan, their_fan)

    asyncio.set_event_loop(asyncio.new_event_loop())
    ours, peer = race(
        lambda: [ot.run(llm.generate_text("hello")) for _ in range(1000)],
        lambda: [theirs("hello", model_request_sync) for _ in range(1000)],
        per=1000,
    )
    compare("`ot.run` on one mocked call", ours, "pydantic-ai", peer, target=2)


def start_up():
    def command(*words):
        return lambda: subprocess.run(words, check=True, stdout=subprocess.DEVNULL)

    ours, dspy, usage, bare = race(
        command(sys.executable, "-c", OURS_COLD),
        command(sys.executable, "-c", DSPY_COLD),
        command(Path(sys.executable).with_name("onetwo"), "--help"),
        command(sys.executable, "-c", "pass"),
        clock=time.perf_counter,
    )
    compare("Import to first mocked result", ours, "dspy", dspy, target=3)
    found = f"{duration(usage)}; bare Python {duration(bare)}; **{usage / bare:.2f}x** its time"
    report("`onetwo --help`", found, "under 3x", usage < 3 * bare)


if __name__ == "__main__":
    mocked_calls()
    start_up()
