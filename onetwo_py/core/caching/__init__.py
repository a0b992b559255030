"""The replay cache: never pay twice, and never change what a program means."""

from onetwo_py.core.caching.cache import Cache

__all__ = ["Cache"]
