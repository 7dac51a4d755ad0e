"""Threads with store connections of their own, for work that must not wait for the writer."""

import asyncio
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

from ..store.database import Database, open_database
from .tasks import call_back, started

T = TypeVar("T")


class StoreThreads:
    """Up to `most`, each started when it is first needed."""

    def __init__(self, address: str, most: int, name: str) -> None:
        self._address, self._most, self._name = address, most, name
        self._loop = asyncio.get_running_loop()
        self._requests: SimpleQueue[tuple[Callable[[Database], Any], asyncio.Future[Any]] | None] = (
            SimpleQueue()
        )
        self._threads: list[threading.Thread] = []
        self._unanswered = 0

    def run(self, work: Callable[[Database], T]) -> asyncio.Future[T]:
        future: asyncio.Future[T] = self._loop.create_future()
        self._unanswered += 1
        if len(self._threads) < min(self._unanswered, self._most):
            self._threads.append(started(self._serve, self._name))
        self._requests.put((work, future))
        return future

    def _serve(self) -> None:
        db: Database | None = None
        while request := self._requests.get():
            work, future = request
            try:
                db = db or open_database(self._address)
                call_back(self._loop, self._answer, future, None if future.cancelled() else work(db), None)
            except Exception as error:
                call_back(self._loop, self._answer, future, None, error)
            del request, work, future  # An idle thread holds on to no result.
        if db:
            db.close()

    def _answer(self, future: asyncio.Future[Any], result: Any, error: Exception | None) -> None:
        self._unanswered -= 1
        if not future.done():
            future.set_exception(error) if error else future.set_result(result)

    def close(self) -> None:
        for _ in self._threads:
            self._requests.put(None)
        for thread in self._threads:
            thread.join(0.5)
