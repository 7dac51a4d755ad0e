"""A host that does not start the jobs that it was given: it is stopped, or a run holds its GIL or its loop.

Those jobs come back without the host's help, and it gets no more of their kind until it has moved again.
"""

import asyncio

from ...model.jobs import Ending, Outcome
from ..tasks import spawn
from .crash_recovery import unreported
from .host_handle import HostHandle
from .supervisor import Supervisor

#: A host that has not started a job within this many seconds is taken to be stalled.
STALLED_AFTER = 2.0
#: By then, a thread that had not seen the recall has put its job in the journal.
_SETTLES_WITHIN = 0.05


def recall_from_stalled_hosts(supervisor: Supervisor) -> None:
    given_before = supervisor.now() - STALLED_AFTER
    for host in supervisor.hosts.values():
        is_long_busy = any(each.given_at < given_before for each in host.assignments.values())
        if is_long_busy and host.state in ("serving", "draining"):
            started = {run for run, _ in host.started_runs()}
            if any(
                run.assignment.given_at < given_before and run not in started for run in host.runs.values()
            ):
                spawn(_recall(supervisor, host))


async def _recall(supervisor: Supervisor, host: HostHandle) -> None:
    journal, recalled = host.process.journal, list(host.assignments.values())
    journal.recalled = last = max(host.assignments, default=journal.recalled)
    await asyncio.sleep(_SETTLES_WITHIN)
    if host.state == "gone":
        return
    # In this order, so that a job which moves on meanwhile is seen at least once.
    started, kept = {run for run, _ in host.started_runs()}, unreported(host)
    host.process.read_messages()
    supervisor.record(host, kept)
    unstarted = [run for run in host.runs.values() if run.assignment.id <= last and run not in started]
    if unstarted:
        host.log.warning("Host %d does not start its jobs, so they go back", host.pid)
    kept.logs, kept.endings = [], [Ending(run.job, run.claimed.claim, Outcome.UNSTARTED) for run in unstarted]
    supervisor.record(host, kept)
    at_work = {run.assignment for run in host.runs.values()}
    for assignment in recalled:
        if assignment not in at_work and assignment.id in host.assignments:
            supervisor.runs.recall(assignment)
