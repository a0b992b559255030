"""The progress bar of a long job, in a terminal or a notebook."""

from __future__ import annotations

import sys
import time
from collections.abc import Sized

from onetwo_py.core.metering import Meter, meters

_QUIET_SECONDS, _REDRAW_SECONDS, _WIDTH = 1.0, 0.2, 20


class Progress(Meter):
    """Counts the items that run in its `with` block, and draws the count on standard error.

    Unless `show` says otherwise, it draws once a job has proved long, for a person, and not
    inside another job's bar.
    """

    def __init__(self, items: object, show: bool | None) -> None:
        super().__init__()
        self.done = self.failed = 0
        self._total = len(items) if isinstance(items, Sized) else None
        nested = any(isinstance(meter, Progress) for meter in meters.get())
        watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._shown = watched and not nested if show is None else show
        self._due = time.monotonic() + (0 if show else _QUIET_SECONDS)
        self._drawn = False

    def __enter__(self) -> Progress:
        return super().__enter__() if self._shown else self

    def __exit__(self, kind: object = None, *rest: object) -> None:
        self.done += 1
        self.failed += kind is not None
        if self._shown:
            super().__exit__()
            if time.monotonic() >= self._due:
                self._draw()

    def close(self) -> None:
        if self._drawn:
            self._draw(end="\n")

    def _draw(self, end: str = "") -> None:
        self._drawn, self._due = True, time.monotonic() + _REDRAW_SECONDS
        count = f"{self.done:,}"
        if self._total:
            filled = _WIDTH * self.done // self._total
            count = f"{'█' * filled}{'░' * (_WIDTH - filled)} {count}/{self._total:,}"
        line = (
            f"\r{count} done, {self.failed:,} failed, "
            f"{self.usage.replayed_requests:,} replayed, {self.usage.spent_tokens:,} tokens"
        )
        print(line, end=end, file=sys.stderr, flush=True)
