"""Commands that run when the container starts, once for each boot of the machine."""

import asyncio
from contextlib import suppress
from functools import cache
from pathlib import Path

from ...core.tasklets import LoadedTasklet
from ...model.jobs import Outcome
from ...model.policy import SPENDS_RETRY, backoff
from .host_group import HostGroup
from .parts import Parts

#: A file of the home's state. It names a boot, and then has a line for each command that has run in it.
_RECORD = "boot"
#: Where a process's start time is in /proc/PID/stat, counting from the field after the program's name.
_START_TIME = 19


async def run_at_boot(parts: Parts, hosts: HostGroup, loaded: LoadedTasklet) -> None:
    """The job is pinned to a host of this node, since it is this machine that has booted."""
    record, entry, tasklet = Path(parts.home.in_state(_RECORD)), "/".join(loaded.key), loaded.tasklet
    if entry in _done_in_this_boot(record):
        return

    def note_start(_: object) -> None:
        try:
            record.write_text("\n".join([_this_boot(), *sorted({entry, *_done_in_this_boot(record)})]))
        except OSError as error:
            hosts.log.warning("%s may run again in this boot: %s", tasklet.name, error)

    failures = 0
    while await hosts.changed.until(lambda: hosts.serving or hosts.is_closed) and not hosts.is_closed:
        if tasklet.name not in hosts.serving[0].tasklets:
            return
        ending = await parts.supervisor.run_pinned(hosts.serving[0], loaded, "boot", on_placed=note_start)
        if ending and ending.outcome is not Outcome.UNSTARTED:
            if ending.outcome not in SPENDS_RETRY or failures >= tasklet.retries:
                return
            failures += 1
        await asyncio.sleep(backoff(tasklet.backoff, failures - 1) if failures else 1)


def _done_in_this_boot(record: Path) -> list[str]:
    with suppress(OSError, ValueError):
        boot, *entries = record.read_text().splitlines()
        if boot == _this_boot():
            return entries
    return []


@cache
def _this_boot() -> str:
    """A Docker container shares the boot id, so the start of its first process tells its boots apart."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        import psutil

        return str(psutil.boot_time())
    with suppress(OSError):  # Other users' processes may be hidden.
        boot += " " + Path("/proc/1/stat").read_text(errors="replace").rpartition(")")[2].split()[_START_TIME]
    return boot
