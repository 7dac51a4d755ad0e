"""Keeps the node's list of problems up to date. It looks at the store only after something has happened."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import suppress
from math import inf

from msgspec.structs import replace

from ..core.problems import MUST_LAST, NodeView, Review, announce
from ..core.services import STEADY
from ..model.errors import ContainerError
from ..model.problems import Problem
from ..model.text import format_size
from .plugins.parts import Parts
from .plugins.profiles import Profiles
from .tasks import spawn, within

#: The least time between two looks, and the most of the node's time that looking may take.
PACE, LARGEST_SHARE = 2.0, 0.005
#: A round that takes this long means that the store does not answer.
STUCK_AFTER = 30.0
_NEW_FOR = max(STEADY, *MUST_LAST.values()) + 2 * PACE
_log = logging.getLogger("container")


class ProblemWatch:
    def __init__(self, parts: Parts, profiles: Profiles) -> None:
        self._parts, self._store, self._profiles = parts, parts.store, profiles
        self._started_at = parts.clock.monotonic()
        self._review: Review | None = None
        self._looking = asyncio.Lock()
        self._outage = Problem("store", "", parts.home.shown(parts.store.connections.label))
        self._reserve_left: int | None = None
        #: Rises whenever a look finds that the recorded problems have changed.
        self.revision = 0

    @property
    def recorded(self) -> list[Problem]:
        """Open and closed ones, as of the latest look."""
        return list(self._review.after.values()) if self._review else []

    def outage(self) -> Problem:
        """Whether the store can be used. This one problem is kept in memory, for want of a store."""
        store, known = self._store, self._outage
        trouble = store.trouble or (store.round_age > STUCK_AFTER and "The store does not answer")
        if trouble and not known.is_open:
            self._outage = replace(
                known, message=trouble, is_open=True, since=store.now(), openings=known.openings + 1
            )
        elif known.is_open and not trouble:
            self._outage = known.closed()
            store.write_until_stored(lambda tx: announce(tx, [known, known.closed()]))
        return self._outage

    def note_reserve(self, left: int | None) -> None:
        """`left` is the size of the disk's reserve, while that is not whole."""
        if left != self._reserve_left:
            self._reserve_left = left
            self._parts.changed.fire()

    def open(self) -> list[Problem]:
        """Oldest first, as of the latest look."""
        found = (problem for problem in (self.outage(), *self.recorded) if problem.is_open)
        return sorted(found, key=lambda problem: (problem.since, problem.key))

    async def refresh(self, patience: float) -> bool:
        """Look now. False where the list may be out of date, and does not itself say why."""
        if self.outage().is_open:
            return True
        has_ended = await within(looking := spawn(self.look()), patience)
        return (has_ended and not looking.exception() and looking.result()) or self.outage().is_open

    async def run(self) -> None:
        parts, clock = self._parts, self._parts.clock.monotonic
        await parts.changed.until(lambda: self._profiles.scanned)
        pause = PACE
        while not parts.is_stopping:
            await asyncio.sleep(pause)
            news, began = (self._store.had_news.next(), parts.changed.next()), clock()
            await self.look()
            pause = min(max(PACE, (clock() - began) / LARGEST_SHARE), 10 * PACE)
            await asyncio.wait(news, timeout=self._time_to_next_change(), return_when=asyncio.FIRST_COMPLETED)

    def _time_to_next_change(self) -> float | None:
        if self._outage.is_open or not self._review:
            return 0
        left = min(self._review.again_at - self._store.now(), self._new_for() or inf)
        return None if left == inf else max(left - PACE, 0)

    def _new_for(self) -> float:
        return max(self._started_at + _NEW_FOR - self._parts.clock.monotonic(), 0)

    async def look(self) -> bool:
        """False where the store did not allow it, or the node is starting or stopping."""
        store = self._store
        async with self._looking:
            if self.outage().is_open:
                return True
            if self._parts.is_stopping or not (self._profiles.scanned and store.owner):
                return False
            node, now, before = self._view(), store.now(), self._review.after if self._review else {}
            with suppress(ContainerError):
                review = await store.read(lambda db: Review(db, node, now))
                if review.changed:  # Another node may have recorded the same meanwhile, so look again.
                    review = await store.try_write(lambda tx: Review(tx.db, node, tx.now).record(tx))
                    _log_turns(review.turned)
                is_first, self._review = self._review is None, review
                if is_first or review.after != before:
                    self.revision += 1
                return True
        return False

    def _view(self) -> NodeView:
        parts, profiles = self._parts, self._profiles.by_name.values()
        unknown = {(profile.name, "") for profile in profiles if profile.error and not profile.loaded}
        unknown |= {
            plugin.key for plugin in self._profiles.plugins() if plugin.phase or not plugin.hosts.version
        }
        full = {key: set[str]() for key, pool in parts.runs.pools.items() if pool.busy >= pool.size}
        for run in parts.runs if full else ():
            if run.assignment.pool in full:
                full[run.assignment.pool].add(run.loaded.tasklet.name)
        return NodeView(
            parts.store.owner,
            parts.tasklets,
            list(self._found_here()),
            unknown,
            {key: sorted(holders) for key, holders in full.items()},
            bool(self._new_for()),
            self._review.seen_since if self._review else {},
        )

    def _found_here(self) -> Iterator[Problem]:
        if (left := self._reserve_left) is not None:
            message = (
                f"The disk that holds the store is full, or nearly. The reserve has {format_size(left)} left."
            )
            yield Problem("store", "", "disk", message)
        for name, profile in self._profiles.by_name.items():
            if profile.error:
                old = " (the old ones stay in force)" if profile.loaded else ""
                yield Problem(
                    "not_loaded", name, "profile.yaml", f"Its settings are bad{old}: {profile.error}"
                )
        for plugin in self._profiles.plugins():
            if plugin.error:
                old = " (its old code is still serving)" if plugin.hosts.serving else ""
                yield Problem("not_loaded", *plugin.key, f"It failed to load{old}: {plugin.error}")
            for (service, _), cause in plugin.followers.flapping.items():
                yield Problem("flapping", plugin.profile, service, cause)


def _log_turns(turned: list[Problem]) -> None:
    for problem in turned:
        source = {"source": problem.profile or "container"}
        if problem.is_open:
            _log.warning("Problem (%s): %s: %s", problem.kind, problem.subject, problem.message, extra=source)
        else:
            _log.info("No longer a problem (%s): %s", problem.kind, problem.subject, extra=source)
