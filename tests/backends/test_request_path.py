import asyncio
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from onetwo_py import ot
from onetwo_py.backends import Backend, FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import (
    AuthError,
    BackendError,
    ContextLengthError,
    NotConfiguredError,
    QuotaError,
    RateLimitError,
    TruncatedError,
    UnsupportedError,
)
from tests.standins import OpenAIStandIn


def busy(wait=0):
    return BackendError("busy", status=503, retryable=True, retry_after=wait)


def using(*replies, **settings):
    backend = FakeBackend(replies[0] if replies and callable(replies[0]) else replies, **settings)
    backend.register()
    return backend


def test_passing_failures_are_retried_and_traced():
    using(busy(), busy(None), "ok")
    answer, trace = ot.run(llm.chat("Hi"), enable_tracing=True)
    assert (answer, trace.children[0].retries) == ("ok", ("BackendError: busy",) * 2)


def test_retries_run_out():
    backend = using(*[busy()] * 9, max_retries=2)
    with pytest.raises(BackendError, match="busy"):
        ot.run(llm.chat("Hi"))
    assert len(backend.requests) == 3


@pytest.mark.parametrize(
    "error",
    [
        AuthError(),
        QuotaError(),
        BackendError(status=400),
        busy(999),
        RateLimitError(retry_after=999),
    ],
)
def test_what_cannot_get_better_is_not_retried(error):
    backend = using(error, "unused")
    with pytest.raises(type(error)):
        ot.run(llm.chat("Hi"))
    assert len(backend.requests) == 1


def test_the_servers_delay_is_honoured():
    times = []

    def answer(request):
        times.append(time.monotonic())
        return busy(0.6) if len(times) == 1 else "ok"

    using(answer)
    ot.run(llm.chat("Hi"))
    assert times[1] - times[0] >= 0.59


@pytest.mark.parametrize("finish", [ot.run, lambda e: list(ot.stream(e))])
def test_silence_ends_at_the_timeout(finish):
    using(lambda request: asyncio.Event().wait(), timeout=0.05, max_retries=0)
    with pytest.raises(BackendError, match=r"timeout=0\.05"):
        finish(llm.chat("Hi"))


class Breaking(Backend):
    def __init__(self, *attempts, **settings):
        super().__init__("breaking", **settings)
        self.attempts = list(attempts)

    async def stream(self, request):
        for piece in self.attempts.pop(0):
            if isinstance(piece, Exception):
                raise piece
            yield piece


def test_a_stream_is_retried_only_before_anything_was_shown(tmp_path):
    backend = Breaking([busy()], ["one", busy()], ["unused"], cache=tmp_path / "run.db")
    backend.register()
    seen = []
    with pytest.raises(BackendError, match="broke after 3 characters"):
        seen.extend(ot.stream(llm.generate_text("Go")))
    assert (seen, backend.attempts, backend.cache.stats()) == (["one"], [["unused"]], {})


def test_stop_is_applied_here_when_the_server_does_not():
    using(ot.Reply("one. two", finish_reason="length"))
    reply = ot.run(llm.chat.reply("Hi", stop=["two", "."]))
    assert (reply.text, reply.finish_reason) == ("one", "stop")


def test_an_option_that_cannot_be_honoured_is_refused():
    class Plain(Backend):
        options = frozenset({"temperature"})

    Plain("plain").register()
    with pytest.raises(UnsupportedError, match="cannot honour 'top_k'"):
        ot.run(llm.instruct("Hi", top_k=3))


def test_text_cut_at_the_callers_own_cap_is_returned():
    using(ot.Reply("cut", finish_reason="length"), max_tokens=1)
    assert ot.run(llm.chat.reply("Hi")).finish_reason == "length"


@pytest.mark.parametrize(
    ("reply", "options"),
    [
        (ot.Reply("cut", finish_reason="length"), {}),
        (ot.Reply("cut", finish_reason="context"), {"max_tokens": 9}),
        (ot.Reply("cut", finish_reason="length", usage=ot.Usage(9, 9)), {"max_tokens": 4000}),
        (ot.Reply("", thinking="hm", finish_reason="length"), {"max_tokens": 9}),
        (ot.Reply("{", finish_reason="length"), {"max_tokens": 9, "schema": {}}),
    ],
)
def test_any_other_cut_is_an_error_that_keeps_the_text_and_counts_the_tokens(reply, options):
    using(reply)
    with ot.Meter() as meter, pytest.raises(TruncatedError) as caught:
        ot.run(llm.chat("Hi", **options))
    assert (caught.value.text, meter.truncated) == (reply.text, 1)
    assert meter.usage.total_tokens


