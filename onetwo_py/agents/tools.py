"""Functions that a model may call, and collections of them."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

from onetwo_py.core.errors import suggest

P = ParamSpec("P")
T = TypeVar("T")

DECIDE = "decide"
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # What every provider accepts.


class ToolSettings(TypedDict, total=False):
    """What `tool` takes."""

    name: str | None
    description: str | None
    timeout: float | None
    """Seconds, after which the model is told that the call failed."""
    loopback_name: str | None
    """The node of an `AgentBot` that follows. With `None`, the tool's value ends the turn."""
    show: Callable[[Any], str] | None
    """Writes the value for the model. By default a `str` goes as it is, and the rest as JSON."""


class Tool(Generic[P, T]):
    """A function with its `spec` and its settings. Calling it calls the function."""

    def __init__(
        self,
        fn: Callable[P, T],
        *,
        name: str | None = None,
        description: str | None = None,
        timeout: float | None = None,
        loopback_name: str | None = DECIDE,
        show: Callable[[Any], str] | None = None,
    ) -> None:
        from onetwo_py.builtins.schemas import signature_of

        if not callable(fn):
            raise TypeError(f"A tool is a function, not {fn!r:.80}. To name one, use name=.")
        if timeout is not None and not timeout > 0:
            raise ValueError(f"A tool's timeout is a number of seconds above 0, not {timeout!r}.")
        functools.update_wrapper(self, fn, updated=())
        self.fn = fn
        self.signature = signature_of(fn)
        self.spec = spec = self.signature.spec
        if name is not None or description is not None:
            described = spec.description if description is None else description
            self.spec = replace(spec, name=name or spec.name, description=described)
        if not _NAME.fullmatch(self.name):
            raise ValueError(
                f"A tool cannot be named {self.name!r}. Give it up to 64 letters, digits, _ and -, "
                "with tool(fn, name=...)."
            )
        self.timeout, self.loopback_name, self.show = timeout, loopback_name, show

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def is_terminal(self) -> bool:
        return self.loopback_name is None

    @property
    def settings(self) -> ToolSettings:
        return ToolSettings(
            name=self.name,
            description=self.spec.description,
            timeout=self.timeout,
            loopback_name=self.loopback_name,
            show=self.show,
        )

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.fn(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., T]:
        if instance is None or not inspect.isfunction(self.fn):
            return self
        return Tool(self.fn.__get__(instance, owner), **self.settings)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Tool, **self.settings), (self.fn,)

    def __repr__(self) -> str:
        return f"<tool {self.name}>"


Tools = Iterable[Callable[..., Any]]


@overload
def tool(fn: Callable[P, T], /, **settings: Unpack[ToolSettings]) -> Tool[P, T]: ...
@overload
def tool(**settings: Unpack[ToolSettings]) -> Callable[[Callable[P, T]], Tool[P, T]]: ...
def tool(fn: Any = None, /, **settings: Unpack[ToolSettings]) -> Any:
    """Gives a function, a method or a bot its settings as a tool. It stays callable.

    >>> @tool(timeout=5)
    ... def weather(city: Annotated[str, "such as Oslo"]) -> str:
    ...     '''Tells the weather now.'''
    """
    if fn is None:
        return functools.partial(tool, **settings)
    if isinstance(fn, Tool):
        return Tool(fn.fn, **(fn.settings | settings)) if settings else fn
    if hasattr(type(fn), "as_tool"):
        return fn.as_tool(**settings)
    return Tool(fn, **settings)


class ToolRegistry:
    """Tools by name. Pass it wherever `tools=` is taken, on any backend.

    >>> registry = ToolRegistry()
    >>> @registry.tool
    ... def weather(city: str) -> str: ...
    """

    def __init__(self, tools: Tools = ()) -> None:
        self._tools: dict[str, Tool[..., Any]] = {}
        if isinstance(tools, str) or not isinstance(tools, Iterable):
            raise TypeError(f"tools is a list of functions, as in tools=[f], not {tools!r:.80}.")
        for fn in tools:
            self._add(tool(fn))

    @overload
    def tool(self, fn: Callable[P, T], /, **settings: Unpack[ToolSettings]) -> Tool[P, T]: ...
    @overload
    def tool(
        self, /, **settings: Unpack[ToolSettings]
    ) -> Callable[[Callable[P, T]], Tool[P, T]]: ...
    def tool(self, fn: Any = None, /, **settings: Unpack[ToolSettings]) -> Any:
        """Like `tool`, and adds it here."""
        if fn is None:
            return functools.partial(self.tool, **settings)
        return self._add(tool(fn, **settings))

    def _add(self, new: Tool[P, T]) -> Tool[P, T]:
        held = self._tools.setdefault(new.name, new)
        if held is not new and (held.fn != new.fn or held.settings != new.settings):
            raise ValueError(
                f"Two tools are named {new.name!r}. Rename one with tool(fn, name=...)."
            )
        return new

    def __getitem__(self, name: str) -> Tool[..., Any]:
        if name not in self._tools:
            raise KeyError(f"No tool is named {name!r}. {suggest(name, self._tools)}")
        return self._tools[name]

    def __contains__(self, name: object) -> bool:
        return name in self._tools

    def __iter__(self) -> Iterator[Tool[..., Any]]:
        return iter(self._tools.values())

    def __len__(self) -> int:
        return len(self._tools)

    def __repr__(self) -> str:
        return f"<ToolRegistry: {', '.join(self._tools) or 'empty'}>"


def as_registry(tools: Tools | None) -> ToolRegistry:
    """`tools` by name. A registry stays itself, so that what is added to it later counts."""
    return tools if isinstance(tools, ToolRegistry) else ToolRegistry(tools or ())
