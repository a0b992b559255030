"""Messages, requests and traces as plain text."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

from onetwo_py.core.content import Message, Part, Thinking, ToolCall, ToolResult

if TYPE_CHECKING:
    from onetwo_py.core.request import Request
    from onetwo_py.core.tracing import Trace

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 70


def write_messages(messages: Iterable[Message]) -> str:
    """Each message in full, under its role."""
    return "\n\n".join(f"[{m.role}]\n" + "\n".join(map(_write_part, m.parts)) for m in messages)


def _write_part(part: Part) -> str:
    match part:
        case Thinking():
            return f"<thinking> {part.text}"
        case ToolCall():
            return f"<call {part.name}> {part.arguments_json}"
        case ToolResult():
            return f"<{'error from' if part.is_error else 'result of'} {part.name}> {part.content}"
    return str(part)


def write_request(request: Request) -> str:
    """A request's whole prompt, under a line that says where it goes."""
    return f"── {request.builtin} → {request.model}\n{request.prompt}"


def write_trace(trace: Trace) -> str:
    """A trace as a tree, a line for each span."""
    lines, stack = [], [(trace, "", "")]
    while stack:
        span, lead, indent = stack.pop()
        inputs = ", ".join(f"{name}={_brief.repr(value)}" for name, value in span.inputs.items())
        outcome = f"✗ {span.error}" if span.error else f"→ {_brief.repr(span.output)}"
        lines.append(f"{lead}{span.name}({inputs}) {outcome}  [{span.duration * 1000:,.0f} ms]")
        for child in reversed(span.children):
            last = child is span.children[-1]
            stack.append(
                (child, indent + ("└─ " if last else "├─ "), indent + ("   " if last else "│  "))
            )
    return "\n".join(lines)