def test_a_fake_that_runs_out_says_what_was_asked():
    using()
    with pytest.raises(NotConfiguredError, match=r"(?s)run out of replies.*Hello"):
        ot.run(llm.chat("Hello"))


@pytest.mark.parametrize(
    ("name", "hint"), [("opnai:x", "Did you mean 'openai'"), ("gemini", "Name a model")]
)
def test_a_bad_backend_name_is_explained(name, hint):
    with pytest.raises(NotConfiguredError, match=hint):
        ot.backend(name)


def test_packages_add_providers_by_entry_point(tmp_path, monkeypatch):
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[onetwo_py.backends]\nacme = onetwo_py.backends:Backend"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert repr(ot.backend("acme:big:v2")) == "Backend('big:v2')"


def test_max_concurrency_holds_across_threads():
    running, seen = set(), []

    async def answer(request):
        running.add(request.prompt)
        seen.append(len(running))
        await asyncio.sleep(0.002)
        running.remove(request.prompt)
        return "ok"

    using(answer, max_concurrency=3)
    with ThreadPoolExecutor(4) as pool:
        jobs = [ot.map(llm.generate_text, [f"{t}.{n}" for n in range(25)]) for t in range(4)]
        assert list(pool.map(ot.run, jobs)) == [["ok"] * 25] * 4
    assert max(seen) == 3


@pytest.mark.parametrize(
    "limit", [{"requests_per_minute": 1200}, {"tokens_per_minute": 60_000, "max_concurrency": 1}]
)
def test_set_rates_hold_across_runs(limit):
    using(lambda request: ot.Reply("ok", usage=ot.Usage(100, 50)), **limit)
    start = time.monotonic()
    for _ in range(11):
        ot.run(llm.chat("Hi"))
    assert time.monotonic() - start >= 0.49


def test_one_refusal_pauses_every_call_and_uses_no_retry():
    times = []

    def answer(request):
        times.append(time.monotonic())
        return RateLimitError(retry_after=0.2) if len(times) == 1 else "ok"

    using(answer, max_retries=0)
    assert ot.run(ot.map(llm.chat, "abc")) == ["ok"] * 3
    assert min(times[1:]) - times[0] >= 0.19


def test_a_limit_that_never_lifts_stops_the_job_and_the_next_run_starts_afresh():
    lifted = False
    using(lambda request: "ok" if lifted else RateLimitError("slow down", retry_after=0))
    with pytest.raises(RateLimitError, match=r"did not lift.*slow down"):
        ot.run(ot.map(llm.chat, ["Hi"] * 500))
    lifted = True
    assert ot.run(llm.chat("Hi")) == "ok"


def test_500_calls_to_a_server_that_allows_ten_a_second_all_finish_in_order():
    with OpenAIStandIn(rate=10) as server:
        server.backend(api="chat", max_retries=0).register()
        prompts = [str(n) for n in range(500)]
        assert ot.run(ot.map(llm.instruct, prompts)) == [f"Echo: {p}" for p in prompts]
        assert server.counts["rejected"] < 150


class Embedder(Backend):
    embed_batch_size, embed_batch_tokens = 8, 100

    def __init__(self):
        super().__init__("none", embed_model="lengths")
        self.batches = []

    async def send(self, request):
        self.batches.append(request.input)
        if "bad" in request.input:
            raise ContextLengthError("too long")
        return ot.Reply(value=[[len(text)] for text in request.input], usage=ot.Usage(10))


def test_concurrent_embeddings_are_batched_within_the_limits():
    (backend := Embedder()).register()
    texts = ["x" * n for n in [*range(1, 17), 300, 300]]
    vectors, trace = ot.run(ot.map(llm.embed, texts), enable_tracing=True)
    assert vectors == [[len(text)] for text in texts]
    assert list(map(len, backend.batches)) == [8, 8, 1, 1]
    assert list(itertools.chain(*backend.batches)) == texts
    assert trace.usage.input_tokens == 40


def test_one_bad_input_fails_alone():
    Embedder().register()
    results = ot.run(ot.map(llm.embed, ["a", "bb", "bad", "cccc"], on_error="keep"))
    assert isinstance(results.pop(2).error, ContextLengthError)
    assert results == [[1], [2], [4]]
