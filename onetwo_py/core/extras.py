"""Importing the packages that an extra brings."""

import importlib
from types import ModuleType

from onetwo_py.core.errors import NotConfiguredError


class MissingExtraError(NotConfiguredError, ImportError):
    """A feature needs a package that is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Imports `module`, or says which extra to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs `{error.name}`, from the {extra!r} extra. "
            f"In your copy of onetwo_py, run: pip install '.[{extra}]'"
        ) from error
