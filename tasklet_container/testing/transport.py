"""How the ordinary client, in the test or in a run, reaches a sandbox's node."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from ..client.session import Session
from ..model.signals import Cancelled
from ..model.text import format_duration
from .driver import Driver
from .runs import FakeTimeRun

#: A wait with no timeout gives up after this much fake time, since schedules would keep it going for ever.
LONGEST_WAIT = 7 * 86400.0
_LONGEST_WAIT_FOR_A_FLOW = 400 * 86400.0


class DriverTransport:
    def __init__(self, driver: Callable[[], Driver], run: FakeTimeRun | None = None) -> None:
        """`run` is the one that asks, if the test does not."""
        self._driver, self._run = driver, run
        self._session: Session | None = None

    def request(self, method: str, parameters: dict[str, Any]) -> Any:
        future = self._send(method, parameters, for_run=True)
        if self._run is None:
            self._let_time_pass(future, parameters)
        elif not future.done():
            self._run.pause([future])
            if future.cancel():
                raise Cancelled
        return future.result()

    def send(self, method: str, parameters: dict[str, Any], for_run: bool = True) -> Future[Any]:
        future = self._send(method, parameters, for_run)
        if self._run and for_run:
            self._run.waits = [wait for wait in (*self._run.waits, future) if not wait.done()]
        elif for_run:
            self._let_time_pass(future, parameters)
        elif self._run is None:
            self._driver().run_until()
        return future

    def _send(self, method: str, parameters: dict[str, Any], for_run: bool) -> Future[Any]:
        if self._run and self._run.is_cut_off:
            raise Cancelled
        caller = {"caller": self._run.job_id} if self._run and for_run else {}
        return self._driver().send(method, parameters | caller)

    def _let_time_pass(self, future: Future[Any], parameters: dict[str, Any]) -> None:
        if self._driver().run_until(future.done, LONGEST_WAIT + (parameters.get("timeout") or 0)):
            return
        waited, queued = LONGEST_WAIT, self.request("jobs", {"states": ["queued"], "limit": 100})["jobs"]
        if any(job["started_at"] and job["estimate"] for job in queued):  # A flow will wake by itself.
            if self._driver().run_until(future.done, _LONGEST_WAIT_FOR_A_FLOW - waited):
                return
            waited = _LONGEST_WAIT_FOR_A_FLOW
        future.cancel()
        causes = "".join(f"; job {job['id']} waits for {job['waiting_for']}" for job in queued[:5])
        raise TimeoutError(f"The wait has not ended after {format_duration(waited)} of fake time{causes}")

    def session(self) -> Session:
        """It needs no renewing, since a sandbox releases no silent owner."""
        if self._session is None:
            self._session = Session()
            self._session.opened.set_result(self.request("session", {})["id"])
        return self._session

    def inbox(self, has_connection: bool) -> None:
        """An entry is submitted at once, so nothing reaches a real inbox."""

    def close(self) -> None:
        pass
