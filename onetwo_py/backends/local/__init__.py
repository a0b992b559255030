"""Models that run in this process, on transformers."""

from onetwo_py.backends.local.backend import LocalBackend

__all__ = ["LocalBackend"]
