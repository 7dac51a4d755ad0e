"""The state of one run, shared by its monitor and the host that runs it."""

from __future__ import annotations

import sys
from collections.abc import MutableMapping
from math import isfinite
from threading import Event
from typing import TYPE_CHECKING, Any

from ..model.errors import Unavailable
from ..model.jobs import Progress

if TYPE_CHECKING:
    from ..client.container import Container


class Run:
    """A run outside any container, as in `tasklets debug`. A host's runs extend it.

    Most fields are class-level defaults, so that a run which uses none of them costs nothing to make.
    """

    job_id = 0
    attempt = 1
    tasklet = ""
    scheduled_for: float | None = None
    zone: str | None = None
    secrets: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    cancelled = False

    activity: str | None = None
    status: str | None = None
    done: float = 0
    total: float | None = None
    #: The monotonic time of the latest progress.
    beat = 0.0

    def write(self, text: str) -> None:
        """Add to the run's log."""
        sys.stderr.write(text)

    def connect(self) -> Container:
        raise Unavailable("monitor.container needs a running container")

    def open_values(self) -> MutableMapping[str, Any]:
        values: dict[str, Any] = self.__dict__.setdefault("_values", {})
        return values

    def cancel(self) -> None:
        self.cancelled = True
        self._wake.set()

    def wait_for_cancel(self, seconds: float) -> None:
        self._wake.wait(seconds)

    @property
    def _wake(self) -> Event:
        wake: Event = self.__dict__.get("_event") or self.__dict__.setdefault("_event", Event())
        return wake

    def progress(self) -> Progress | None:
        if not self.beat:
            return None
        return Progress(self.activity, units(round(self.done, 3)) or 0, self.total, self.status)


def units(amount: float | None) -> float | None:
    """A plain number that JSON can hold, or None."""
    if amount is None or not isfinite(amount):
        return None
    return int(amount) if amount == int(amount) and abs(amount) < 1 << 53 else float(amount)
