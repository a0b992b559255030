"""A slot: a declared signature, whose implementation is looked up each time that it runs."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, ParamSpec, TypeVar, overload

from onetwo_py.core import registry, tracing
from onetwo_py.core.errors import OptionError, suggest
from onetwo_py.core.executing import Executable, resolve

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
Args = tuple[Any, ...]
Kwargs = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Binding:
    """What a slot holds."""

    impl: Callable[..., Any]
    takes: frozenset[str] | None
    """The keywords that `impl` takes, or `None` for any."""
    defaults: Mapping[str, Any]
    updates: Mapping[str, Any]
    """The defaults from `update`, which outlast a change of backend."""
    is_default: bool = False
    native: frozenset[str] | None = None
    """For a backend, the options that it honours itself."""


def _keywords(fn: Callable[..., Any]) -> tuple[frozenset[str], bool]:
    """The names that `fn` takes by keyword, and whether it takes any other too."""
    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):  # A C function, such as `str.upper`.
        return frozenset(), False
    named = (p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
    return frozenset(named), any(p.kind is p.VAR_KEYWORD for p in parameters)


class Builtin(Generic[P, T]):
    """A configurable function. The declaration gives its signature and its default behaviour.

    An implementation gets the required arguments by position, and by keyword those others that
    were set and that it takes.
    """

    def __init__(self, declaration: Callable[P, Any]) -> None:
        functools.update_wrapper(self, declaration, updated=())
        self.name: str = declaration.__name__
        self.default: Callable[P, Any] = declaration
        self._signature = inspect.signature(declaration)
        parameters = self._signature.parameters.values()
        self._required = [
            p.name for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD
        ]
        names, self._open = _keywords(declaration)
        self._options = names.difference(self._required)
        self._unconfigured = self._bind(declaration, {})

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Executable[T]:
        return self._defer(self._run, args, kwargs)

    def configure(self, impl: Callable[..., Any], /, **defaults: Any) -> None:
        """Uses `impl` from now on, with `defaults` for what a call leaves unset."""
        if not callable(impl):
            raise TypeError(
                f"`{self.name}` needs a function, not {impl!r:.80}. "
                "For a fixed answer use `lambda prompt: ...`; for a backend, its register()."
            )
        self._check(defaults, impl)
        registry.change({self: self._bind(impl, defaults)})

    def update(self, /, **defaults: Any) -> None:
        """Changes defaults and keeps the implementation. They outlast a backend's `register`."""
        held = self._binding()
        self._check(defaults, held.impl)
        merged, updates = {**held.defaults, **defaults}, {**held.updates, **defaults}
        registry.change({self: replace(held, defaults=merged, updates=updates)})

    def reset(self) -> None:
        """Goes back to the default implementation, with no defaults set."""
        registry.change({self: self._unconfigured})

    @contextmanager
    def override(self, impl: Callable[..., Any], /, **defaults: Any) -> Iterator[None]:
        """A `RegistryContext` in which this slot is configured with `impl`."""
        with registry.RegistryContext():
            self.configure(impl, **defaults)
            yield

    @property
    def is_configured(self) -> bool:
        """Whether anything but the default fills this slot here."""
        return not self._binding().is_default

    def supports(self, option: str) -> bool:
        """Whether a backend fills this slot, and honours `option` with no help from the prompt."""
        return option in (self._binding().native or ())

    def served_by(self, impl: Callable[..., Any] | None, native: frozenset[str]) -> Binding:
        """The registry entry for a backend's `impl`, or for the default where it has none."""
        updates = self._binding().updates
        base = self._unconfigured if impl is None else Binding(impl, None, {}, {}, native=native)
        return replace(base, defaults=updates, updates=updates) if updates else base

    def _binding(self) -> Binding:
        binding: Binding = registry.copy_registry().get(self, self._unconfigured)
        return binding

    def _bind(self, impl: Callable[..., Any], defaults: Kwargs) -> Binding:
        names, takes_any = _keywords(impl)
        is_default = (impl.func if type(impl) is functools.partial else impl) is self.default
        return Binding(impl, None if takes_any else names, defaults, {}, is_default)

    def _check(self, options: Mapping[str, Any], impl: Callable[..., Any] | None = None) -> None:
        if self._open or self._options.issuperset(options):
            return
        known = self._options | (_keywords(impl)[0] if impl else frozenset())
        for name in options.keys() - known:
            raise OptionError(f"`{self.name}` has no option {name!r}. {suggest(name, known)}")

    def _defer(self, run: Callable[..., Awaitable[R]], args: Args, kwargs: Kwargs) -> Executable[R]:
        if len(args) != len(self._required):
            args, kwargs = self._arrange(args, kwargs)
        if kwargs:
            self._check(kwargs)
        if args and type(args[0]) is list:  # A history may grow before this runs.
            args = (args[0].copy(), *args[1:])
        return Executable(run, args, kwargs)

    def _arrange(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """Puts the required arguments by position, and the others by keyword."""
        try:
            given = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"`{self.name}`: {error}.") from None
        args, kwargs = tuple(given.pop(name) for name in self._required), {}
        for name, value in given.items():
            kind = self._signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                args += value
            else:
                kwargs |= value if kind is inspect.Parameter.VAR_KEYWORD else {name: value}
        return args, kwargs

    async def _run(self, args: Args, kwargs: Kwargs) -> Any:
        binding = self._binding()
        if binding.defaults:
            kwargs = {**binding.defaults, **self._set(kwargs)}
        if not tracing.listening():
            return await self._invoke(binding, args, kwargs)
        inputs = dict(zip(self._required, args, strict=False), **kwargs)
        with tracing.Span(self.name, inputs) as span:
            answer = await self._invoke(binding, args, kwargs)
            span.gives(self._shown(answer))
            return answer

    def _set(self, kwargs: Kwargs) -> Kwargs:
        """The arguments that beat the slot's defaults."""
        return kwargs

    def _shown(self, answer: Any) -> Any:
        """What a trace gives as the output."""
        return answer

    async def _invoke(self, binding: Binding, args: Args, kwargs: Kwargs) -> Any:
        return await resolve(call(binding, args, kwargs))

    def __repr__(self) -> str:
        return f"<builtin {self.name}>"

    def __reduce__(self) -> Any:
        module = self.default.__module__
        if module != "__main__" and getattr(sys.modules.get(module), self.name, None) is self:
            return self.name
        return type(self), (self.default,)


def call(binding: Binding, args: Args, kwargs: Kwargs) -> Any:
    """Calls an implementation with the keywords that it takes."""
    if kwargs and binding.takes is not None:
        kwargs = {name: value for name, value in kwargs.items() if name in binding.takes}
    return binding.impl(*args, **kwargs)


@overload
def builtin(declaration: Callable[P, Awaitable[T]]) -> Builtin[P, T]: ...
@overload
def builtin(declaration: Callable[P, T]) -> Builtin[P, T]: ...
def builtin(declaration: Callable[P, Any]) -> Builtin[P, Any]:
    """Declares a slot of your own, with the function as its default.

    >>> @ot.builtin
    ... async def summarise(text: str) -> str:
    ...     return await llm.instruct(f"Summarise: {text}")
    >>> summarise.configure(lambda text: text[:20])
    """
    return Builtin(declaration)
