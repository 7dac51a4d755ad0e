"""The dispatcher's part in a round: record what hosts have reported, then claim what they can take."""

from __future__ import annotations

from time import monotonic
from typing import TYPE_CHECKING

from msgspec import Struct

from ...model.jobs import Ending
from ...model.messages import Beat, LogChunk
from ...store import endings, job_control, logs
from ...store.transaction import Transaction
from .plan import Offer, Plan

if TYPE_CHECKING:
    from ..node import Node
    from .dispatcher import Dispatcher

#: While the store is away, output beyond this is left out of the logs.
MOST_UNRECORDED = 64 << 20


class Unrecorded(Struct):
    endings: list[Ending] = []
    logs: list[LogChunk] = []
    beats: dict[int, Beat] = {}
    #: job, claim, text.
    notes: list[tuple[int, int, str]] = []
    log_size: int = 0

    def add_output(self, chunks: list[LogChunk], beats: list[Beat]) -> None:
        if chunks and self.log_size < MOST_UNRECORDED:
            self.log_size += sum(len(chunk.data) for chunk in chunks)
            self.logs += chunks
        for beat in beats:
            self.beats[beat.job] = beat

    def absorb(self, later: Unrecorded) -> None:
        self.add_output(later.logs, list(later.beats.values()))
        self.endings += later.endings
        self.notes += later.notes


class Round:
    def __init__(self, node: Node, dispatcher: Dispatcher, outside: bool) -> None:
        self._node, self._dispatcher, self._outside = node, dispatcher, outside
        self._news, dispatcher.unrecorded = dispatcher.unrecorded, Unrecorded()
        # A commit whose answer was lost may have claimed jobs that never reached a host.
        self._held = dispatcher.held() if node.engine.trouble else None
        self._free = None
        if not (node.stopping or node.life.has_lapsed):
            self._free = {pool: pool.size - pool.used for pool in dispatcher.pools}
        self._crowded = {}
        if dispatcher.waiters.waits:
            is_idle = not any(pool.used for pool in dispatcher.pools)
            self._crowded = dispatcher.waiters.allowances(is_idle, monotonic())
        self._plan: Plan | None = None
        self._cancels: dict[int, bool] | None = None

    def first(self, tx: Transaction) -> None:
        node, news = self._node, self._news
        owner = tx.owner = tx.owner or node.life.begin(tx)
        if news.logs:
            logs.append(tx, owner, news.logs, node.settings.limits.log)
        for note in news.notes:
            logs.add_note(tx, owner, *note, node.settings.limits.log)
        if news.beats:
            logs.set_progress(tx, owner, list(news.beats.values()))
        if news.endings:
            endings.finish_if_claimed(tx, owner, news.endings)
        if self._held is not None:
            endings.give_back(tx, owner, spare=self._held)

    def last(self, tx: Transaction) -> None:
        node = self._node
        self._plan = self._cancels = None
        if self._free is not None and tx.memory.ready:
            takers = self._dispatcher.takers
            self._plan = Plan(tx, Offer(tx.owner, node.life.name, takers, self._free, self._crowded))
        if tx.cancel_requested or self._outside:
            self._cancels = job_control.cancel_requests(tx, tx.owner)

    def committed(self, tx: Transaction) -> None:
        dispatcher = self._dispatcher
        if plan := self._plan:
            for parcel in plan.parcels:
                dispatcher.deliver(parcel)
            if plan.allowances.again_at < float("inf"):
                dispatcher.again.set(min(plan.allowances.again_at - self._node.engine.now(), 60))
        if self._cancels is not None:
            dispatcher.cancel(self._cancels)

    def failed(self) -> None:
        self._news.absorb(self._dispatcher.unrecorded)
        self._dispatcher.unrecorded = self._news
