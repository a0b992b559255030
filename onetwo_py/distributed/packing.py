"""Pickling for the trip between the driver and one worker.

A backend crosses once and is then known by a key, so that each side can name it to the other.
A cache never crosses: its name does.
"""

from __future__ import annotations

import functools
import io
import os
import pickle
import reprlib
from collections.abc import MutableMapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from onetwo_py.backends.base import Backend
from onetwo_py.core.caching import Cache
from onetwo_py.core.errors import UnsupportedError
from onetwo_py.core.extras import require
from onetwo_py.core.tracing import Trace, describe


@dataclass(frozen=True, slots=True)
class CacheName:
    """Stands for a cache, in a process that must not open it."""

    path: Path
    mode: Any

    def through(self, *_: object) -> NoReturn:
        raise UnsupportedError(f"The cache at {self.path} is the driver's. Give it to a backend.")


class Packer:
    """One end's view of what has crossed. The caches that it meets are noted in `caches`."""

    def __init__(self, caches: MutableMapping[CacheName, Cache]) -> None:
        self.caches = caches
        self.backends: WeakValueDictionary[bytes, Backend] = WeakValueDictionary()
        self._keys: dict[int, bytes] = {}
        self._received: dict[int, Backend] = {}

    def key_of(self, backend: Backend) -> bytes | None:
        key = self._keys.get(id(backend), b"")
        return key if self.backends.get(key) is backend else None

    def is_copy(self, backend: Backend) -> bool:
        """Whether the backend was made at the other end."""
        return id(backend) in self._received

    def pack(self, value: object) -> bytes:
        try:
            data, met = self._dump(value, lenient=False)
        except Exception:
            try:
                data, met = self._dump(value, lenient=True)
            except Exception as error:
                raise TypeError(
                    f"Ray cannot carry this between processes ({describe(error)}). The function, "
                    "the configured builtins, the items and the results must all pickle: make "
                    "locks, connections and clients inside the function, or import them there."
                ) from error
        self._learn(met)
        return data

    def unpack(self, data: bytes) -> Any:
        unpickler = _Unpickler(io.BytesIO(data))
        unpickler.backends = self.backends
        value, met = unpickler.load()
        self._learn(met)
        self._received |= {id(backend): backend for backend in met.values()}
        return value

    def _learn(self, met: dict[bytes, Backend]) -> None:
        for key, backend in met.items():
            self.backends[key], self._keys[id(backend)] = backend, key

    def _dump(self, value: object, *, lenient: bool) -> tuple[bytes, dict[bytes, Backend]]:
        met: dict[bytes, Backend] = {}
        portable: Any = self._portable if lenient else lambda value, **_: value

        def reduce(item: Any) -> Any:
            if isinstance(item, Backend):
                if key := self.key_of(item):
                    return _known, (key,)
                met[os.urandom(8)] = item
            elif isinstance(item, Cache):
                self.caches[CacheName(item.path, item.mode)] = item
                return CacheName, (item.path, item.mode)
            elif isinstance(item, BaseException):
                return _reduce_error(item, portable)
            elif type(item) is Trace:
                parts = {field.name: getattr(item, field.name) for field in fields(item)}
                parts["inputs"] = {name: portable(given) for name, given in item.inputs.items()}
                parts["output"] = portable(item.output)
                return Trace, tuple(parts.values())
            return None

        file = io.BytesIO()
        _pickler()(file, reduce).dump((value, met))  # `met` is full by the time that it is reached.
        return file.getvalue(), met

    def _portable(self, value: object, *, lenient: bool = False) -> object:
        """What is only there to be looked at, in a trace or on an error, may go as its `repr`."""
        try:
            self._dump(value, lenient=lenient)
        except Exception:
            return reprlib.repr(value)
        return value


def _reduce_error(error: BaseException, portable: Any) -> Any:
    if type(error).__reduce__ is not BaseException.__reduce__:
        return None
    state = {name: portable(value) for name, value in vars(error).items()}
    args = tuple(portable(arg, lenient=True) for arg in error.args)
    return _revive, (type(error), args), state


def _revive(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    # A class of the user's own may not take its `args` back, so only the built-in part runs.
    error = kind.__new__(kind, *args)
    base: Any = next(cls for cls in kind.__mro__ if cls.__module__ == "builtins")
    base.__init__(error, *args)
    return error


def _known(key: bytes) -> Backend:
    """Names the lookup in a pickle. `_Unpickler` supplies the table."""
    raise KeyError(key)


class _Unpickler(pickle.Unpickler):
    backends: WeakValueDictionary[bytes, Backend]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _known.__name__):
            return self.backends.__getitem__
        return super().find_class(module, name)


@functools.cache
def _pickler() -> Any:
    base: Any = require("ray.cloudpickle", "ray").CloudPickler

    class Pickler(base):  # type: ignore[misc]
        def __init__(self, file: io.BytesIO, reduce: Any) -> None:
            super().__init__(file)
            self._reduce = reduce

        def reducer_override(self, item: object) -> Any:
            return self._reduce(item) or super().reducer_override(item)

    return Pickler
