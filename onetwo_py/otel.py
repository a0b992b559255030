"""Sending spans to OpenTelemetry, under its conventions for generative AI."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from onetwo_py import __version__
from onetwo_py.builtins import llm
from onetwo_py.core import tracing
from onetwo_py.core.content import Message, Part, Reply, Thinking, ToolCall, ToolResult
from onetwo_py.core.dispatch import previewing
from onetwo_py.core.extras import require
from onetwo_py.core.request import Request
from onetwo_py.core.views.text import write_json

Attributes = dict[str, Any]

_OPERATIONS = {"chat": "chat", "generate_text": "text_completion", "embed": "embeddings"}
_CLIENTS = frozenset({*_OPERATIONS, "score_text"})
_SETTINGS = "temperature", "max_tokens", "top_p", "top_k", "seed"
_PROVIDERS = {
    "api.openai.com": "openai",
    "openai.azure.com": "azure.ai.openai",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    "api.anthropic.com": "anthropic",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral_ai",
    "api.x.ai": "x_ai",
}


def instrument(tracer_provider: Any = None, *, prompts: bool = False) -> None:
    """Sends every span in the process to `tracer_provider`, or to the global one.

    Only with `prompts` do spans carry text: messages, tools' arguments and results, and the
    messages of errors, which may quote a prompt. A second call replaces the first.

    >>> otel.instrument(prompts=True)
    """
    exporter = _Exporter(tracer_provider, prompts)
    uninstrument()
    tracing.watchers.append(exporter)


def uninstrument() -> None:
    """Stops sending spans."""
    tracing.watchers[:] = [w for w in tracing.watchers if not isinstance(w, _Exporter)]


class _Exporter:
    def __init__(self, provider: Any, prompts: bool) -> None:
        self._api = require("opentelemetry.trace", "otel")
        self._context = require("opentelemetry.context", "otel")
        self._tracer = self._api.get_tracer("onetwo_py", __version__, provider)
        self._prompts = prompts

    @contextmanager
    def __call__(self, trace: tracing.Trace) -> Iterator[None]:
        if previewing.get():
            yield
            return
        # The kind is fixed at the start, before any request: a slot's default only goes lower.
        asks = trace.name in _CLIENTS and getattr(llm, trace.name).is_configured
        kinds = self._api.SpanKind
        span = self._tracer.start_span(trace.name, kind=kinds.CLIENT if asks else kinds.INTERNAL)
        token = self._context.attach(self._api.set_span_in_context(span))
        try:
            yield
            if span.is_recording():
                self._describe(span, trace)
        finally:
            self._context.detach(token)
            span.end()

    def _describe(self, span: Any, trace: tracing.Trace) -> None:
        found: Attributes = {}
        if request := trace.request:
            found = _about_request(request) | _about_reply(request, trace.reply)
            span.update_name(f"{found['gen_ai.operation.name']} {request.model}")
        elif trace.call_id is not None:
            found = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": trace.name,
                "gen_ai.tool.type": "function",
                "gen_ai.tool.call.id": trace.call_id or None,
            }
            span.update_name(f"execute_tool {trace.name}")
        if trace.retries:
            found["onetwo.retries"] = len(trace.retries)
        if self._prompts:
            found |= {name: write_json(value) for name, value in _content(trace).items()}
        if trace.error and (kind := trace.error.partition(":")[0]) != "CancelledError":
            found["error.type"] = kind
            span.set_status(self._api.StatusCode.ERROR, trace.error if self._prompts else kind)
        span.set_attributes({name: value for name, value in found.items() if value is not None})


def _about_request(request: Request) -> Attributes:
    url = urlsplit(request.endpoint if "://" in request.endpoint else "")
    host, options = url.hostname, request.options
    if host is None or request.body is None:
        provider = host or request.endpoint.partition(" ")[0] or "custom"
    else:  # An unknown server goes by the protocol that it speaks.
        protocol = "openai" if "model" in request.body else "gcp.gen_ai"
        provider = next((name for end, name in _PROVIDERS.items() if host.endswith(end)), protocol)
    return {
        "gen_ai.operation.name": _OPERATIONS.get(request.builtin, request.builtin),
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": request.model,
        "gen_ai.request.stop_sequences": options.get("stop"),
        "gen_ai.request.stream": request.stream or None,
        "gen_ai.output.type": "json" if "schema" in options else None,
        "server.address": host,
        "server.port": host and (url.port or (443 if url.scheme == "https" else 80)),
        **{f"gen_ai.request.{name}": options.get(name) for name in _SETTINGS},
    }


def _about_reply(request: Request, reply: Reply | None) -> Attributes:
    if reply is None:
        return {}
    found: Attributes = {}
    if reply.value is None:
        found["gen_ai.response.finish_reasons"] = [reply.finish_reason]
    if reply.cached:  # Dashboards add up `gen_ai.usage`, and a replay cost nothing.
        return found | {"onetwo.replayed": True, "onetwo.replayed_tokens": reply.usage.total_tokens}
    if reply.usage.total_tokens:
        found["gen_ai.usage.input_tokens"] = reply.usage.input_tokens
        if request.builtin != "embed":
            found["gen_ai.usage.output_tokens"] = reply.usage.output_tokens
    return found


def _content(trace: tracing.Trace) -> Attributes:
    if not (request := trace.request):
        if trace.call_id is None:
            return {}
        result = {} if trace.error else {"gen_ai.tool.call.result": trace.output}
        return {"gen_ai.tool.call.arguments": trace.inputs, **result}
    found: Attributes = {"gen_ai.input.messages": [_message(m) for m in request.messages]}
    if request.tools:
        found["gen_ai.tool.definitions"] = [
            {"type": "function", **dataclasses.asdict(tool)} for tool in request.tools
        ]
    if (reply := trace.reply) and reply.value is None and reply.finish_reason != "error":
        reason = {"tool_calls": "tool_call", "context": "length"}.get(reply.finish_reason)
        ending = {"finish_reason": reason or reply.finish_reason}
        found["gen_ai.output.messages"] = [_message(reply.message) | ending]
    return found


def _message(message: Message) -> Attributes:
    return {"role": message.role, "parts": [_part(part) for part in message.parts]}


def _part(part: Part) -> Attributes:
    match part:
        case Thinking():
            return {"type": "reasoning", "content": part.text}
        case ToolCall(name, arguments, call_id):
            return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}
        case ToolResult():
            return {"type": "tool_call_response", "id": part.call_id, "response": part.content}
    return {"type": "text", "content": str(part)}  # Media are only named, to keep a span small.
