"""Spans reach the real OpenTelemetry SDK under the GenAI conventions."""

import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import SpanKind, StatusCode

from onetwo_py import ot, otel
from onetwo_py.agents import converse
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import BackendError
from tests.standins import Fail, GeminiStandIn, OpenAIStandIn


@pytest.fixture
def provider():
    yield TracerProvider(shutdown_on_exit=False)
    otel.uninstrument()


@pytest.fixture
def spans(provider):
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    otel.instrument(provider)
    return exporter.get_finished_spans


def weather(city: str) -> str:
    """Tells the weather."""
    return f"secret snow in {city}"


def use_a_tool():
    FakeBackend([ot.ToolCall("weather", {"city": "secret Oslo"}, "c1"), "secret reply"]).register()
    ot.run(converse("secret question", tools=[weather]))


def test_a_request_is_a_client_span_under_the_callers_own(provider, spans):
    with OpenAIStandIn() as server, provider.get_tracer("app").start_as_current_span("handler"):
        server.script(Fail(503, retry_after=0), "Hello")
        server.backend(api="chat").register()
        reply = ot.run(llm.instruct.reply("Hi", max_tokens=50, stop="END", seed=3))
    chat, instruct, handler = spans()
    model = server.bodies[0]["model"]
    assert (chat.name, chat.kind) == (f"chat {model}", SpanKind.CLIENT)
    assert (instruct.name, instruct.kind, instruct.attributes) == (
        "instruct",
        SpanKind.INTERNAL,
        {},
    )
    assert (chat.parent, instruct.parent) == (instruct.context, handler.context)
    assert dict(chat.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": model,
        "gen_ai.request.max_tokens": 50,
        "gen_ai.request.seed": 3,
        "gen_ai.request.stop_sequences": ("END",),
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": reply.usage.input_tokens,
        "gen_ai.usage.output_tokens": reply.usage.output_tokens,
        "server.address": "127.0.0.1",
        "server.port": int(server.url.split(":")[2].partition("/")[0]),
        "onetwo.retries": 1,
    }


def test_gemini_is_known_by_its_protocol(spans):
    with GeminiStandIn() as server:
        ot.run(ot.with_backend(llm.chat("Hi"), server.backend()))
    assert spans()[0].attributes["gen_ai.provider.name"] == "gcp.gen_ai"


def test_no_text_leaves_unless_asked_for(spans):
    use_a_tool()
    with pytest.raises(Exception, match="secret"):
        ot.run(llm.instruct("secret prompt with no reply left"))
    assert "execute_tool weather" in [span.name for span in spans()]
    assert "secret" not in "".join(span.to_json() for span in spans())
    assert spans()[-1].status.status_code is StatusCode.ERROR
    assert spans()[-1].attributes["error.type"] == "NotConfiguredError"


def test_prompts_follow_the_conventions(provider, spans):
    otel.instrument(provider, prompts=True)
    use_a_tool()
    first, tool, second = (s.attributes for s in spans() if "gen_ai.operation.name" in s.attributes)
    call = {
        "type": "tool_call",
        "id": "c1",
        "name": "weather",
        "arguments": {"city": "secret Oslo"},
    }
    result = {"type": "tool_call_response", "id": "c1", "response": "secret snow in secret Oslo"}
    assert json.loads(first["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [call], "finish_reason": "tool_call"}
    ]
    assert json.loads(second["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "secret question"}]},
        {"role": "assistant", "parts": [call]},
        {"role": "tool", "parts": [result]},
    ]
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == call["arguments"]
    assert tool["gen_ai.tool.call.id"] == "c1"
    used = {name for name in (*first, *tool, *second) if name.startswith("gen_ai.")}
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}


def test_replays_are_not_counted_as_usage(spans, tmp_path):
    with ot.Cache(tmp_path / "run.db") as cache:
        FakeBackend(["Hello"], cache=cache, temperature=0).register()
        ot.run(llm.chat("Hi"))
        ot.run(llm.chat("Hi"))
    paid, replayed = (span.attributes for span in spans())
    assert paid["gen_ai.usage.input_tokens"] > 0
    assert replayed["onetwo.replayed"] and "gen_ai.usage.input_tokens" not in replayed


def test_parallel_branches_keep_their_own_parents(spans):
    FakeBackend(lambda request: BackendError("No") if "b" in request.prompt else "Yes").register()
    ot.run(ot.parallel(llm.instruct("a"), llm.instruct("b"), return_exceptions=True))
    by_id = {span.context.span_id: span for span in spans()}
    chats = [span for span in spans() if span.name == "chat fake"]
    assert [(c.status.is_ok, by_id[c.parent.span_id].status.is_ok) for c in chats] == [
        (True, True),
        (False, False),
    ]


def test_previews_and_runs_after_uninstrument_send_nothing(spans):
    FakeBackend(["Hello"]).register()
    ot.preview(llm.instruct("Hi"))
    otel.uninstrument()
    ot.run(llm.instruct("Hi"))
    assert spans() == ()
