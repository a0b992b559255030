"""Client CPU of a three-round tool loop beside pydantic-ai's, and of a turn as history grows."""

import asyncio

from benchmarks.harness import compare, duration, race, report
from onetwo_py import ot
from onetwo_py.agents import AgentBot, Chat, converse
from onetwo_py.builtins import llm
from onetwo_py.core.content import Message, ToolCall
from tests.standins import OpenAIStandIn, Say

ROUNDS = 3
TURNS = 12


def plain_step(n: int, note: str = "") -> str:
    """Takes the next step."""
    return str(n + 1)


async def async_step(n: int, note: str = "") -> str:
    """Takes the next step."""
    return str(n + 1)


plain_step.__name__ = async_step.__name__ = "step"


def model(text):
    """Calls the tool until it has counted to ROUNDS, so a turn is four requests."""
    return "done" if int(text) == ROUNDS else Say(calls=[("step", {"n": int(text)})])


def turns(ask):
    async def in_turn():
        for _ in range(TURNS):
            assert await ask() == "done"

    return in_turn


def side_by_side(what, fn, backend, their_model):
    from pydantic_ai import Agent

    agent, bot = Agent(their_model, tools=[fn]), AgentBot([fn])

    async def theirs():
        return (await agent.run("0")).output

    async def stateless():
        return (await converse("0", tools=[fn])).text

    ways = {
        "converse": stateless,
        "Chat": lambda: Chat(tools=[fn])("0"),
        "AgentBot": lambda: bot("0"),
    }
    with asyncio.Runner() as runner, ot.RegistryContext():
        backend()
        *ours, peer = race(
            *(lambda ask=ask: ot.run(turns(ask)()) for ask in ways.values()),
            lambda: runner.run(turns(theirs)()),
            per=TURNS,
        )
    for way, seconds in zip(ways, ours, strict=True):
        compare(f"Three tool rounds, {what}, {way}", seconds, "pydantic-ai", peer, target=5)


def mocked(fn, kind):
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    async def their_mock(messages, info):
        count = int(messages[-1].parts[-1].content)
        part = TextPart("done") if count == ROUNDS else ToolCallPart("step", {"n": count})
        return ModelResponse(parts=[part])

    async def our_mock(messages):
        count = int(messages[-1].text)
        return "done" if count == ROUNDS else ToolCall("step", {"n": count})

    what = f"mocked model, {kind} tool"
    side_by_side(what, fn, lambda: llm.chat.configure(our_mock), FunctionModel(their_mock))


def their_http(server):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(base_url=server.url, api_key=server.key)
    return OpenAIChatModel(server.model, provider=provider)


def growth(server, fn):
    from pydantic_ai import Agent

    backend, agent = server.backend(api="chat"), Agent(their_http(server), tools=[fn])
    exchange = ot.run(Chat(backend=backend, tools=[fn]).turn("0")).history
    costs = {}
    with asyncio.Runner() as runner:
        their_exchange = runner.run(agent.run("0")).all_messages()
        for exchanges in (10, 100, 1000):
            chat = Chat(backend=backend, tools=[fn])
            chat.append([Message.from_json(m.to_json()) for m in exchange * exchanges])
            size, history = len(chat.history), their_exchange * exchanges

            def ours(chat=chat):
                assert ot.run(chat.fork()("0")) == "done"

            def theirs(history=history):
                assert runner.run(agent.run("0", message_history=history)).output == "done"

            if exchanges == 1000:  # The peer would take most of the time allowed.
                [costs[size]] = race(ours, rounds=3)
                continue
            costs[size], peer = race(ours, theirs, rounds=3)
            what = f"Three tool rounds, HTTP, after {size:,} messages"
            compare(what, costs[size], "pydantic-ai", peer, target=5)
    small, large = list(costs)[-2:]
    factor = costs[large] / costs[small]
    found = f"{duration(costs[small])} to {duration(costs[large])}; **{factor:.1f}x**"
    report(
        f"A turn's cost, from {small:,} to {large:,} messages", found, "10x at most", factor <= 10
    )


def main():
    for fn, kind in ((async_step, "async"), (plain_step, "sync")):
        mocked(fn, kind)
    from benchmarks.bench_agents import model  # The server's process imports it by this name.

    with OpenAIStandIn(answer=model, process=True) as server:
        for fn, kind in ((async_step, "async"), (plain_step, "sync")):
            backend = server.backend(api="chat")
            side_by_side(f"HTTP, {kind} tool", fn, backend.register, their_http(server))
        growth(server, async_step)


if __name__ == "__main__":
    main()
