"""What a ready job is waiting for. The store knows why a job is blocked; only the node knows this."""

from collections.abc import Callable

from ...model.jobs import JobView
from ...model.reporting import counted
from ...model.text import format_duration
from ...store import queues, views
from ...store.database import Database
from .call import Call


async def explained(call: Call, find: Callable[[Database], list[JobView]]) -> list[JobView]:
    def read(db: Database) -> tuple[list[JobView], list[tuple[JobView, int]], set[str], int]:
        jobs = find(db)
        ready = {job.id: job for job in jobs if job.state == "queued" and not job.waiting_for}
        ahead = views.jobs_ahead(db, list(ready)) if ready else {}
        # Counting a lock's line is too slow to do for a whole listing.
        in_line = views.jobs_ahead_in_locks(db, jobs[0].id) if len(jobs) == 1 and jobs[0].waiting_for else 0
        placed = [(job, ahead[job.id]) for job in ready.values()]
        return jobs, placed, queues.suspended(db) if ready else set(), in_line

    jobs, ready, suspended, in_line = await call.read(read)
    if in_line:
        seconds = call.parts.runs.times.seconds.get((jobs[0].profile or "", jobs[0].tasklet or ""))
        if seconds is not None:
            jobs[0].estimate = round((in_line - 0.5) * seconds, 3)
    for job in jobs:
        if job.state == "running" and job.cancel_requested:
            job.waiting_for = _why_not_stopped(call, job)
    for job, ahead in ready:
        if job.queue in suspended:
            job.waiting_for = f"queue {job.queue} to be resumed"
        else:
            job.waiting_for, job.estimate = _explain(call, job, ahead)
    return jobs


def _why_not_stopped(call: Call, job: JobView) -> str:
    if (run := call.parts.runs.find(job.id)) is None:
        return f"{job.run_by or 'its claimant'} to stop it"
    if not (run.stop and run.stop.is_forced):
        return "its code to notice the request to stop"
    if run.is_abandoned and run.assignment.way == "process":
        return "its processes to end, which have been killed"
    if not run.is_abandoned:
        return "its grace to end, after which it is interrupted"
    hosts = call.parts.supervisor.hosts.values()
    others = [other.job for host in hosts if job.id in host.runs for other in host.live_runs()]
    stuck = "its host to be killed, as its thread is stuck in a call that cannot be interrupted"
    if not others:
        return stuck
    most, named = format_duration(call.settings.limits.retire), ", ".join(map(str, others[:5]))
    return f"{stuck}. The host's other jobs ({named}) get up to {most} to finish first (limits.retire)"


def _explain(call: Call, job: JobView, ahead: int) -> tuple[str, float | None]:
    tasklets = call.parts.tasklets
    if job.queue:
        readers = tasklets.readers(job.queue, job.topic)
        if not (active := [loaded for loaded in readers if not call.store.switches.is_suspended(loaded.key)]):
            return f"{readers[0].tasklet.name} to be resumed" if readers else "a program to claim it", None
        key = active[0].key
    else:
        key = job.profile or "", job.tasklet or ""
    elsewhere = " on this node" if call.store.is_shared else ""
    profile = call.node.profiles.by_name.get(key[0])
    if call.parts.is_stopping:
        return "the container to start again", None
    if not (profile and profile.loaded):
        return f"profile {key[0]}, which is not loaded{elsewhere}", None
    name = key[1].partition(".")[0]
    if (plugin := profile.plugins.get(name)) is None:
        return f"plugin {name}, which is not in the profile{elsewhere}", None
    if plugin.error and not plugin.placement.offer:
        return f"plugin {name}, which failed to load: {plugin.error}", None
    if (loaded := tasklets.by_key.get(key)) is None:
        return (
            f"plugin {name} to load"
            if plugin.phase
            else f"tasklet {key[1]}, which its plugin no longer has{elsewhere}",
            None,
        )
    if job.actor:
        return f"actor {job.actor}", None
    if not (offer := plugin.placement.offer) or offer.accepts != "all" or loaded.way in offer.closed_ways:
        return plugin.placement.hold_up or f"a host for plugin {name}", None

    tasklet, runs, pool_key = loaded.tasklet, call.parts.runs, loaded.pool(job.origin, job.topic)
    pool, seconds = runs.pools.get(pool_key), runs.times.seconds.get(key)
    width = min(pool.size if pool else 1, tasklet.concurrency or 1 << 30)
    estimate = None if seconds is None else round((ahead // width + 0.5) * seconds, 3)
    before = f", behind {counted(ahead, 'job')}" if ahead else ""
    running = {run.assignment for run in runs if run.loaded.key == key}
    if tasklet.concurrency and len(running) >= tasklet.concurrency:
        return f"its concurrency limit of {tasklet.concurrency}{before}", estimate
    if pool and pool.busy >= pool.size:
        if loaded.own_pool:
            return f"its limit of {pool.size} runs at once{before}", estimate
        return f"a thread of pool {pool_key[1]} ({pool.size} of {pool.size} busy){before}", estimate
    if tasklet.rate:
        starts, period = tasklet.rate
        paced = round((ahead // starts + 0.5) * period, 3)
        return f"its rate limit of {starts} in {format_duration(period)}{before}", max(paced, estimate or 0)
    if running and key in call.parts.scheduler.in_force.entries:
        return (
            f"the {'run by hand' if job.origin == 'schedule' else 'scheduled run'} to end{before}",
            estimate,
        )
    if key in call.store.switches.versions:
        return f"its turn on a node whose version of {key[1]} can take it{before}", None
    return f"its turn{before}", estimate
