"""The state of one run, shared by its monitor and the host that runs it."""

from __future__ import annotations

import sys
from collections import UserDict
from collections.abc import Coroutine, MutableMapping
from math import isfinite
from threading import Event
from time import time
from typing import TYPE_CHECKING, Any

from ..model.encoding import decode, encode
from ..model.errors import Unavailable
from ..model.jobs import Progress
from ..model.secrets import mask_text

if TYPE_CHECKING:
    from ..client.container import Container
    from ..client.steps import Step as Waitable
    from ..model.flows import History, Step

#: A run remembers this many of the secrets that it has made, as a service could make them for ever.
_MOST_MADE = 1000


class LooseValues(UserDict[str, Any]):
    """Kept values with no store. They are encoded all the same, so that they behave as in a container."""

    def __setitem__(self, name: str, value: Any) -> None:
        self.data[name] = encode(value, f"the value {name!r}")

    def __getitem__(self, name: str) -> Any:
        return decode(self.data[name])


class Run:
    """A run outside any container, as in `tasklets debug`. A host's runs extend it.

    Most fields are class-level defaults, so that a run which uses none of them costs nothing to make.
    """

    job_id = claim = 0
    attempt = 1
    tasklet = ""
    scheduled_for: float | None = None
    zone: str | None = None
    #: Only a flow has one.
    history: History | None = None
    #: Those in its arguments, and each `Secret` that its code has made.
    secrets: tuple[str, ...] = ()
    made_secrets: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    #: Whether the run was asked to stop, and whether its code has learnt of that in any way.
    _asked_to_stop = saw_cancel = False

    activity: str | None = None
    status: str | None = None
    done: float = 0
    total: float | None = None
    #: The monotonic time of the latest progress.
    beat = 0.0

    def write(self, text: str) -> None:
        """Add to the run's log."""
        sys.stderr.write(text)

    def clean(self, text: str) -> str:
        """The text with the run's secrets masked."""
        return mask_text(text, self.secrets + self.made_secrets)

    def note_secret(self, secret: str) -> None:
        """Mask a secret that the run has made or come by, from now on."""
        if secret not in self.made_secrets:
            self.made_secrets = (*self.made_secrets[1 - _MOST_MADE :], secret)

    def encode(self, value: object, what: str) -> bytes:
        return encode(value, what)

    def secrets_in(self, data: bytes) -> tuple[str, ...]:
        """Those of the run's secrets that an encoded value holds."""
        return ()

    def now(self) -> float:
        return time()

    def save_steps(self, steps: list[Step]) -> Waitable | None:
        """What to wait for, if anything, until a flow's steps are on disk."""
        return None

    def connect(self) -> Container:
        raise Unavailable("monitor.container needs a running container")

    def open_values(self) -> MutableMapping[str, Any]:
        values: LooseValues = self.__dict__.setdefault("_values", LooseValues())
        return values

    def wait_for(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Await the coroutine that a `def` tasklet has returned."""
        import asyncio

        return asyncio.run(coroutine)

    @property
    def cancelled(self) -> bool:
        """Asking counts as seeing the request: a run that returns afterwards may have left work undone."""
        if self._asked_to_stop:
            self.saw_cancel = True
        return self.saw_cancel

    def cancel(self) -> None:
        self._asked_to_stop = True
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
