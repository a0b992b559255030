"""Client CPU for one HTTP call and for one streamed piece, beside the bare SDKs and dspy.

The stand-ins run in other processes, so only the client is timed. Each transport is timed in a
process of its own, since the SDKs look for aiohttp once.
"""

import asyncio
import subprocess
import sys

from benchmarks.harness import compare, race
from onetwo_py import ot
from onetwo_py.builtins import llm
from tests.standins import GeminiStandIn, OpenAIStandIn

ANSWER = "The capital of France is Paris."
PIECES = 1000
LONG_ANSWER = " word" * PIECES
TOOLS = [
    {
        "name": f"lookup_{n}",
        "description": "Looks a record up in one of the company's tables.",
        "parameters": {
            "type": "object",
            "properties": {
                "query": {"type": "string", "description": "What to look for."},
                "limit": {"type": "integer", "description": "How many to give.", "default": 10},
                "order": {"type": "string", "enum": ["newest", "oldest"], "default": "newest"},
            },
            "required": ["query"],
        },
    }
    for n in range(5)
]
SIZES = {"1 message": (1, []), "40 messages, 5 tools": (40, TOOLS)}


def history(count):
    """(role, text) pairs that end with the user's turn."""
    text = "This is turn {} of a conversation, and it says about as much as a turn usually does."
    return [("assistant" if (count - n) % 2 == 0 else "user", text.format(n)) for n in range(count)]


def ours(backend, turns, tools):
    messages = [ot.Message(*turn) for turn in turns]
    specs = [ot.ToolSpec(**tool) for tool in tools] or None
    return backend, lambda: llm.chat(messages, tools=specs)


def each(loop, *contenders, calls=100, per=1, answer=ANSWER):
    """Seconds for each call. A contender is a function, or a backend and a function."""

    def timed(contender):
        backend, call = contender if isinstance(contender, tuple) else (None, contender)

        async def many():
            if backend:
                backend.register()
            for _ in range(calls):
                assert await call() == answer

        return lambda: loop.run(many())

    return race(*map(timed, contenders), per=calls * per, rounds=7)


def openai_calls(loop, transport):
    import openai

    target = 2 if transport == "aiohttp" else 1
    with OpenAIStandIn(answer=ANSWER, process=True) as server:
        client = openai.AsyncOpenAI(base_url=server.url, api_key=server.key)
        for size, (count, tools) in SIZES.items():
            messages = [{"role": role, "content": text} for role, text in history(count)]
            nested = (
                {"tools": [{"type": "function", "function": t} for t in tools]} if tools else {}
            )
            flat = (
                {"tools": [{"type": "function", "strict": False, **t} for t in tools]}
                if tools
                else {}
            )

            async def chat(messages=messages, tools=nested):
                reply = await client.chat.completions.create(model="m", messages=messages, **tools)
                return reply.choices[0].message.content

            async def respond(messages=messages, tools=flat):
                return (
                    await client.responses.create(model="m", input=messages, **tools)
                ).output_text

            peers = {"chat": {"typed `openai`": chat}, "responses": {"typed `openai`": respond}}
            if transport == "aiohttp":
                peers["chat"]["dspy"] = dspy_call(server, history(count), tools)
            for api, named in peers.items():
                mine = ours(server.backend(api=api), history(count), tools)
                seconds, *theirs = each(loop, mine, *named.values())
                for peer, taken in zip(named, theirs, strict=True):
                    compare(
                        f"OpenAI {api}, {size}, {transport}", seconds, peer, taken, target=target
                    )
        loop.run(client.close())


def dspy_call(server, turns, tools):
    import dspy
    from dspy import lm15

    dspy.configure(disable_history=True)
    settings = {"api_base": server.url, "api_key": server.key, "cache": False}
    lm = dspy.LM("openai/m", model_type="chat", **settings)

    messages = [getattr(lm15.Message, role)(text) for role, text in turns]
    functions = [lm15.FunctionTool(**tool) for tool in tools]

    async def call():
        if len(turns) == 1:
            return (await lm.acall(turns[0][1]))[0]
        return (await lm.acall(lm15.Request(lm.model, messages, tools=functions))).text

    return call


def gemini_client(server):
    from google import genai

    return genai.Client(api_key=server.key, enterprise=False, http_options={"base_url": server.url})


def gemini_calls(loop, transport):
    from google.genai import types

    with GeminiStandIn(answer=ANSWER, process=True) as server:
        client = gemini_client(server)
        for size, (count, tools) in SIZES.items():
            contents = [
                types.Content(role=role.replace("assistant", "model"), parts=[{"text": text}])
                for role, text in history(count)
            ]
            mine = ours(server.backend(), history(count), tools)
            config = None
            if tools:  # The same declarations as ours, which are within Gemini's subset.
                (request,) = ot.preview(ot.with_backend(mine[1](), mine[0]))
                config = types.GenerateContentConfig(tools=request.body["tools"])

            async def bare(contents=contents, config=config):
                models = client.aio.models
                return (
                    await models.generate_content(model="m", contents=contents, config=config)
                ).text

            seconds, theirs = each(loop, mine, bare, calls=40)
            what = f"Gemini, {size}, {transport}"
            compare(what, seconds, "typed `google-genai`", theirs, target=5 if tools else 1)
        loop.run(client.aio.aclose())


def streams(loop, transport):
    import openai

    async def streamed():
        return "".join([piece async for piece in ot.stream(llm.chat("Hi"))])

    async def chat():
        messages = [{"role": "user", "content": "Hi"}]
        chunks = await client.chat.completions.create(model="m", messages=messages, stream=True)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])

    async def respond():
        events = await client.responses.create(model="m", input="Hi", stream=True)
        return "".join([e.delta async for e in events if e.type == "response.output_text.delta"])

    async def generate():
        chunks = await google.aio.models.generate_content_stream(model="m", contents="Hi")
        return "".join([chunk.text or "" async for chunk in chunks])

    settings = {"answer": LONG_ANSWER, "process": True}
    with OpenAIStandIn(**settings) as server, GeminiStandIn(**settings) as gemini:
        client = openai.AsyncOpenAI(base_url=server.url, api_key=server.key)
        google = gemini_client(gemini)
        for name, backend, bare in (
            ("OpenAI chat", server.backend(api="chat"), chat),
            ("OpenAI responses", server.backend(), respond),
            ("Gemini", gemini.backend(), generate),
        ):
            timing = {"calls": 1, "per": PIECES, "answer": LONG_ANSWER}
            seconds, theirs = each(loop, (backend, streamed), bare, **timing)
            what = f"{name}, one streamed piece, {transport}"
            compare(what, seconds, "the typed SDK stream", theirs, target=2)
        loop.run(client.close())
        loop.run(google.aio.aclose())


def main(transport=None, *parts):
    if transport is None:
        for transport in ("aiohttp", "base install"):
            subprocess.run([sys.executable, "-m", __spec__.name, transport], check=True)
        return
    if transport != "aiohttp":
        sys.modules["aiohttp"] = None
    with asyncio.Runner() as loop:
        for part in (openai_calls, gemini_calls, streams):
            if not parts or part.__name__ in parts:
                part(loop, transport)


if __name__ == "__main__":
    main(*sys.argv[1:])
