"""Around each round: the snapshot that the node gives it, and what the node does with its effects."""

import logging
from math import inf

from ..core.ahead import ClaimedAhead
from ..core.assignments import Assignment
from ..core.claiming import Capacity
from ..core.reports import Reports
from ..core.round import Effects, Snapshot
from ..model.jobs import Outcome
from ..store.writer import LeaseLost
from .lease import NodeLease
from .plugins.actors import Actors
from .plugins.parts import Parts
from .plugins.profiles import Profiles
from .tasks import Alarm
from .watchers import Watchers

#: A job that a limit holds back is looked at this often at least, in case the clock has stepped.
_LONGEST_HELD_BACK = 60.0
_log = logging.getLogger("container")


class Rounds:
    def __init__(
        self, parts: Parts, profiles: Profiles, actors: Actors, watchers: Watchers, lease: NodeLease
    ) -> None:
        self._parts, self._profiles, self._actors = parts, profiles, actors
        self._watchers, self._lease = watchers, lease
        self._limit_ends = Alarm(parts.store.ask_for_round)
        self._slots_change = Alarm(parts.store.ask_for_round)
        self._ahead = ClaimedAhead(parts.runs)
        self._ahead_is_overdue = Alarm(parts.store.ask_for_round)
        self._began_at, self._epoch = 0.0, -1

    def take_snapshot(self, is_stale: bool, only_submits: bool) -> Snapshot:
        parts, runs, ahead = self._parts, self._parts.runs, self._ahead
        self._began_at = now = parts.clock.monotonic()
        self.start_jobs_in_hand(0)
        slots, reports = runs.free_slots(now), Reports() if only_submits else runs.take_reports()
        # A round without endings claims nothing ahead, which leaves a new job to a node with a free slot.
        if reports.endings and not parts.is_stopping:
            ahead.add_room(slots, now)
        if slots.change_in is not None:
            self._slots_change.set(slots.change_in)
        snapshot = Snapshot(parts.process, parts.store.owner, reports, parts.settings.limits.log)
        snapshot.is_stale, snapshot.only_submits = is_stale, only_submits
        if len(reports.steps) == 1:
            snapshot.answer_early = parts.supervisor.early_answer_to(reports.steps[0])
        if parts.store.trouble:
            snapshot.held = runs.held_jobs()
        snapshot.renews_lease = self._lease.needs_renewal_in_round
        # A new life claims nothing until the store knows which versions of the plugins it has.
        if snapshot.owner and not parts.supervisor.lease_has_lapsed:
            offers = {each.key: it for each in self._profiles.plugins() if (it := each.placement.offer)}
            snapshot.capacity = Capacity(
                parts.process.name,
                parts.tasklets,
                slots,
                offers,
                runs.times.estimates(),
                parts.is_stopping,
            )
        self._watchers.add_to(snapshot)
        return snapshot

    def start_jobs_in_hand(self, ended: int) -> float:
        """Start jobs that were claimed ahead. Returns how long the next round may then be put off."""
        if not self._ahead:
            return 0
        if self._parts.is_stopping:
            self._ahead.give_back()
            return 0
        started = 0
        for assignment in self._ahead.take_startable(self._parts.clock.monotonic()):
            plugin = self._profiles.plugin_at(assignment.plugin)
            if plugin and (offer := plugin.placement.offer) and offer.accepts == "all":
                plugin.placement.run(assignment)
                started += 1
            else:
                self._parts.supervisor.assign(None, assignment)
        return self._ahead.pause if started >= ended else 0

    def apply(self, snapshot: Snapshot, effects: Effects) -> None:
        parts, ahead = self._parts, self._ahead
        ahead.round_trip = effects.round_trip
        if ahead and effects.switches.epoch != self._epoch:  # Their tasklet or queue may be suspended now.
            ahead.give_back()
            parts.store.ask_for_round()
        self._epoch = effects.switches.epoch
        if not snapshot.owner:
            for each in self._profiles.plugins():
                each.store_descriptions()
        if snapshot.renews_lease:
            self._lease.extend(self._began_at)
        if snapshot.reports.steps:
            parts.supervisor.answer_steps(snapshot.reports.steps, effects.saved_steps)
        for assignment in effects.claims.assignments:
            parts.runs.accept(assignment, self._began_at)
            if not (assignment.is_ahead and ahead.keeps(assignment)):
                self._start(assignment)
        if ahead:
            self._ahead_is_overdue.set(ahead.longest_wait)
        if (again_at := effects.claims.again_at) < inf:
            self._limit_ends.set(min(again_at - parts.store.now(), _LONGEST_HELD_BACK))
        for run in parts.runs.to_cancel(cancels := dict(effects.cancels)) if effects.cancels else ():
            by_force = bool(cancels[run.job])
            reason = "cancelled by force" if by_force else "cancelled on request"
            parts.supervisor.stop_run(run, Outcome.CANCELLED, reason, by_force)
        self._watchers.wake(snapshot, effects)

    def _start(self, assignment: Assignment) -> None:
        if (plugin := self._profiles.plugin_at(assignment.plugin)) is None:
            self._parts.supervisor.assign(None, assignment)
        elif assignment.actor:
            self._actors.run(plugin.hosts, assignment)
        else:
            plugin.placement.run(assignment)

    def take_back(self, snapshot: Snapshot, error: Exception) -> None:
        """The next snapshot is stale, and so checks every watched job again."""
        self._parts.runs.put_back(snapshot.reports)
        if isinstance(error, LeaseLost):
            if not self._parts.is_stopping:
                _log.error("Other nodes took this one for dead, and have taken its runs")
            self._lease.stop_runs()
