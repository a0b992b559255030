"""The client CPU of a typed answer, beside instructor and pydantic-ai on one loopback server."""

import asyncio
import json
from typing import Literal

from benchmarks.harness import compare, race  # isort: skip

import instructor
import openai
import pydantic
import pydantic_ai
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from onetwo_py.builtins import llm
from tests.standins import OpenAIStandIn, Say

CALLS, MODEL, PROMPT = 60, "some-model", "Extract the record from this note."


class Person(pydantic.BaseModel):
    name: str
    age: int
    city: str
    active: bool


class Task(pydantic.BaseModel):
    title: str
    state: Literal["open", "done"]
    tags: list[str]
    owner: Person | None


class Team(pydantic.BaseModel):
    lead: Person
    tasks: list[Task]


class Department(pydantic.BaseModel):
    budget: float
    teams: list[Team]


class Company(pydantic.BaseModel):
    name: str
    departments: list[Department]


ADA = Person(name="Ada", age=36, city="London", active=True)
TEAM = Team(lead=ADA, tasks=[Task(title="Plan", state="open", tags=["a", "b"], owner=ADA)] * 3)
COMPANY = Company(name="Acme", departments=[Department(budget=1e6, teams=[TEAM] * 3)] * 3)


def measure(what, expected, method, runner):
    cls, text = type(expected), expected.model_dump_json()
    by_tool = method == "tool"
    # Each library names its answer tool, so each has a server that calls that one.
    names = "final_answer", cls.__name__, "final_result"
    answers = [Say(calls=[(name, json.loads(text))]) if by_tool else text for name in names]
    with (
        OpenAIStandIn(answer=answers[0], process=True) as first,
        OpenAIStandIn(answer=answers[1], process=True) as second,
        OpenAIStandIn(answer=answers[2], process=True) as third,
    ):
        first.backend(api="chat").register()
        clients = [openai.AsyncOpenAI(base_url=s.url, api_key=s.key) for s in (second, third)]
        mode = instructor.Mode.TOOLS if by_tool else instructor.Mode.JSON_SCHEMA
        patched = instructor.from_openai(clients[0], mode=mode)
        agent = pydantic_ai.Agent(
            OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=clients[1])),
            output_type=cls if by_tool else pydantic_ai.NativeOutput(cls),
        )

        def with_ours():
            return llm.generate_object(PROMPT, cls, method=method)

        def with_instructor():
            messages = [{"role": "user", "content": PROMPT}]
            return patched.chat.completions.create(
                model=MODEL, messages=messages, response_model=cls
            )

        async def with_pydantic_ai():
            return (await agent.run(PROMPT)).output

        async def repeat(ask):
            for _ in range(CALLS):
                value = await ask()
            assert value.model_dump_json() == text

        asks = with_ours, with_instructor, with_pydantic_ai
        ours, *theirs = race(*(lambda ask=ask: runner(repeat(ask)) for ask in asks), per=CALLS)
        for client in clients:
            runner(client.close())
    for peer, seconds in zip(("instructor", "pydantic-ai"), theirs, strict=True):
        compare(f"`generate_object`, {what}, by {method}", ours, peer, seconds, target=2)


def main():
    loop = asyncio.new_event_loop()
    for what, expected in (("flat", ADA), ("five models deep", COMPANY)):
        for method in ("schema", "tool"):
            measure(what, expected, method, loop.run_until_complete)
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.close()


if __name__ == "__main__":
    main()
