"""What to claim, given the free threads. It runs inside the round's transaction."""

from bisect import bisect_left
from collections import defaultdict
from heapq import heapify, heappop, heappush
from itertools import takewhile
from operator import attrgetter
from random import shuffle

from msgspec import Struct

from ...model.jobs import ClaimedRun
from ...model.policy import Policy
from ...store import actors, claims
from ...store.catalog import Lane, TaskletKey
from ...store.transaction import Transaction
from .allowances import Allowances
from .takers import Pool, Provider, Taker, Takers


class Offer(Struct):
    owner: int
    node: str
    takers: Takers
    free: dict[Pool, int]
    #: How many jobs may start, for tasklets with a crowd of waiting runs.
    crowded: dict[TaskletKey, int]


class Parcel(Struct, eq=False):
    """Claimed jobs for one thread."""

    provider: Provider
    pool: Pool | None
    #: The node's life that claimed them.
    owner: int
    tickets: list[ClaimedRun] = []
    #: By the lane of their tickets, and with whether that is a queue's.
    takers: dict[int, tuple[Taker, bool]] = {}
    room: float = 1.0
    suspect: bool = False
    #: The actor's id and life.
    actor: tuple[str, int] | None = None

    def add(self, taker: Taker, lane: int, from_queue: bool, tickets: list[ClaimedRun]) -> None:
        self.tickets += tickets
        self.takers[lane] = taker, from_queue


class Plan:
    def __init__(self, tx: Transaction, offer: Offer) -> None:
        self._tx, self._offer = tx, offer
        self.allowances = Allowances(tx, offer.crowded)
        self.parcels: list[Parcel] = []
        by_pool: dict[Pool, list[tuple[int, Taker]]] = defaultdict(list)
        of_actors: dict[int, Taker] = {}
        for lane_id in list(tx.memory.ready):
            lane = tx.catalog.lanes[lane_id]
            if lane.origin == "pinned":
                tx.memory.ready.discard(lane_id)
                continue
            for taker in self._takers_of(lane):
                if lane.origin == "actor":
                    of_actors[lane_id] = taker
                elif (
                    (pool := taker.pool(lane.origin))
                    and offer.free.get(pool, 0) > 0
                    and taker.provider.accepting
                ):
                    by_pool[pool].append((lane_id, taker))
        for pool, candidates in by_pool.items():
            free = offer.free[pool]
            while candidates and free:
                free, candidates = self._fill(pool, free, candidates)
        if of_actors:
            self._serve_actors(of_actors)

    def _takers_of(self, lane: Lane) -> list[Taker]:
        takers, catalog = self._offer.takers, self._tx.catalog
        if not lane.queue:
            return [taker] if (taker := takers.by_key.get(lane[:2])) else []
        if catalog.queues.get(lane.queue, True):
            return []
        found = [
            each for each in takers.readers(lane.queue, lane.topic) if not catalog.is_suspended(each.key)
        ]
        shuffle(found)
        return found

    def _fill(
        self, pool: Pool, free: int, candidates: list[tuple[int, Taker]]
    ) -> tuple[int, list[tuple[int, Taker]]]:
        """Merge the lanes by priority and age into parcels. Returns the threads left, and second takers."""
        tx = self._tx
        takers: dict[int, Taker] = {}
        allowed: dict[Taker, int] = {}
        others = []
        for lane, taker in candidates:
            if lane in takers:
                others.append((lane, taker))
            elif allowance := self.allowances.allowance(taker, lane):
                takers[lane], allowed[taker] = taker, allowance
        if not takers:
            return free, others
        most = max(min(allowance, free * taker.at_once) for taker, allowance in allowed.items())
        asked = dict.fromkeys(takers, max(most // len(takers), 2))
        rows = claims.peek(tx, takers, asked[next(iter(takers))])
        more = {lane for lane, found in rows.items() if len(found) == asked[lane]}
        heads = [found[0] for found in rows.values()]
        heapify(heads)
        open_parcels: dict[Provider, Parcel] = {}
        taken: dict[int, list[ClaimedRun]] = defaultdict(list)

        while heads:
            lane = heappop(heads).lane
            taker, waiting = takers[lane], rows[lane]
            if not allowed[taker]:
                continue
            at_once = taker.at_once if waiting[0].arguments else 1
            parcel = open_parcels.get(taker.provider)
            if at_once == 1 or parcel is None or parcel.room * at_once < 0.99:
                if not free:
                    break
                free -= 1
                self.parcels.append(parcel := Parcel(taker.provider, pool, self._offer.owner))
                if at_once > 1:
                    open_parcels[taker.provider] = parcel
            ahead = bisect_left(waiting, heads[0]) if heads else len(waiting)
            fitting = waiting[: min(ahead, allowed[taker], int(parcel.room * at_once + 0.01))]
            if not (tickets := list(takewhile(attrgetter("arguments"), fitting))):
                ticket, parcel.suspect = claims.in_full(tx, waiting[0].job)
                tickets = [ticket]
            parcel.add(taker, lane, bool(tx.catalog.lanes[lane].queue), tickets)
            parcel.room -= len(tickets) / at_once
            allowed[taker] -= len(tickets)
            taken[lane] += tickets
            del waiting[: len(tickets)]
            if not waiting and lane in more and (free or parcel.room * at_once >= 0.99):
                asked[lane] = min(asked[lane] * 4, (free + 1) * taker.at_once)
                waiting += claims.peek_on(tx, lane, asked[lane], len(taken[lane]))
                if len(waiting) < asked[lane]:
                    more.discard(lane)
            if waiting:
                heappush(heads, waiting[0])
            elif lane in more:
                break  # What follows in this lane is unknown, and may go before the other lanes' jobs.
            else:
                tx.memory.ready.discard(lane)
        self._take([(lane, takers[lane], tickets) for lane, tickets in taken.items()])
        return free, others

    def _take(self, taken: list[tuple[int, Taker, list[ClaimedRun]]]) -> None:
        tx, offer = self._tx, self._offer
        by_policy: dict[Policy, list[ClaimedRun]] = defaultdict(list)
        for lane_id, taker, tickets in taken:
            if (lane := tx.catalog.lanes[lane_id]).queue:
                lane_id = tx.lane(Lane(*taker.key, "queue", lane.queue, lane.topic))
                claims.take(tx, tickets, offer.owner, offer.node, taker.policy, lane_id)
            else:
                by_policy[taker.policy] += tickets
            self.allowances.claimed(taker, lane_id, len(tickets))
        for policy, tickets in by_policy.items():
            claims.take(tx, tickets, offer.owner, offer.node, policy)

    def _serve_actors(self, takers: dict[int, Taker]) -> None:
        tx, owner = self._tx, self._offer.owner
        ready = actors.ready_jobs(tx, list(takers))
        tx.memory.ready -= takers.keys() - {row[1] for row in ready}
        for job, lane, actor, life, node in ready:
            if node in (None, owner) and self.allowances.allowance(taker := takers[lane], lane):
                self.parcels.append(parcel := Parcel(taker.provider, None, owner))
                parcel.actor = actor, life
                parcel.add(taker, lane, False, [claims.in_full(tx, job)[0]])
                actors.set_owner(tx, actor, owner)
                self._take([(lane, taker, parcel.tickets)])
