"""Each failure raises its own error, and only those that may pass are tried again."""

import email.utils
import json
import socket
import time

import pytest

from onetwo_py import ot
from onetwo_py.backends import GeminiBackend, OpenAIBackend
from onetwo_py.builtins import llm
from onetwo_py.core import errors
from tests.standins import BLOCKED, HTML, OVERFLOW, QUOTA, RESET, STALL, Fail, Raw, Say


def ask(streamed=False, **options):
    call = llm.generate_text("Hi", **options)
    return "".join(ot.stream(call)) if streamed else ot.run(call)


both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


@both_ways
def test_lasting_failures_are_told_apart_and_never_retried(server, transport, streamed):
    cases = [
        (QUOTA, errors.QuotaError, "quota or credit is spent"),
        (OVERFLOW, errors.ContextLengthError, "Shorten the prompt"),
        (BLOCKED, errors.BlockedError, "Reword"),
        (Say(finish="blocked"), errors.BlockedError, "blocked the reply"),
        (Fail(403), errors.AuthError, "Check the key"),
        (Fail(400, "No such field."), errors.BackendError, "400.*No such field"),
        (Fail(400, "Hidden trouble.", http=200), errors.BackendError, "Hidden trouble"),
        (HTML, errors.BackendError, "DOCTYPE html.*Check base_url"),
        (Fail(503, headers={"x-should-retry": "false"}), errors.BackendError, "503"),
    ]
    for number, (step, kind, said) in enumerate(cases, 1):
        server.script(step)
        with pytest.raises(errors.BackendError, match=said) as raised:
            ask(streamed)
        assert type(raised.value) is kind
        assert len(server.bodies) == number


@both_ways
def test_passing_failures_are_retried_by_us_alone(sdk_server, transport, streamed):
    sdk_server.backend(max_retries=0).register()
    gateway = Raw(b"<html>Bad gateway</html>", "text/html", 502)
    garbled = Raw(b"{not json", status=500)
    steps = [Fail(408), Fail(500), Fail(502, http=200), gateway, garbled, RESET]
    steps += [Say("Hello", cut=0), Say("Hello", cut=0, then=RESET)]
    for number, step in enumerate(steps, 1):
        sdk_server.script(step)
        with pytest.raises(errors.BackendError) as raised:
            ask(streamed)
        assert raised.value.retryable, step
        assert len(sdk_server.bodies) == number


@both_ways
def test_a_request_gets_through_after_failures(server, streamed):
    server.script(Fail(503), Fail(429), "Hello")
    assert ask(streamed) == "Hello"
    assert server.bodies == server.bodies[:1] * 3


@both_ways
def test_a_silent_server_is_given_up_on(sdk_server, transport, streamed):
    sdk_server.answer = STALL
    sdk_server.backend(timeout=0.2, max_retries=0).register()
    with pytest.raises(errors.BackendError, match=r"timeout=0\.2"):
        ask(streamed)


def test_an_unknown_model_is_named_and_stops_a_job(server):
    server.backend("no-such-model").register()
    with pytest.raises(
        errors.BackendError, match=r"no-such-model.*Check the model's name"
    ) as raised:
        ask()
    assert raised.value.fatal


def test_a_wrong_key_is_an_auth_error(server):
    server.backend(api_key="not-the-right-key").register()
    with pytest.raises(errors.AuthError, match="Check the key"):
        ask()
    assert len(server.bodies) == 1


def test_no_key_for_the_providers_host_names_the_variable(sdk_server, monkeypatch):
    kind = type(sdk_server.backend())
    monkeypatch.setattr(kind, "home", sdk_server.url)
    kind("standin").register()
    with pytest.raises(errors.AuthError, match=r"Set (OPENAI|GEMINI)_API_KEY"):
        ask()
    assert sdk_server.bodies == []


@pytest.mark.parametrize("kind", [OpenAIBackend, GeminiBackend])
def test_a_server_that_is_not_running_is_named(kind, transport):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        kind("model", base_url=url, max_retries=0).register()
        with pytest.raises(errors.BackendError, match=f"{url} could not be reached"):
            ask()


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"model": ""}, "model's name"),
        ({"base_url": "localhost:8080/v1"}, "http://"),
        ({"api": "response"}, "Did you mean 'responses'"),
        ({"server": "llamacpp"}, "Did you mean 'llama.cpp'"),
    ],
)
def test_a_wrong_setting_is_refused_at_once(settings, said):
    with pytest.raises(errors.NotConfiguredError, match=said):
        OpenAIBackend(**{"model": "model", **settings})


