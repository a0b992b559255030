"""The options of a call to a model, and the checks that make them ready for a request."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict

from onetwo_py.core.content import ToolSpec
from onetwo_py.core.errors import suggest


class Options(TypedDict, total=False):
    """What any generating builtin takes. `None` is the same as leaving an option out."""

    temperature: float | None
    max_tokens: int | None
    stop: str | Sequence[str] | None
    top_p: float | None
    top_k: int | None
    seed: int | None
    reasoning_effort: str | None
    logprobs: bool | None
    extra: Mapping[str, Any] | None
    """A provider's own fields, added to the request as they are."""


OPTIONS = frozenset(Options.__annotations__)
_NUMBERS = {"temperature": float, "top_p": float, "max_tokens": int, "top_k": int, "seed": int}
TOOL_MODES = ("auto", "none", "required")

ToolLike = ToolSpec | Mapping[str, Any] | Callable[..., Any]


def settle(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are set, each in its one form: lists of stops and specs, a JSON schema."""
    options = {name: value for name, value in given.items() if value is not None}
    if options.get("logprobs") is False:
        del options["logprobs"]
    if "stop" in options:
        stop = options.pop("stop")
        if stops := [stop] if isinstance(stop, str) else list(stop):
            if not all(isinstance(text, str) and text for text in stops):
                raise ValueError(f"A stop sequence is a str that is not empty, but got {stop!r}.")
            options["stop"] = stops
    for name in options.keys() & _NUMBERS:  # So that 0, 0.0 and numpy's 0 are one request.
        value, kind = options[name], _NUMBERS[name]
        if not hasattr(value, f"__{'index' if kind is int else 'float'}__"):
            raise ValueError(f"{name} must be a {'whole ' * (kind is int)}number, not {value!r}.")
        options[name] = kind(value)
    if options.get("max_tokens", 1) < 1:
        raise ValueError(f"max_tokens must be at least 1, not {options['max_tokens']}.")
    if not isinstance(options.get("schema", {}), Mapping):
        from onetwo_py.builtins import schemas

        options["schema"] = schemas.shape_of(options["schema"]).schema
    if "tools" in options or "tool_choice" in options:
        options |= _settle_tools(options.pop("tools", ()), options.pop("tool_choice", None))
    return options


def _settle_tools(tools: Sequence[ToolLike], choice: Any) -> dict[str, Any]:
    if not isinstance(tools, Iterable) or isinstance(tools, Mapping):
        raise TypeError(f"tools is a list, as in tools=[f], not {tools!r:.80}.")
    specs = [tool if type(tool) is ToolSpec else _spec_of(tool) for tool in tools]
    names = [spec.name for spec in specs]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"Two tools are named {twice!r}. Give one another name.")
    if isinstance(choice, Mapping):
        choice = choice.get("function", choice).get("name")
    elif choice is not None and not isinstance(choice, str):
        choice = _spec_of(choice).name
    if not specs and choice in (None, "auto", "none"):
        return {}
    if not specs:
        raise ValueError(f"tool_choice={choice!r} needs tools to choose from. Pass tools=[...].")
    if choice not in (None, *TOOL_MODES, *names):
        raise ValueError(f"No tool is named {choice!r}. {suggest(choice, [*TOOL_MODES, *names])}")
    return {"tools": specs} if choice is None else {"tools": specs, "tool_choice": choice}


def _spec_of(tool: Any) -> ToolSpec:
    if isinstance(spec := getattr(tool, "spec", tool), ToolSpec):
        return spec
    if isinstance(tool, Mapping):
        fields = tool.get("function", tool)
        parameters = fields.get("parameters", {"type": "object", "properties": {}})
        return ToolSpec(fields["name"], fields.get("description", ""), parameters)
    from onetwo_py.builtins import schemas

    return schemas.signature_of(tool).spec
