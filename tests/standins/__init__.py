"""Strict loopback stand-ins for OpenAI and Gemini, for tests and benchmarks.

They speak real HTTP to the real SDKs, and answer 400 to whatever the services are known to refuse.

    with OpenAIStandIn() as server:                 # or GeminiStandIn()
        server.script(Fail(503), Say(calls=[("weather", {"city": "Oslo"})]), "It snows.")
        backend = server.backend(api="chat")        # a backend with server.url and server.key
        ...
        server.bodies        # the JSON of each request, in order
        server.received      # the same with .path, .headers and .peer
        server.counts        # requests, rejected, faults, connections, active, peak

Each request takes the next step of the script. When that is empty it takes `answer`: a step, or a
function from the request's last text to a step. By default the reply is "Echo: " and that text.

Steps:
    "text", Say(...)            a reply, with thinking, tool calls, a delay or a broken stream
    Fail(status, ...)           an error in the provider's format, with an optional `retry_after`
    QUOTA, OVERFLOW, BLOCKED    spent quota, too long a prompt, a blocked prompt
    Raw(body), HTML             exactly these bytes, with status 200 unless told
    RESET, STALL                a reset connection; no answer until the client hangs up

Settings:
    answer=, delay=             the default step; seconds added to every request
    rate=                       requests allowed a second; the rest get a 429
    faults=, seed=              the share of requests that meet a random passing fault
    process=True                run in another process, so that a benchmark times only the client.
                                Nothing is recorded but `counts`, and `answer` must pickle.
    OpenAIStandIn(kind=)        "openai" (default), "vllm" (echoes log-probabilities, so it can
                                score) or "llama.cpp" (silently ignores `echo`)

Any model name is served unless it starts with "no-such"; real names get their model's rules.
An embedding is `vector(text)`, and a token's log-probability is minus a tenth of its length.
"""

from .gemini import GeminiStandIn
from .openai import OpenAIStandIn
from .steps import BLOCKED, HTML, OVERFLOW, QUOTA, RESET, STALL, Fail, Raw, Say, vector

__all__ = [
    "BLOCKED",
    "HTML",
    "OVERFLOW",
    "QUOTA",
    "RESET",
    "STALL",
    "Fail",
    "GeminiStandIn",
    "OpenAIStandIn",
    "Raw",
    "Say",
    "vector",
]
