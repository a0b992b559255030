"""Which implementation each builtin has, and for how long.

A registry is never changed: configuring makes a new one, and scope decides who sees it.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar, Token
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

Registry = Mapping[Any, Any]


@dataclass(slots=True)
class _Pin:
    """What an asyncio task registered outside any scope, held against its sibling tasks."""

    registry: Registry | None
    thread: threading.Thread


class _Lasting:
    """What was configured outside any scope."""

    def __init__(self) -> None:
        self.by_thread: WeakKeyDictionary[threading.Thread, Registry] = WeakKeyDictionary()
        self.followed: Registry = {}
        self.pin: ContextVar[_Pin | None] = ContextVar("pin", default=None)
        self.keeps: Callable[[], bool] | None = None
        self.kept: dict[Any, Any] = {}

    def get(self) -> Registry:
        pin = self.pin.get()
        if pin is not None and pin.registry is not None:
            return pin.registry
        return self.by_thread.get(threading.current_thread(), self.followed)

    def set(self, registry: Registry) -> None:
        thread, main = threading.current_thread(), threading.main_thread()
        self.by_thread[thread] = registry
        self.followed = self.by_thread.get(main, registry)
        # Notebook cells run in copies of one context, so a later cell must undo an inherited pin.
        if (inherited := self.pin.get()) and inherited.thread is thread:
            inherited.registry = None
        asyncio = sys.modules.get("asyncio")  # Every pytest run imports this module: keep it light.
        self.pin.set(_Pin(registry, thread) if asyncio and asyncio._get_running_loop() else None)


scoped: ContextVar[Registry | None] = ContextVar("registry", default=None)
_lasting = _Lasting()


def copy_registry() -> Registry:
    """The configuration in force here. Later changes do not affect it."""
    registry = scoped.get()
    return _lasting.get() if registry is None else registry


def change(entries: Registry) -> None:
    """Replaces some entries: within the current scope if there is one, else lastingly."""
    registry = {**copy_registry(), **entries}
    if scoped.get() is None:
        _lasting.set(registry)
        if _lasting.keeps and _lasting.keeps():
            _lasting.kept |= entries
    else:
        scoped.set(registry)


class RegistryContext:
    """A block whose configuration is its own, starting from `registry` or the current one.

    >>> with ot.RegistryContext():
    ...     backend.register()
    """

    def __init__(self, registry: Registry | None = None) -> None:
        self._registry = registry
        self._tokens: list[Token[Registry | None]] = []

    def __enter__(self) -> None:
        self._tokens.append(
            scoped.set(copy_registry() if self._registry is None else self._registry)
        )

    def __exit__(self, *exception: object) -> None:
        scoped.reset(self._tokens.pop())


@contextmanager
def isolated(keeps: Callable[[], bool] | None = None) -> Iterator[None]:
    """Undoes on exit all that any thread or task configured meanwhile. This is for tests.

    A change stays if `keeps()` is true at the moment that it is made.
    """
    global _lasting
    before, inside, scope = _lasting, _Lasting(), scoped.get()
    inside.followed, inside.keeps = before.get(), keeps
    _lasting = inside
    try:
        yield
    finally:
        _lasting = before
        if scope is not None:  # A wider fixture holds a RegistryContext open.
            scoped.set(scope)
        if inside.kept:
            before.kept |= inside.kept
            before.set({**before.get(), **inside.kept})
