"""One backend works from any loop or thread, reuses its connections, and closes them quietly."""

import asyncio
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai as sdk
import pytest
from google import genai

from onetwo_py import ot
from onetwo_py.backends import GeminiBackend, OpenAIBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import BackendError, NotConfiguredError
from tests.standins import STALL, Fail, Say


def ask_every_way(backend):
    call = ot.with_backend(llm.chat("Hi"), backend)

    async def awaited():
        return await call

    async def nested():
        return ot.run(call)

    async def streamed():
        return "".join([piece async for piece in ot.stream(call)])

    answers = [ot.run(call), ot.run(call), "".join(ot.stream(call))]
    answers += [asyncio.run(main()) for main in (awaited, awaited, nested, streamed)]
    with ThreadPoolExecutor(2) as pool:
        answers += pool.map(lambda _: asyncio.run(awaited()), range(2))
    assert answers == ["Echo: Hi"] * 9


def test_every_kind_of_loop_works_at_the_first_try(sdk_server, transport):
    ask_every_way(sdk_server.backend(max_retries=0))
    assert len(sdk_server.bodies) == 9


def test_an_old_aiohttp_that_another_package_installed_is_left_alone(sdk_server, monkeypatch):
    monkeypatch.setattr("aiohttp.__version__", "3.9.5")
    monkeypatch.setattr("aiohttp.TCPConnector", None)
    assert ot.run(llm.chat("Hi")) == "Echo: Hi"


def test_runs_and_streams_share_a_connection(server, transport):
    for _ in range(2):
        ot.run(llm.generate_text("Hi"))
        list(ot.stream(llm.generate_text("Hi")))
    assert len({received.peer for received in server.received}) == 1


def test_leaving_a_stream_hangs_up(server, transport):
    server.script(Say("One two three", cut=1, then=STALL))
    for _ in ot.stream(llm.generate_text("Hi")):
        break
    wait_until(lambda: server.counts["active"] == 0)
    assert ot.run(llm.generate_text("Hi")) == "Echo: Hi"


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def program(server, body, *, hide_aiohttp=False):
    provider = "gemini" if server.api == "gemini" else "openai"
    script = f"""
import asyncio, sys
if {hide_aiohttp}:
    sys.modules["aiohttp"] = None
from onetwo_py import ot
from onetwo_py.builtins import llm

def register():
    ot.backend("{provider}:standin", base_url="{server.url}", api_key="{server.key}").register()

register()
{body}
"""
    return [sys.executable, "-W", "error", "-c", script]


@pytest.mark.parametrize("hide_aiohttp", [False, True], ids=["aiohttp", "httpx"])
def test_nothing_is_printed_at_exit(sdk_server, hide_aiohttp):
    body = """
async def main():
    return await llm.chat("Hi"), ot.run(llm.chat("Hi"))

ot.run(llm.chat("Hi"))
register()
asyncio.run(main())
asyncio.run(main())
next(iter(ot.stream(llm.chat("Hi there"))))
"""
    command = program(sdk_server, body, hide_aiohttp=hide_aiohttp)
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr, len(sdk_server.bodies)) == (0, "", 6)


def test_ctrl_c_ends_slow_and_backing_off_calls_and_the_next_run_works(sdk_server):
    sdk_server.answer = lambda text: (
        "Fine" if text == "after" else STALL if int(text) % 2 else Fail(503, retry_after=100)
    )
    body = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    ot.run(ot.parallel(*(llm.chat(str(n)) for n in range(100))))
except KeyboardInterrupt:
    print(ot.run(llm.chat("after")))
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(program(sdk_server, body), **pipes) as child:
        wait_until(lambda: len(sdk_server.bodies) == 100 or child.poll() is not None)
        time.sleep(0.5)  # For the 503s to be read.
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60) == ("Fine\n", "")
    assert len(sdk_server.bodies) == 101


def test_an_openai_client_of_the_users_is_used_as_it_was_set_up(vllm):
    client = sdk.AsyncOpenAI(base_url=vllm.url, api_key=vllm.key, default_headers={"X-Team": "red"})
    ask_every_way(backend := OpenAIBackend("standin", client=client, max_retries=0))
    vllm.script(Fail(503, f"Trouble with {vllm.key}"))
    with pytest.raises(BackendError, match=r"Trouble with \*\*\*"):
        ot.run(ot.with_backend(llm.chat("Hi"), backend))
    assert [received.headers["x-team"] for received in vllm.received] == ["red"] * 10
    assert not client.is_closed()


def test_a_clients_own_transport_is_kept(vllm):
    seen = []

    async def note(request):
        seen.append(request.url.path)

    limits = httpx2.Limits(max_keepalive_connections=0)
    http = httpx2.AsyncClient(event_hooks={"request": [note]}, limits=limits)
    client = sdk.AsyncOpenAI(base_url=vllm.url, api_key=vllm.key, http_client=http)
    ask_every_way(OpenAIBackend("standin", client=client, max_retries=0))
    assert seen == ["/v1/chat/completions"] * 9


def test_an_azure_client_reaches_its_deployment(openai):
    host = openai.url.removesuffix("/v1")
    client = sdk.AsyncAzureOpenAI(azure_endpoint=host, api_key=openai.key, api_version="2026-06-01")
    OpenAIBackend("mine", client=client, server="azure").register()
    assert ot.run(llm.chat("Hi", max_tokens=9)) == "Echo: Hi"
    path = "/openai/deployments/mine/chat/completions?api-version=2026-06-01"
    assert (openai.received[0].path, openai.bodies[0]["max_completion_tokens"]) == (path, 9)


@pytest.mark.filterwarnings("ignore:Inheritance class AiohttpClientSession")  # The SDK's own.
@pytest.mark.parametrize("enterprise", [False, True], ids=["developer", "vertex"])
def test_a_gemini_client_of_the_users_is_used_without_its_retries(gemini, enterprise):
    options = {"base_url": gemini.url, "retry_options": {"attempts": 3}}
    client = genai.Client(api_key=gemini.key, enterprise=enterprise, http_options=options)
    backend = GeminiBackend(
        "standin", client=client, embed_model="gemini-embedding-2", max_retries=0
    )
    ask_every_way(backend)
    assert ("publishers/google" in gemini.received[0].path) == enterprise
    assert len(ot.run(ot.with_backend(llm.embed("Hi"), backend))) == 32
    gemini.script(Fail(503))
    with pytest.raises(BackendError, match="503"):
        ot.run(ot.with_backend(llm.chat("Hi"), backend))
    assert len(gemini.bodies) == 11
    asyncio.run(client.aio.aclose())


def test_a_client_of_the_wrong_kind_is_refused(vllm):
    with sdk.OpenAI(base_url=vllm.url, api_key=vllm.key) as client:
        with pytest.raises(TypeError, match="AsyncOpenAI"):
            OpenAIBackend("standin", client=client)
        with pytest.raises(TypeError, match=r"genai\.Client"):
            GeminiBackend("standin", client=client)


def test_a_copy_of_a_backend_never_replaces_the_users_client_with_its_own(vllm):
    backend = OpenAIBackend("standin", client=sdk.AsyncOpenAI(base_url=vllm.url, api_key=vllm.key))
    pickle.loads(pickle.dumps(backend)).register()
    with pytest.raises(NotConfiguredError, match="cannot be copied"):
        ot.run(llm.chat("Hi"))
