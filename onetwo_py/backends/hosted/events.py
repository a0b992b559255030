"""Cutting a stream of bytes into server-sent events, a whole network read at a time."""

from __future__ import annotations

_FIELDS = (b":", b"event:", b"id:", b"retry:")


class EventSplitter:
    """Gives the data of each event. A body that is no stream at all comes out whole at the end."""

    def __init__(self) -> None:
        self.done = False
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._other: list[bytes] = []
        self._began = self._after_cr = False

    def feed(self, chunk: bytes) -> list[str]:
        """The events that `chunk` completes."""
        was_after_cr, self._after_cr = self._after_cr, chunk.endswith(b"\r")
        lines = (chunk.removeprefix(b"\n") if was_after_cr else chunk).splitlines()
        partial = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._partial:
            lines[0] = b"".join([*self._partial, lines[0]])
            self._partial.clear()
        if partial:
            self._partial.append(partial)
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif line:
                if not line.startswith(_FIELDS):
                    self._other.append(line)
            elif self._data:
                data = b"\n".join(self._data).decode(errors="replace").strip()
                self._data.clear()
                self._began = True
                if data == "[DONE]":
                    self.done = True
                elif data and not self.done:
                    events.append(data)
        return events

    def rest(self) -> list[str]:
        """What the body held instead of events, such as an error. Half an event is dropped."""
        self.feed(b"\r" if self._partial else b"")
        body = b"\n".join(self._other).decode(errors="replace")
        # Gemini ends a stream that fails with bare JSON.
        told = body.startswith("{") and not self.done if self._began else bool(body)
        return [body] if told and not self._data else []
