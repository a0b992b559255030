"""How messages, requests and traces print."""

import re

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import BackendError


def preview(e):
    return ot.preview(ot.with_backend(e, FakeBackend()))


def test_a_request_shows_all_that_the_model_is_told():
    messages = [ot.Message("system", "Be brief.", source="guide@1a2b"), "Hi \n"]
    tools = [ot.ToolSpec("weather", "Tells the weather.", {"type": "object"})]
    requests = preview(
        llm.chat(messages, tools=tools, schema={"type": "string"}, stop="\n", seed=1)
    )
    assert str(requests).splitlines() == [
        "── chat → fake",
        *("[system] from guide@1a2b", "Be brief.", "", "[user]", "Hi·↵"),
        *("── tool weather: Tells the weather.", '{"type": "object"}'),
        '── schema: {"type": "string"}',
        r"── options: seed=1, stop=['\n']",
    ]
    for wanted in ("guide@1a2b", "·↵", "Tells the weather.", "string", "seed=1"):
        assert wanted in requests._repr_html_()


@pytest.mark.parametrize(("end", "marks"), [("", ""), (" \t\r\n", "·⇥␍↵"), ("\xa0", r"\xa0")])
def test_whitespace_at_the_end_is_marked_but_the_prompt_is_exact(end, marks):
    [request] = preview(llm.generate_text(f"A: b{end}"))
    assert str(request).endswith(f"\nA: b{marks}")
    assert request.prompt == f"A: b{end}"


def test_a_models_text_never_reaches_a_terminal_as_a_control():
    wild = "a\x1b[2J\x9b\x07\rb\u202e\ud800c"
    call = ot.ToolCall(wild, wild)
    FakeBackend([ot.Reply(wild, thinking=wild, tool_calls=[call]), BackendError(wild)]).register()
    both = ot.parallel(llm.chat(wild), llm.generate_text(wild), return_exceptions=True)
    _, trace = ot.run(both, enable_tracing=True)
    message = trace.children[0].reply.message
    for shown in map(str, (trace, trace.requests, message, trace.diff(ot.Trace("none")))):
        assert r"\x1b[2J" in shown
        assert shown.replace("\n", "").isprintable()
    for view in (trace, trace.requests, message):
        view._repr_html_().encode()


def test_a_trace_prints_as_a_tree_with_spent_and_replayed_apart(tmp_path):
    @ot.trace
    async def twice(prompt):
        return [await llm.instruct(prompt), await llm.chat(prompt)]

    busy = BackendError("Busy", retryable=True, retry_after=0)
    with ot.Cache(tmp_path / "run.db") as cache:
        replies = [busy, ot.Reply("Two\nlines", usage=ot.Usage(3, 4))]
        FakeBackend(replies, cache=cache, temperature=0).register()
        _, trace = ot.run(twice("Hi"), enable_tracing=True)
    assert re.sub(r"\[[\d,.]+ m?s", "[t", str(trace)).splitlines()[1:] == [
        r"└─ twice(prompt='Hi') → ['Two\nlines', 'Two\nlines']  [t]",
        r"   ├─ instruct(prompt='Hi') → 'Two\nlines'  [t]",
        r"   │  └─ chat(messages=[user: 'Hi']) → 'Two\nlines'  [t, fake, 3+4 tokens, retried 1×]",
        r"   └─ chat(messages='Hi') → 'Two\nlines'  [t, fake, 3+4 tokens, replayed]",
        "1 request, 7 tokens spent; 1 request, 7 tokens replayed",
    ]


def test_a_formatted_prompt_still_names_its_templates():
    messages = [ot.Message("system", "Be brief.", source="guide@1a2b"), ot.Message("user", "Hi")]
    request = ot.Request("chat", "local", messages, formatted="<s>Be brief.</s><s>Hi</s>")
    assert str(request) == "── chat → local, from guide@1a2b\n<s>Be brief.</s><s>Hi</s>"
    assert "guide@1a2b" in request._repr_html_()


def test_a_notebook_is_told_when_it_gets_only_the_first_requests():
    shown = preview(ot.parallel(*[llm.chat("x" * 300_000)] * 10))._repr_html_()
    assert shown.count("x" * 300_000) == 4
    assert "These are the first 4." in shown


def test_a_tool_result_that_is_no_string_is_still_shown():
    message = ot.Message("tool", ot.ToolResult("c1", 12345, "add"))
    assert "12345" in str(message) and "12345" in message._repr_html_()
