"""Carries claimed jobs to hosts, and what hosts report to the store."""

from __future__ import annotations

import asyncio
import logging
from itertools import count
from time import monotonic
from typing import TYPE_CHECKING, Any, cast

from ...model import messages as m
from ...model.errors import ContainerError
from ...model.jobs import ClaimedRun, Ending, Outcome
from ...store import endings as stored_endings
from ...store import pinned as pinned_jobs
from ...store.transaction import Transaction
from ..supervisor.host import Host, Turn
from ..tasks import Alarm, settle, spawn
from .plan import Parcel
from .round import Round, Unrecorded
from .takers import Pool, Taker, Takers
from .waiters import Waiters

if TYPE_CHECKING:
    from ..node import Node
    from ..plugins.plugin import Plugin

_NO_ARGUMENTS = b"{}"


class Dispatcher:
    def __init__(self, node: Node) -> None:
        self._node = node
        self.takers = Takers()
        self.pools: set[Pool] = set()
        self.waiters = Waiters()
        self.unrecorded = Unrecorded()
        #: Jobs that are claimed but in no host yet, as theirs is still starting.
        self.in_transit: set[Parcel] = set()
        self._cancelled: dict[int, bool] = {}
        self._numbers = count(1)
        self.again = Alarm(node.engine.poke)
        node.engine.riders.append(lambda outside: Round(node, self, outside))

    def held(self) -> set[int]:
        """Every job that this node knows it has claimed."""
        waiting = {ticket.job for parcel in self.in_transit for ticket in parcel.tickets}
        return waiting.union(*(host.runs for host in self._node.supervisor.hosts))

    def deliver(self, parcel: Parcel) -> None:
        plugin = cast("Plugin", parcel.provider)
        if parcel.pool:
            parcel.pool.used += 1
        if parcel.actor:
            self._node.actors.run(plugin, parcel)
        elif parcel.suspect or plugin.on_demand:
            self.in_transit.add(parcel)
            spawn(plugin.run_alone(parcel))
        else:
            self.hand_over(plugin.least_busy(), parcel)

    def hand_over(
        self, host: Host | None, parcel: Parcel, pinned: bool = False, delay: float = 0
    ) -> Turn | None:
        """Without a host that can take them, the jobs go back, to be ready again after `delay`."""
        tickets, takers = parcel.tickets, parcel.takers
        if parcel in self.in_transit:
            self.in_transit.remove(parcel)
            if any(ticket.job in self._cancelled for ticket in tickets):
                host = None
        if parcel.owner != self._node.engine.writer.owner:  # The lease was lost while its host was starting.
            host = None
        if host and not pinned and not all(taker.tasklet.name in host.takers for taker, _ in takers.values()):
            host = None
        if host is None or host.exited.done() or host.killed_for:
            if parcel.pool:
                parcel.pool.used -= 1
            self._record([Ending(t.job, t.claim, Outcome.UNSTARTED, delay=delay) for t in tickets])
            return None
        number = next(self._numbers)
        lanes = {lane: (taker.tasklet.name, from_queue) for lane, (taker, from_queue) in takers.items()}
        host.send(m.HandOver(number, tickets, lanes))
        turn = host.turns[number] = Turn(parcel.pool, pinned, parcel.suspect)
        host.runs.update({ticket.job: (ticket, takers[ticket.lane][0], turn) for ticket in tickets})
        host.has_worked |= not pinned
        self._node.supervisor.watch()
        return turn

    def run_pinned(
        self, host: Host, taker: Taker, purpose: str, sole: bool = False, needs_record: bool = True
    ) -> asyncio.Future[Ending | None]:
        """Run a start-up, stop or service job. None where it is `sole` and already runs elsewhere."""
        node = self._node
        result: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

        def begin(tx: Transaction) -> ClaimedRun | None:
            return pinned_jobs.begin(tx, taker.key, purpose, tx.owner, node.life.name, sole)

        async def run() -> None:
            try:
                ticket = await (node.engine.insist if needs_record else node.engine.attempt)(begin)
            except ContainerError:  # A stop goes ahead without the store.
                ticket = ClaimedRun(0, -next(self._numbers), 0, 0, 1, _NO_ARGUMENTS)
            turn = None
            if ticket:
                parcel = Parcel(taker.provider, None, node.engine.writer.owner)
                parcel.add(taker, ticket.lane, False, [ticket])
                is_wanted = purpose == "stop" or host.retiring is None
                turn = self.hand_over(host if is_wanted else None, parcel, pinned=True)
            if turn:
                turn.ended = result
            else:
                settle(result, None)

        spawn(run())
        return result

    def on_news(self, host: Host, news: m.News) -> None:
        for beat in news.beats:
            host.beats[beat.job] = beat
        if news.logs:
            self._mirror(host, news.logs)
        self.unrecorded.add_output(news.logs, news.beats)
        self._ended(host, news.endings)
        if news.done is None and news.endings:  # A run has turned slow, and the jobs behind it came back.
            for entry in host.journal.running():
                if entry.job in host.runs:
                    host.runs[entry.job][1].is_taking(monotonic() - entry.since)
        if news.done is not None and (turn := host.turns.pop(news.done, None)):
            self.release_slot(turn)

    def on_death(self, host: Host, endings: list[Ending], notes: dict[int, str]) -> None:
        self.unrecorded.notes += [(job, host.runs[job][0].claim, text) for job, text in notes.items()]
        self._ended(host, endings)
        while host.turns:
            self.release_slot(host.turns.popitem()[1])

    def _ended(self, host: Host, endings: list[Ending]) -> None:
        runs = host.runs
        for ending in endings:
            _, taker, turn = runs.pop(ending.job)
            if ending.started and ending.finished:
                taker.measure(ending.finished - ending.started)
            elif ending.outcome is Outcome.UNSTARTED:
                taker.is_presumed_short = False
            if (error := ending.error) and not (turn.pinned and error.outcome is Outcome.CANCELLED):
                prefix = f"job {ending.job} ({taker.tasklet.name}) {error.outcome}: "
                host.log.rationed(logging.WARNING, prefix, error.message[:500])
            if turn.ended:
                settle(turn.ended, ending)
        for table in (host.halts, host.beats, host.flagged):
            for job in table.keys() - runs.keys() if table else ():
                del table[job]
        self._record(endings)
        host.changed.fire()

    def _record(self, endings: list[Ending]) -> None:
        for ending in endings if self._cancelled else ():
            self._cancelled.pop(ending.job, None)  # The request must not hit a retry of the job.
        self.unrecorded.endings += endings
        self._node.engine.poke()

    def _mirror(self, host: Host, logs: list[m.LogChunk]) -> None:
        for chunk in logs:
            if not host.log.has_room():
                return
            name = host.runs[chunk.job][1].tasklet.name.partition(".")[2] if chunk.job in host.runs else "job"
            host.log.rationed(logging.INFO, f"[{name} {chunk.job}] ", chunk.data.decode(errors="replace"))

    def release_slot(self, turn: Turn) -> None:
        if turn.pool and not turn.waits:
            turn.pool.used -= 1
        turn.pool = None

    def abandon(self, host: Host, job: int) -> None:
        """A run that survived its forced stop keeps its claim until its host is dead, but not its slot."""
        self.release_slot(host.runs[job][2])
        self._node.engine.insist(lambda tx: stored_endings.abandon(tx, tx.owner, job))

    def cancel(self, requests: dict[int, bool]) -> None:
        """`requests` holds every run of this node that must stop, and whether by force."""
        self._cancelled = requests
        supervisor = self._node.supervisor
        for host in supervisor.hosts if requests else ():
            for job in requests.keys() & host.runs.keys():
                reason = "cancelled by force" if requests[job] else "cancelled on request"
                supervisor.stop_run(host, job, Outcome.CANCELLED, reason, requests[job])
