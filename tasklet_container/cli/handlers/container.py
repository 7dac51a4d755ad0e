"""`tasklets stop`, `status` and `web`."""

from __future__ import annotations

import os
import time
from contextlib import suppress

import psutil

from ...model.errors import InvalidInput, NotAllowed, Unavailable
from ...model.reporting import counted
from .. import live, output
from ..context import Context, HungUp, Silent
from ..views import words
from ..views.status import container_status
from ..web_address import owner_token, web_url
from .profiles import STATUS_WITHIN

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...model.replies import Status, StatusWithUrl

#: Seconds for a container to obey `stop --force` before it is killed, and for its process to end after that.
_OBEYS_WITHIN, _ENDS_WITHIN = 5, 30


def stop(context: Context, force: bool, drain: bool) -> None:
    if force and drain:
        raise InvalidInput("--drain waits for runs and --force interrupts them; give only one")
    if context.url:
        raise NotAllowed(
            f"No token may stop the container {context.place}. On its machine, name it with --home"
        )
    if not force:
        now: Status = context.request("status", within=STATUS_WITHIN)
        if busy := sum(not run["service"] for profile in now["profiles"] for run in profile["runs"]):
            output.note(words.hint(f"Waiting for {counted(busy, 'run')}; --force does not wait"))
    process = _lock_holder(context)
    try:
        context.request("stop", within=_OBEYS_WITHIN if force else None, force=force, drain=drain or None)
    except HungUp:
        pass
    except Silent:
        if process is None:
            raise
        with suppress(psutil.NoSuchProcess):
            process.kill()
    if process:
        _await_end(process)
    context.show(
        {"pid": process and process.pid, "stopped": True}, [f"Stopped the container in {context.home.root}"]
    )


def _lock_holder(context: Context) -> psutil.Process | None:
    """The pid in the lock file counts only if that process has the file open: it may be stale."""
    lock = os.path.realpath(context.home.lock)
    with suppress(OSError, ValueError, psutil.Error), open(lock) as file:
        process = psutil.Process(int(file.read()))
        if any(each.path == lock for each in process.open_files()):
            return process
    return None


def _await_end(process: psutil.Process) -> None:
    deadline = time.monotonic() + _ENDS_WITHIN
    with suppress(psutil.NoSuchProcess):
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                raise Unavailable(f"The container has stopped, but its process {process.pid} is still there")
            time.sleep(0.01)


def status(context: Context, watch: bool) -> None:
    def fetch() -> StatusWithUrl:
        answer: StatusWithUrl = context.request("status", within=STATUS_WITHIN) | {"web_url": None}
        if answer["web"] and not (answer["store"]["trouble"] or context.url):
            with suppress(Unavailable):
                answer["web_url"] = web_url(context, patience=0)
        return answer

    if watch:
        live.watch(context, fetch, container_status)
    else:
        context.show(answer := fetch(), container_status(answer))


def web(context: Context) -> None:
    url = web_url(context.at_home())
    sign_in = f"{url}/sign-in#token={owner_token(context)}"
    context.show({"url": url, "sign_in": sign_in}, [sign_in])
