"""What a turn can be told, wherever it is started from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from onetwo_py.agents.calls import ReadyCall
from onetwo_py.agents.tools import Tools, as_registry
from onetwo_py.builtins.formatting import Formatter
from onetwo_py.builtins.options import Options, ToolLike
from onetwo_py.core.errors import OptionError, suggest


class LoopSettings(Options, total=False):
    """The options of each request, and the rules of the loop."""

    tool_choice: str | ToolLike | None
    """"auto", "none", or for the first request only, "required" or a tool."""
    max_llm_requests: int
    max_attempts: int
    """How many of those requests may go on a `response_format`."""
    method: Literal["schema", "tool", "prompt"] | None
    """How to ask for a `response_format`, as in `generate_object`."""
    on_tool_error: Literal["report", "raise"]
    approve: Callable[[ReadyCall], object] | None
    """Sees each valid call before any runs. Gives True, or to refuse, False or the reason."""
    objects: Mapping[str, Any] | None
    """What `return_object_to_user` may give, by name."""
    formatter: Formatter | None


class Settings(LoopSettings, total=False):
    """The same, with the tools."""

    tools: Tools | None


_KNOWN = frozenset({*Settings.__annotations__, "response_format"})


def checked(given: Mapping[str, Any], others: Iterable[str] = ()) -> dict[str, Any]:
    """A copy of `given` with its tools registered, or an error before anything is sent.

    `others` are the names that the caller took for itself, to suggest for a misspelling.
    """
    for name in given.keys() - _KNOWN:
        raise OptionError(f"There is no setting {name!r}. {suggest(name, _KNOWN.union(others))}")
    for name in ("max_llm_requests", "max_attempts"):
        if not isinstance(count := given.get(name, 1), int) or count < 1:
            raise ValueError(f"{name} is a whole number from 1 up, not {count!r}.")
    if (mode := given.get("on_tool_error", "report")) not in ("report", "raise"):
        raise ValueError(f"on_tool_error is 'report' or 'raise', not {mode!r}.")
    if (approve := given.get("approve")) is not None and not callable(approve):
        raise TypeError(f"approve is a function of the call, not {approve!r:.80}.")
    return {**given, "tools": as_registry(given.get("tools"))}


def merged(standing: Mapping[str, Any], call: Mapping[str, Any]) -> dict[str, Any]:
    """A call's `checked` settings over a bot's. Its tools are added, for this call alone."""
    own, more = standing["tools"], call["tools"]
    tools = as_registry([*own, *more]) if own and more else own or more
    return {**standing, **call, "tools": tools}
