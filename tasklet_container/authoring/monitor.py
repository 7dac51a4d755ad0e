"""What a tasklet uses to report progress, notice cancellation and keep values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableMapping, Sized
from datetime import UTC, datetime
from math import isfinite
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from ..model.context import current_run
from ..model.durations import Duration, one_duration
from ..model.signals import Cancelled
from .run import Run, units

if TYPE_CHECKING:
    from ..client.container import Container

T = TypeVar("T")
MOST_WARNINGS = 100
LONGEST_LABEL = 1000


class Monitor:
    """Supplied to a parameter named `monitor`. `Monitor()` makes a loose one, to call a tasklet directly."""

    __slots__ = ("_run",)

    def __init__(self, run: Run | None = None) -> None:
        self._run = run or Run()

    @staticmethod
    def current() -> Monitor:
        """The monitor of the run that the calling code works for. Outside any run, it is a loose one."""
        return Monitor(current_run.get())

    def begin(self, name: str, total: float | None = None) -> None:
        """Start an activity of `total` units."""
        run = self._run
        run.activity, run.done, run.total, run.status = _label(name, run), 0, units(total), None
        run.beat = monotonic()

    def worked(self, n: float = 1) -> None:
        """NaN and infinity count as a sign of life, and as no units."""
        run = self._run
        if isfinite(n):
            run.done += float(n)
        run.beat = monotonic()

    def status(self, text: str) -> None:
        """Say what is happening now. Counts as progress."""
        self._run.status = _label(text, self._run)
        self._run.beat = monotonic()

    def part(self, n: float) -> Monitor:
        """A child monitor whose whole activity is worth `n` of this one's units."""
        return _Part(self, n)

    def track(self, items: Iterable[T], name: str | None = None) -> Iterator[T]:
        """Yield the items, counting one unit for each and stopping on cancel."""
        self.begin(name or "Working", len(items) if isinstance(items, Sized) else None)
        for item in items:
            self.check()
            before = self._done()
            yield item
            # A part made inside the loop has already counted for its item.
            self.worked(max(0, before + 1 - self._done()))

    def _done(self) -> float:
        return self._run.done

    @property
    def cancelled(self) -> bool:
        return self._run.cancelled

    def check(self) -> None:
        if self._run.cancelled:
            raise Cancelled

    def sleep(self, duration: Duration | None = None, **units: float) -> None:
        """Sleep, but raise `Cancelled` at once on cancel. In `async def`, use `asyncio.sleep`."""
        self._run.wait_for_cancel(one_duration(duration, units))
        self.check()

    def log(self, text: object) -> None:
        self._run.write(f"{text}\n")

    def warn(self, text: object) -> None:
        """Log a warning, and make the return code 4."""
        self._run.write(f"WARNING {text}\n")
        if len(self._run.warnings) < MOST_WARNINGS:
            self._run.warnings += (_label(text, self._run),)

    @property
    def values(self) -> MutableMapping[str, Any]:
        """The plugin's durable JSON values in this profile, or the actor's. Assignment commits."""
        return self._run.open_values()

    @property
    def job_id(self) -> int:
        return self._run.job_id

    @property
    def attempt(self) -> int:
        return self._run.attempt

    @property
    def scheduled_for(self) -> datetime | None:
        """The slot that this job was made for, in its schedule's zone."""
        run = self._run
        if run.scheduled_for is None:
            return None
        from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

        try:
            return datetime.fromtimestamp(run.scheduled_for, ZoneInfo(run.zone or "UTC"))
        except (ZoneInfoNotFoundError, ValueError, OSError):
            # The machine's zone may come from a file, and then has no name to be found by.
            return datetime.fromtimestamp(run.scheduled_for, UTC).astimezone()

    @property
    def container(self) -> Container:
        return self._run.connect()


class _Part(Monitor):
    __slots__ = ("_count", "_given", "_parent", "_total", "_worth")

    def __init__(self, parent: Monitor, worth: float) -> None:
        self._run, self._parent, self._worth = parent._run, parent, units(worth) or 0
        self._total: float | None = None
        self._count = self._given = 0.0

    def begin(self, name: str, total: float | None = None) -> None:
        self._total, self._count = units(total), 0
        self.status(name)
        self.worked(0)

    def worked(self, n: float = 1) -> None:
        self._count += float(n) if isfinite(n) else 0
        total = self._total
        share = 0 if total is None else self._worth * (min(self._count / total, 1) if total else 1)
        more = max(share - self._given, 0)
        self._given += more
        self._parent.worked(more)

    def _done(self) -> float:
        return self._count


def _label(text: object, run: Run) -> str:
    if len(label := str(text)) > LONGEST_LABEL:
        label = run.clean(label)[:LONGEST_LABEL]  # A secret that has been cut can no longer be recognised.
    return label.encode(errors="replace").decode()
