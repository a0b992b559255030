"""Which prompts and replies changed between two runs."""

from __future__ import annotations

import difflib
import functools
import operator
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import compress, count

from onetwo_py.core.request import Request
from onetwo_py.core.tracing import Trace
from onetwo_py.core.views import text

_CONTEXT = 2


@dataclass(frozen=True, slots=True, repr=False)
class Change:
    """A request's span in each run. One is `None` where only the other run made the request."""

    path: str
    before: Trace | None
    after: Trace | None

    @property
    def request_changed(self) -> bool:
        """Whether the model, the prompt, the tools, the schema or an option differs."""
        return _asked(self.before) != _asked(self.after)

    @property
    def reply_changed(self) -> bool:
        return _answered(self.before) != _answered(self.after)

    def lines(self) -> Iterator[str]:
        """A heading for each side that changed, then its difference."""
        verb = "added" if not self.before else "removed" if not self.after else "changed"
        for side, write in (("request", _asked), ("reply", _answered)):
            if (before := write(self.before)) != (after := write(self.after)):
                yield f"@ {text.printable(self.path)}: {side} {verb}"
                yield from difference(before, after)

    def __repr__(self) -> str:
        return "\n".join(self.lines())


class Diff(list[Change]):
    """The changes between two runs. It is empty if they asked, and were told, the same."""

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self)) or "No request or reply changed."

    def _repr_html_(self) -> str:
        from onetwo_py.core.views.html import show_changes

        return show_changes(change.lines() for change in self)


def difference(before: str, after: str) -> Iterator[str]:
    """The lines that differ, marked `-` and `+`, with a few around them."""
    old, new = (side.split("\n") if side else [] for side in (before, after))
    for _ in ("start", "end"):  # What both share there would only slow difflib down.
        shared = next(compress(count(), map(operator.ne, old, new)), min(len(old), len(new)))
        old, new = (side[max(shared - _CONTEXT, 0) :][::-1] for side in (old, new))
    for index, line in enumerate(difflib.unified_diff(old, new, n=_CONTEXT, lineterm="")):
        if line.startswith("@@") and index > 2:
            yield "  …"
        elif index > 2:  # Else a change in a line's trailing spaces would look like none.
            yield f"{line[0]} " + "".join(text.split_end(line[1:]))


def _asked(span: Trace | None) -> str:
    return text.write_request(span.request, exact=True) if span and span.request else ""


def _answered(span: Trace | None) -> str:
    return text.write_outcome(span) if span else ""


@dataclass(eq=False)
class _Call:
    """A request's span, with those that hold it from the root down."""

    spans: tuple[Trace, ...]
    asked: int
    answered: int

    @functools.cached_property
    def path(self) -> str:
        return " > ".join(span.name for span in self.spans[1:] or self.spans)

    @property
    def said(self) -> tuple[int, int]:
        return self.asked, self.answered

    def place(self, depth: int) -> Hashable:
        return self.path, *(text.brief(list(span.inputs.values())) for span in self.spans[:depth])


def _mark(request: Request, known: dict[int, int]) -> int:
    """A hash of how a request reads. A chat repeats its messages, so each is written only once."""
    if not text.is_chat(request):
        return hash(text.write_request(request, exact=True))
    for message in request.input:
        if id(message) not in known:
            known[id(message)] = hash(
                text.write_request(Request("chat", "", [message]), exact=True)
            )
    rest = text.write_request(replace(request, input=[]))
    return hash((rest, *map(known.get, map(id, request.input))))


def _calls(trace: Trace) -> Iterator[_Call]:
    known: dict[int, int] = {}
    stack: list[tuple[Trace, ...]] = [(trace,)]
    while stack:
        spans = stack.pop()
        if request := spans[-1].request:
            yield _Call(spans, _mark(request, known), hash(_answered(spans[-1])))
        stack += [(*spans, child) for child in reversed(spans[-1].children)]


def diff(before: Trace, after: Trace) -> Diff:
    """Pairs requests by what they say, then by where they were made, whatever their order."""
    old, new = list(_calls(before)), list(_calls(after))
    partners: dict[_Call, _Call] = {}
    deepest = max((len(call.spans) for call in old), default=0)
    keys: list[Callable[[_Call], Hashable]] = [lambda call: call.said, lambda call: call.asked]
    keys += [functools.partial(_Call.place, depth=depth) for depth in range(deepest, -1, -1)]
    for key in keys:
        waiting: dict[Hashable, deque[_Call]] = defaultdict(deque)
        for call in old:
            waiting[key(call)].append(call)
        for call in new:
            if call not in partners and (queue := waiting.get(key(call))):
                partners[call] = queue.popleft()
        taken = set(partners.values())
        if not (old := [call for call in old if call not in taken]) or len(partners) == len(new):
            break
    changes = Diff()
    for call in new:
        if not (partner := partners.get(call)) or partner.said != call.said:
            changes.append(
                Change(call.path, partner.spans[-1] if partner else None, call.spans[-1])
            )
    changes += [Change(call.path, call.spans[-1], None) for call in old]
    return changes
