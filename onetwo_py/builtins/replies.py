"""Finishing a model's raw text, whole or as it streams, so that the two agree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from onetwo_py.core.content import Chunk, Reply, Thinking, ToolCall
from onetwo_py.core.errors import TruncatedError
from onetwo_py.core.streaming import Event, Sink, TextEvent, ThinkingEvent, ToolCallEvent

_THINK, _THINK_END = "<think>", "</think>"


def with_text(reply: Reply, text: str) -> Reply:
    """`reply` with other text, in the place of the first and with its provider data."""
    if text == reply.text:
        return reply
    parts, unplaced = [], text
    for part in reply.message.parts:
        if isinstance(part, Chunk) and part.is_text:
            part, unplaced = replace(part, content=unplaced), ""
            if not part.content and not part.opaque:
                continue
        parts.append(part)
    return reply.with_parts([*parts, unplaced])


def separate_thinking(reply: Reply) -> Reply:
    """Moves an opening `<think>` block out of the answer."""
    text = reply.text.lstrip()
    if not text.startswith(_THINK):
        return reply
    thinking, _, answer = text.removeprefix(_THINK).partition(_THINK_END)
    return reply.with_parts([Thinking(thinking), *with_text(reply, answer.lstrip()).message.parts])


def cut_at_stop(reply: Reply, stops: Sequence[str]) -> Reply:
    """Ends the text where a model that honoured `stops` would have."""
    end = _first_stop(reply.text, stops)
    if end is None:
        return reply
    return replace(with_text(reply, reply.text[:end]), finish_reason="stop")


def _first_stop(text: str, stops: Sequence[str]) -> int | None:
    return min((index for stop in stops if (index := text.find(stop)) >= 0), default=None)


def check_complete(reply: Reply, options: Mapping[str, Any]) -> Reply:
    """Refuses a reply that was cut short, unless it is plain text cut at the caller's own cap."""
    if reply.finish_reason not in ("length", "context"):
        return reply
    cap, written = options.get("max_tokens"), reply.usage.output_tokens
    # Some servers say "length" for a full context too; a count far below the cap gives that away.
    if reply.finish_reason == "context" or (cap and 0 < written < cap / 2 - 64):
        problem = "when the model's context was full. Shorten the prompt."
    elif cap is None:
        problem = "by the model's own limit. Set max_tokens to allow more, or to accept a cut."
    elif reply.tool_calls or "schema" in options:
        problem = f"inside an object or a tool call, at max_tokens={cap}. Raise it."
    elif not reply.text:
        problem = f"before any answer, at max_tokens={cap}. Raise it: thinking counts against it."
    else:
        return reply
    raise TruncatedError(f"The reply was cut off {problem} What arrived is in .text.", reply)


def with_call_ids(reply: Reply, history: object) -> Reply:
    """Names the calls that came with no id, the same way each time."""
    if all(call.id for call in reply.tool_calls):
        return reply
    turn = len(history) if isinstance(history, list) else 1
    return reply.with_parts(
        replace(part, id=f"call_{turn}_{n}") if isinstance(part, ToolCall) and not part.id else part
        for n, part in enumerate(reply.message.parts)
    )


class Delivery:
    """A sink that notes what has passed, so that the rest of a reply can follow at the end."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._text = self._thinking = 0

    def __call__(self, event: Event) -> None:
        if type(event) is TextEvent:
            self._text += len(event.text)
        elif type(event) is ThinkingEvent:
            self._thinking += len(event.text)
        elif type(event) is ToolCallEvent:
            return  # A layer above may still change the calls, so the last to finish sends them.
        self._sink(event)

    def finish(self, reply: Reply) -> None:
        if thinking := reply.thinking[self._thinking :]:
            self._sink(ThinkingEvent(thinking))
        if text := reply.text[self._text :]:
            self._sink(TextEvent(text))
        for call in reply.tool_calls:
            self._sink(ToolCallEvent(call))


class Holdback:
    """A sink that passes only text which is sure to be in the finished reply.

    It sends an opening `<think>` block as thinking, and nothing from the first of `stops` on.
    With `strip_start` it drops leading whitespace, and with `strip_end` it holds back trailing.
    """

    def __init__(
        self,
        sink: Sink,
        stops: Sequence[str],
        *,
        strip_start: bool = False,
        strip_end: bool = False,
    ) -> None:
        self._sink, self._stops = sink, stops
        self._strip_start, self._strip_end = strip_start, strip_end
        self._plain = not (stops or strip_start or strip_end)
        self._held = ""
        self._step = self._opening

    def __call__(self, event: Event) -> None:
        if type(event) is not TextEvent or (self._plain and self._step == self._answering):
            self._sink(event)
        else:
            self._held += event.text
            self._step()

    def _opening(self) -> None:
        text = self._held.lstrip()
        if text.startswith(_THINK):
            self._held, self._step = text.removeprefix(_THINK), self._thinking
        elif _THINK.startswith(text):
            return
        else:
            self._step = self._answering
        self._step()

    def _thinking(self) -> None:
        thinking, closed, rest = self._held.partition(_THINK_END)
        sure = len(thinking) if closed else _before_partial(thinking, [_THINK_END])
        if sure:
            self._sink(ThinkingEvent(thinking[:sure]))
        self._held = rest if closed else thinking[sure:]
        if closed:
            self._step = self._skipping
            self._step()

    def _skipping(self) -> None:
        self._held = self._held.lstrip()
        if self._held:
            self._step = self._answering
            self._step()

    def _answering(self) -> None:
        sure = _before_partial(self._held, self._stops)
        if (stop := _first_stop(self._held, self._stops)) is not None and stop <= sure:
            sure, self._step = stop, self._stopped
        text = self._held[:sure].rstrip() if self._strip_end else self._held[:sure]
        self._held = self._held[len(text) :]
        if text := text.lstrip() if self._strip_start else text:
            self._strip_start = False
            self._sink(TextEvent(text))

    def _stopped(self) -> None:
        self._held = ""


def _before_partial(text: str, markers: Sequence[str]) -> int:
    """How much of `text` comes before an ending that might grow into one of `markers`."""
    longest = max(map(len, markers), default=0)
    for start in range(max(len(text) - longest + 1, 0), len(text)):
        if any(marker.startswith(text[start:]) for marker in markers):
            return start
    return len(text)
