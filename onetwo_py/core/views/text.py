"""Messages, requests and traces as text for a terminal."""

from __future__ import annotations

import json
import re
import reprlib
import zlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from onetwo_py.core.content import (
    Chunk,
    Message,
    Part,
    Reply,
    Thinking,
    ToolCall,
    ToolResult,
    ToolSpec,
)

if TYPE_CHECKING:
    from onetwo_py.core.request import Request
    from onetwo_py.core.tracing import Trace

# Controls other than tab and newline, overrides of the writing direction, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SPACE_MARKS = {" ": "·", "\n": "↵", "\t": "⇥", "\r": "␍"}
_BRIEF = 60


def printable(text: str) -> str:
    r"""`text` with whatever a terminal would obey spelt out, as in `\x1b`."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def split_end(text: str) -> tuple[str, str]:
    """`text` without the whitespace at its end, and a visible mark for each character of that."""
    body = text.rstrip()
    return body, "".join(_SPACE_MARKS.get(c) or ascii(c)[1:-1] for c in text[len(body) :])


def safe_repr(value: object) -> str:
    """`repr`, even of an object whose own fails."""
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _shown(text: str) -> str:
    body, marks = split_end(text)
    return printable(body) + marks


def write_messages(messages: Iterable[Message]) -> str:
    """Each message under its role, with its text exactly as it is."""
    return "\n\n".join(f"[{m.role}]\n{_write_content(m)}" for m in messages)


def write_message(message: Message, *, source: bool = True) -> str:
    """A message that is fit to print, with the template that wrote it."""
    origin = f" from {printable(message.source)}" if source and message.source else ""
    return f"[{message.role}]{origin}\n{_shown(_write_content(message))}"


def _write_content(message: Message) -> str:
    content = message.content
    return content if isinstance(content, str) else "\n".join(map(_write_part, content))


def _write_part(part: Part) -> str:
    match part:
        case Thinking():
            return f"<thinking> {part.text}"
        case ToolCall():
            return f"<call {part.name}> {part.arguments_json}"
        case ToolResult():
            return f"<{'error from' if part.is_error else 'result of'} {part.name}> {part.content}"
    return str(part)


def is_chat(request: Request) -> bool:
    """Whether the model is sent messages, and no text that was made of them."""
    return request.formatted is None and request.builtin == "chat"


def origin_of(request: Request) -> str:
    """The templates behind a formatted prompt, whose messages cannot each show their own."""
    sources = () if is_chat(request) else dict.fromkeys(m.source for m in request.messages)
    return "".join(f", from {source}" for source in sources if source)


def settings_of(request: Request) -> Iterator[tuple[str, str]]:
    """A label and a text for all that a model is told besides the prompt."""
    for tool in request.tools:
        yield f"tool {tool.name}", f"{tool.description}\n{write_json(tool.parameters)}".lstrip()
    if request.schema is not None:
        yield "schema", write_json(request.schema)
    rest = sorted(request.options.keys() - {"tools", "schema"})
    if rest:
        yield "options", ", ".join(f"{name}={safe_repr(request.options[name])}" for name in rest)


def write_json(data: Any, indent: int | None = None) -> str:
    """`data` as JSON, or as near as it comes."""
    try:
        return json.dumps(data, indent=indent, ensure_ascii=False, default=safe_repr)
    except (TypeError, ValueError, RecursionError):  # Such as a key that is no string.
        return json.dumps(safe_repr(data), ensure_ascii=False)


def write_request(request: Request, *, exact: bool = False) -> str:
    """All that a request tells the model, under a line that says where it goes.

    `exact` is for comparing: media get a checksum, and templates, which are never sent, no mention.
    """
    if is_chat(request):
        prompt = "\n\n".join(write_message(m, source=not exact) for m in request.messages)
    else:
        prompt = _shown(request.prompt)
    settings = [printable(f"── {label}: {text}") for label, text in settings_of(request)]
    origin = "" if exact else origin_of(request)
    if exact:
        parts = [p for m in request.messages if type(m.content) is tuple for p in m.content]
        media = [p.content for p in parts if type(p) is Chunk and type(p.content) is bytes]
        settings += [f"── media: checksum {zlib.crc32(data):08x}" for data in media]
    return "\n".join(
        [printable(f"── {request.builtin} → {request.model}{origin}"), prompt, *settings]
    )


def write_outcome(span: Trace) -> str:
    """The whole reply to a span's request, or its error."""
    if span.error or not (reply := span.reply):
        return printable(f"✗ {span.error or 'No reply yet.'}")
    if reply.value is not None:
        return printable(safe_repr(reply.value))
    return _shown(_write_content(reply.message))


class _Brief(reprlib.Repr):
    """A value on part of a line. `reprlib` finds each method by the name of the value's type."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxlist, self.maxtuple, self.maxdict = 3, 3, 3, 3
        self.maxother = _BRIEF

    def repr_str(self, text: str, level: int) -> str:
        return repr(text if len(text) <= _BRIEF else text[: _BRIEF - 1] + "…")

    def repr_list(self, items: list[Any], level: int) -> str:
        if len(items) > 2 and type(items[0]) is Message:  # In a history, the last turn is news.
            return f"[{len(items) - 1} earlier, {self.repr1(items[-1], level)}]"
        return super().repr_list(items, level)

    def repr_Message(self, message: Message, level: int) -> str:
        origin = f" from {message.source}" if message.source else ""
        return f"{message.role}{origin}: {self._parts(message, level)}"

    def repr_ToolSpec(self, tool: ToolSpec, level: int) -> str:
        return tool.name

    def repr_Reply(self, reply: Reply, level: int) -> str:
        return self._parts(reply.message, level)

    def _parts(self, message: Message, level: int) -> str:
        shown = [self.repr_str(message.text, level)] if message.text else []
        for part in message.parts:
            if isinstance(part, ToolCall):
                shown.append(f"{part.name}({self.repr1(part.arguments, level)})")
            elif isinstance(part, Chunk) and not part.is_text:
                shown.append(str(part))
        return " + ".join(shown) or "''"


_brief = _Brief()


def brief(value: object) -> str:
    """Any value, in a few words."""
    try:
        return _brief.repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def write_duration(seconds: float) -> str:
    return f"{seconds * 1000:,.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"


def write_trace(trace: Trace) -> str:
    """A trace as a tree, a line for each span, and then what it used."""
    lines, stack = [], [(trace, "", "")]
    while stack:
        span, lead, indent = stack.pop()
        lines.append(lead + printable(_write_span(span)).replace("\n", r"\n"))
        for place, child in enumerate(reversed(span.children)):
            branch, under = ("├─ ", "│  ") if place else ("└─ ", "   ")
            stack.append((child, indent + branch, indent + under))
    if (usage := trace.usage).requests:
        lines.append(str(usage))
    return "\n".join(lines)


def _write_span(span: Trace) -> str:
    inputs = ", ".join(f"{name}={brief(value)}" for name, value in span.inputs.items())
    outcome = f"✗ {span.error}" if span.error else f"→ {brief(span.output)}"
    notes = [write_duration(span.duration)]
    if span.request:
        notes.append(span.request.model)
    if reply := span.reply:
        if reply.usage.total_tokens:
            notes.append(f"{reply.usage.input_tokens:,}+{reply.usage.output_tokens:,} tokens")
        if reply.cached:
            notes.append("replayed")
        if reply.finish_reason in ("length", "context"):
            notes.append("cut short")
    if span.retries:
        notes.append(f"retried {len(span.retries)}×")
    return f"{span.name}({inputs}) {outcome}  [{', '.join(notes)}]"
