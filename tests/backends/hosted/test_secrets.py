"""A key goes to its own server, and nowhere else."""

import json
import pickle
import traceback

import pytest

from onetwo_py import ot
from onetwo_py.builtins import llm
from onetwo_py.core.errors import AuthError, BackendError
from tests.standins import Fail, Raw


def variables(server):
    if server.api == "gemini":
        return "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"
    return "OPENAI_API_KEY", "OPENAI_BASE_URL"


def everything_about(error):
    chain = [error]
    while link := chain[-1].__cause__ or chain[-1].__context__:
        chain.append(link)
    return "".join([*traceback.format_exception(error), *map(repr, chain), repr(vars(error))])


def test_the_key_is_in_no_cache_trace_repr_or_error(server, tmp_path):
    backend = server.backend(cache=tmp_path / "run.db")
    backend.register()
    server.script(Fail(500, f"Trouble with {server.key}."), "Hello")
    reply, trace = ot.run(llm.generate_text.reply("Hi"), enable_tracing=True)
    backend.cache.close()
    shown = [backend, backend.endpoint, reply, reply.to_json(), trace, trace.retries]
    shown += [trace.requests, trace.requests[0].to_json()]
    shown += [path.read_bytes() for path in tmp_path.iterdir()]
    server.backend().register()
    for step in (Fail(401, f"Bad key {server.key}"), Fail(400, "-" * 590 + server.key)):
        for run in (ot.run, lambda call: list(ot.stream(call))):
            server.script(step)
            with pytest.raises(BackendError) as raised:
                run(llm.generate_text("Hi"))
            shown.append(everything_about(raised.value))
    assert server.key[:10] not in "".join(f"{item}{item!r}" for item in shown)


def test_a_new_key_keeps_the_caches_hits(sdk_server, tmp_path):
    for key, cached in ((sdk_server.key, False), ("another-key", True)):
        backend = sdk_server.backend(api_key=key, cache=tmp_path / "run.db")
        assert ot.run(ot.with_backend(llm.chat.reply("Hi"), backend)).cached is cached
        backend.cache.close()


def test_credentials_in_the_url_are_sent_but_never_shown(vllm):
    backend = vllm.backend(base_url=vllm.url + "/?token=url-secret-123")
    vllm.script(Fail(400, "Bad token url-secret-123"))
    with pytest.raises(BackendError) as raised:
        ot.run(ot.with_backend(llm.chat("Hi"), backend))
    assert vllm.received[0].path == "/v1/chat/completions?token=url-secret-123"
    assert "url-secret" not in everything_about(raised.value)
    with_password = vllm.backend(base_url=vllm.url.replace("//", "//me:hunter2@"))
    assert backend.endpoint == with_password.endpoint == vllm.url


def test_the_environments_secrets_do_not_go_to_another_server(sdk_server, transport, monkeypatch):
    for name in (
        variables(sdk_server)[0],
        "OPENAI_ADMIN_KEY",
        "OPENAI_ORG_ID",
        "OPENAI_PROJECT_ID",
    ):
        monkeypatch.setenv(name, "from-the-environment")
    headers = "authorization: Bearer from-the-environment\nX-Token: from-the-environment"
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", headers)
    with pytest.raises(AuthError, match="No key was sent: pass api_key"):
        ot.run(ot.with_backend(llm.chat("Hi"), sdk_server.backend(api_key=None)))
    assert ot.run(ot.with_backend(llm.chat("Hi"), sdk_server.backend())) == "Echo: Hi"
    assert "from-the-environment" not in json.dumps([each.headers for each in sdk_server.received])


def test_the_environments_key_goes_to_the_environments_url(sdk_server, monkeypatch):
    key, url = variables(sdk_server)
    monkeypatch.setenv(url, sdk_server.url + "/")
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
    backend = type(sdk_server.backend())("standin")
    monkeypatch.setenv(key, sdk_server.key + "\r\n")
    assert ot.run(ot.with_backend(llm.chat("Hi"), backend)) == "Echo: Hi"
    assert sdk_server.key.encode() not in pickle.dumps(backend)


def test_a_key_with_a_stray_character_is_refused_without_showing_it(sdk_server):
    sdk_server.backend(api_key="first-half\nsecond-half").register()
    with pytest.raises(AuthError, match="Copy it again") as raised:
        ot.run(llm.chat("Hi"))
    assert "second-half" not in str(raised.value)


def test_a_redirect_is_not_followed(sdk_server, transport):
    with type(sdk_server)() as elsewhere:
        sdk_server.script(Raw(b"", "text/plain", 307, {"Location": elsewhere.url}))
        with pytest.raises(BackendError, match="Redirects are not followed"):
            ot.run(llm.chat("Hi"))
        assert elsewhere.counts["connections"] == 0
