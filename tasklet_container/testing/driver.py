"""Moves fake time from one due thing to the next, and answers requests with the real commands."""

from collections.abc import Callable
from concurrent.futures import Future
from math import inf
from typing import Any

import msgspec

from ..container.commands import table
from ..model.encoding import decode, encode
from ..model.errors import Unavailable
from ..model.jobs import FINISHED
from ..model.signals import Cancelled
from ..model.text import format_duration
from .engine import Engine
from .node import Node
from .runs import FakeTimeRun, output_in_logs

#: A wait with no timeout gives up after this much fake time, since schedules would keep it going for ever.
LONGEST_WAIT = 7 * 86400.0
#: The rest concern processes, or programs outside the container.
_SERVED = {
    "submit", "submit_many", "emit", "wait", "job", "jobs", "runs", "log", "cancel", "retry", "delete",
    "batch", "batches", "batch.results", "queue", "queues", "queue.add", "queue.add_many", "queue.suspend",
    "queue.delete", "values", "values.set", "values.delete", "list", "info", "suspend", "resume", "schedule",
    "unschedule", "hold",
}  # fmt: skip


class Driver:
    node: Node

    def __init__(self, engine: Engine) -> None:
        self.engine, self.clock = engine, engine.clock
        self._waits: dict[Future[Any], tuple[str, dict[str, Any]]] = {}
        self._is_moving = False

    def run_until(self, condition: Callable[[], object] = lambda: False, seconds: float = 0) -> bool:
        """Do all that is due now, then let up to `seconds` pass until the condition holds."""
        clock, end = self.clock, self.clock.wall + seconds
        if self._is_moving:  # A job's callback is making a request.
            return bool(condition())
        self._is_moving = True
        try:
            with output_in_logs():
                while True:
                    while self.engine.is_open and (self._end_waits() or self.node.step()):
                        pass
                    following = min(clock.next_timer, self.node.next_event if self.engine.is_open else inf)
                    if condition() or (following > end and clock.wall >= end):
                        return bool(condition())
                    clock.run_to(min(following, end))
        finally:
            self._is_moving = False

    def _end_waits(self) -> bool:
        for future, (method, parameters) in list(self._waits.items()):
            if not future.done() and _is_finished(answer := self._perform(method, parameters)):
                future.set_result(answer)
                return True
        return False

    def _perform(self, method: str, parameters: dict[str, Any]) -> Any:
        if method not in _SERVED:
            raise Unavailable(f"A sandbox does not serve {method!r}; test that on a real container")
        raw, node = msgspec.Raw(encode(parameters, "the request")), self.node.as_commands_see_it()
        answer = self.engine.complete(lambda: table.perform(node, self.engine, method, raw))  # type: ignore[arg-type]
        return decode(msgspec.json.encode(answer))

    def ask(self, method: str, parameters: dict[str, Any], run: FakeTimeRun | None) -> Future[Any]:
        """Done once the job or the batch has finished."""
        future: Future[Any] = Future()
        self._waits[future] = method, parameters | {"timeout": 0}
        future.add_done_callback(self._waits.pop)
        if run:
            run.waits = [*(wait for wait in run.waits if not wait.done()), future]
        return future

    def request(self, method: str, parameters: dict[str, Any], run: FakeTimeRun | None) -> Any:
        """`run` is the one that asks, if the test does not."""
        if run and not self.engine.is_open:
            raise Cancelled
        if run:
            parameters = parameters | {"caller": run.job_id}
        timeout = parameters.get("timeout", 0 if method == "batch" else None)
        if parameters.get("wait"):
            job = self._perform(method, parameters | {"wait": False})
            method, parameters = "wait", {"id": job["id"]}
        if method in ("wait", "batch") and timeout != 0:
            return self._wait(method, parameters, timeout, run)
        answer = self._perform(method, parameters)
        if run is None:
            self.run_until()
        return answer

    def _wait(
        self, method: str, parameters: dict[str, Any], timeout: float | None, run: FakeTimeRun | None
    ) -> Any:
        parameters = parameters | {"timeout": 0}
        self._perform(method, parameters)  # An unknown job is refused to the one who asks.
        future = self.ask(method, parameters, run)
        if run:
            timer = self.clock.timer(timeout or inf)
            run.pause([future, timer])
            timer.cancel()
        else:
            self.run_until(future.done, timeout or LONGEST_WAIT)
        future.cancel()
        if run and run.cancelled:
            raise Cancelled
        answer = self._perform(method, parameters)
        if timeout is None and not _is_finished(answer):
            why = f"; it waits for {answer['waiting_for']}" if answer.get("waiting_for") else ""
            raise TimeoutError(
                f"{'Job' if method == 'wait' else 'Batch'} {answer['id']} has not finished after "
                f"{format_duration(LONGEST_WAIT)} of fake time{why}"
            )
        return answer


def _is_finished(answer: dict[str, Any]) -> bool:
    return bool(answer["state"] in FINISHED if "state" in answer else answer["done"] == answer["total"])
