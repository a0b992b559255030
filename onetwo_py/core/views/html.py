"""Messages, requests and traces as HTML, for a notebook or as a page that needs no other file."""

from __future__ import annotations

import base64
import functools
import hashlib
import html
import json
from collections.abc import Iterable
from pathlib import Path

from onetwo_py.core.content import Chunk, Message, Part, Thinking, ToolCall, ToolResult
from onetwo_py.core.request import Request
from onetwo_py.core.trace_store import Table
from onetwo_py.core.tracing import Trace
from onetwo_py.core.views import text

_MAX_NOTEBOOK_CHARACTERS = 20_000_000
_MAX_CARD_CHARACTERS = 1_000_000


@functools.cache
def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def escape(value: object) -> str:
    """`value` as text, for an element or a quoted attribute."""
    return html.escape(text.printable(str(value)))


def styled(fragment: str) -> str:
    """`fragment` with the shared styles, which follow a notebook's own colours."""
    classes = "onetwo tex2jax_ignore mathjax_ignore"  # Or a notebook would typeset "$5 or $6".
    return f'<style>{_asset("content.css")}</style><div class="{classes}">{fragment}</div>'


def framed(document: str, height: int = 640) -> str:
    """A whole page inside a notebook, which can neither restyle it nor be reached by it."""
    return (
        f'<div style="height:{height}px;resize:vertical;overflow:hidden;padding-bottom:10px">'
        '<iframe sandbox="allow-scripts" title="onetwo_py" style="box-sizing:border-box;'
        'width:100%;height:100%;border:1px solid #8884;border-radius:8px" '
        f'srcdoc="{html.escape(document)}"></iframe></div>'
    )


class Page:
    """A self-contained page with any number of traces, which share what they have in common.

    >>> page = Page("Report")
    >>> page.render(f"<details><summary>First</summary>{page.embed(trace)}</details>")
    """

    def __init__(self, title: str) -> None:
        self._title, self._table = title, Table()

    def embed(self, trace: Trace) -> str:
        """The element that shows `trace`. It is drawn when it first comes into view."""
        return f'<onetwo-trace data-root="{self._table.add(trace)}"></onetwo-trace>'

    def render(self, body: str, *, css: str = "", js: str = "") -> str:
        """The document. It can fetch nothing, and no script runs but ours and `js`."""
        script = "\n".join([_asset("table.js"), _asset("detail.js"), _asset("trace.js"), js])
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        rows = json.dumps(self._table.rows, ensure_ascii=False, separators=(",", ":"))
        return _asset("page.html").format(
            title=escape(self._title),
            digest=digest,
            css=_asset("content.css") + _asset("trace.css") + css,
            body=body,
            rows=rows.replace("<", r"\u003c").encode(errors="backslashreplace").decode(),
            script=script,
        )


def trace_page(trace: Trace) -> str:
    """A page that is all one trace."""
    page = Page(f"Trace of {trace.name}")
    return page.render(page.embed(trace))


def show_trace(trace: Trace) -> str:
    """A trace for a notebook."""
    document = trace_page(trace)
    if len(document) > _MAX_NOTEBOOK_CHARACTERS:
        return (
            f"<p>This trace ({escape(trace.usage)}) is too large to keep in a notebook. Show one "
            "of its <code>.children</code>, or use <code>.save('trace.html')</code>.</p>"
        )
    return framed(document)


def show_messages(messages: Iterable[Message]) -> str:
    """Messages for a notebook."""
    return styled("".join(map(message_html, messages)))


def show_requests(requests: Iterable[Request]) -> str:
    """Requests for a notebook, each with all that the model is told."""
    return _cards(map(request_html, requests), "No requests.")


def show_changes(changes: Iterable[Iterable[str]]) -> str:
    """The lines of each change between two traces, for a notebook."""
    styles = {"@": "ot-title ot-muted", "+": "ot-text ot-added", "-": "ot-text ot-removed"}
    cards = (
        "".join(f'<div class="{styles.get(x[0], "ot-text")}">{escape(x)}</div>' for x in lines)
        for lines in changes
    )
    return _cards((f'<div class="ot-card">{card}</div>' for card in cards), "No change.")


def _cards(cards: Iterable[str], if_none: str) -> str:
    """As many cards as a notebook can draw without stalling."""
    shown: list[str] = []
    size = 0
    for card in cards:
        if size > _MAX_CARD_CHARACTERS:
            shown.append(f"These are the first {len(shown):,}. Index or print the list for more.")
            break
        shown.append(card)
        size += len(card)
    return styled("".join(shown) or if_none)


def message_html(message: Message) -> str:
    """One message, inside a `Page` or `styled`."""
    source = f' <span class="ot-source">{escape(message.source)}</span>' if message.source else ""
    return (
        f'<div class="ot-message ot-{message.role}">'
        f'<div class="ot-label">{message.role}{source}</div>'
        f"{''.join(map(_part, message.parts))}</div>"
    )


def request_html(request: Request) -> str:
    """One request, inside a `Page` or `styled`."""
    if text.is_chat(request):
        blocks = list(map(message_html, request.messages))
    elif request.formatted is not None:
        blocks = [_box("prompt", _text(request.formatted))]
    else:
        blocks = [_box("prompt", "".join(map(_part, m.parts))) for m in request.messages]
    blocks += [_box(label, _text(value), "setting") for label, value in text.settings_of(request)]
    if request.body is not None:
        body = text.write_json(request.body, indent=2)
        blocks.append(f"<details><summary>Wire body</summary>{_text(body)}</details>")
    title = f"<b>{escape(request.builtin)}</b> → {escape(request.model)}"
    title += escape(text.origin_of(request))
    return f'<div class="ot-card"><div class="ot-title">{title}</div>{"".join(blocks)}</div>'


def _box(label: str, inner: str, kind: str = "prompt") -> str:
    heading = f'<div class="ot-label">{escape(label)}</div>'
    return f'<div class="ot-message ot-{kind}">{heading}{inner}</div>'


def _text(value: object) -> str:
    body, marks = text.split_end(str(value))
    end = f'<span class="ot-space" title="Whitespace at the end">{marks}</span>' if marks else ""
    return f'<div class="ot-text">{escape(body)}{end}</div>'


def _part(part: Part) -> str:
    match part:
        case Thinking():
            return _box("thinking", _text(part.text), "thinking")
        case ToolCall():
            return _box(f"call {part.name}", _text(part.arguments_json), "call")
        case ToolResult(is_error=True):
            return _box(f"error from {part.name}", _text(part.content), "error")
        case ToolResult():
            return _box(f"result of {part.name}", _text(part.content), "call")
        case Chunk(bytes(data), kind) if kind.startswith("image/"):
            source = f"data:{escape(kind)};base64,{base64.b64encode(data).decode()}"
            return f'<img alt="{escape(part)}" src="{source}">'
    return _text(str(part))