@pytest.mark.parametrize(
    "body", [b"", b"{}", b"[]", b"null", b'{"choices": null}', b"\xff\xfe\x00"]
)
def test_a_success_that_holds_no_reply_is_an_error(server, body):
    server.script(Raw(body))
    with pytest.raises(errors.BackendError, match="no reply of this API"):
        ask()


def test_a_sign_in_page_in_place_of_an_embedding_is_an_error(sdk_server):
    sdk_server.script(HTML)
    with pytest.raises(errors.BackendError, match="guest network"):
        ot.run(llm.embed("Hi"))


def test_a_refusal_is_no_answer(openai):
    for api in ("responses", "chat"):
        openai.backend(api=api).register()
        for streamed in (False, True):
            openai.script(Say("I cannot help with that.", finish="refusal"))
            with pytest.raises(errors.BlockedError, match="I cannot help with that"):
                ask(streamed)


def test_thinking_that_uses_up_the_cap_is_truncation(chat_server):
    chat_server.script(Say("Yes", thinking="hmm " * 30))
    with pytest.raises(errors.TruncatedError, match="thinking counts"):
        ask(max_tokens=16)


def error_for(server, step):
    server.backend(max_retries=0).register()
    server.script(step)
    with pytest.raises(errors.BackendError) as raised:
        ask()
    return raised.value


def test_the_servers_delay_is_read_in_each_of_its_forms(vllm, gemini):
    date = email.utils.formatdate(time.time() + 1000, usegmt=True)
    for headers, seconds in [
        ({"retry-after-ms": 1500, "Retry-After": 9}, 1.5),
        ({"Retry-After": 9}, 9),
        ({"Retry-After": date}, pytest.approx(1000, abs=100)),
        ({"Retry-After": "soon"}, None),
        ({"Retry-After": "nan"}, None),
    ]:
        assert error_for(vllm, Fail(503, headers=headers)).retry_after == seconds
    limited = error_for(gemini, Fail(429, retry_after=300))
    assert (type(limited), limited.retry_after) == (errors.RateLimitError, 301)


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (429, {"type": "insufficient_quota"}, errors.QuotaError),
        (429, {"code": "credit_balance_exhausted"}, errors.QuotaError),
        (429, {"code": "billing_not_active"}, errors.QuotaError),
        (429, {"code": "project_spend_limit_exceeded"}, errors.QuotaError),
        (429, {"code": "organization_usage_limit_exceeded"}, errors.QuotaError),
        (429, {"message": "Quota exceeded for metric: requests, limit: 0"}, errors.QuotaError),
        (429, {"message": "Request too large on tokens per min"}, errors.ContextLengthError),
        (402, {"code": 402, "message": "Insufficient credits"}, errors.QuotaError),
        (403, {"code": 403, "message": "Your input was flagged"}, errors.BlockedError),
        (400, {"code": "content_filter"}, errors.BlockedError),
        (500, {"message": "input (900 tokens) is too large to process"}, errors.ContextLengthError),
        (200, {"code": 402, "message": "Insufficient credits"}, errors.QuotaError),
        (400, "a bare string", errors.BackendError),
    ],
)
def test_other_servers_ways_of_saying_no(vllm, status, error, kind):
    failure = error_for(vllm, Raw(json.dumps({"error": error}).encode(), status=status))
    assert (type(failure), failure.retryable) == (kind, False)


def test_blocked_and_failed_requests_are_not_cached(chat_server, tmp_path):
    backend = chat_server.backend(cache=tmp_path / "run.db", temperature=0)
    backend.register()
    chat_server.script(BLOCKED, HTML, "Hello")
    for _ in range(2):
        with pytest.raises(errors.BackendError):
            ask()
    assert [ask(), ask(), len(chat_server.bodies)] == ["Hello", "Hello", 3]
    backend.cache.close()
