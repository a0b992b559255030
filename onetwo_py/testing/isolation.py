"""Undoing what a test configured, but not what it only happened to trigger."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager
from types import FrameType

from onetwo_py.core import registry

wide_fixtures: list[object] = []
"""The fixtures being set up now that will outlive the test."""


def isolated() -> AbstractContextManager[None]:
    """A block whose configuration, from any thread or task, is gone afterwards.

    What a module registers as it is imported stays, since no later import would do that again.
    """
    already = _imports_under_way() + len(wide_fixtures)
    return registry.isolated(keeps=lambda: _imports_under_way() + len(wide_fixtures) > already)


def _imports_under_way() -> int:
    count = 0
    frame: FrameType | None = sys._getframe()
    while frame:
        count += frame.f_code.co_name == "_find_and_load"
        frame = frame.f_back
    return count
