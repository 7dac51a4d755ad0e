"""Starting the container in the background."""

from __future__ import annotations

import subprocess
import sys
import time
from contextlib import suppress

from ..client.wire import NotRunning
from ..model.errors import InvalidInput, Unavailable
from . import output
from .context import Context, Silent
from .views.status import profile_errors
from .web_address import web_url

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..model.replies import StatusWithUrl


def start_detached(context: Context) -> None:
    status = _launch(context)
    status["web_url"] = None
    problems = [line for profile in status["profiles"] for line in profile_errors(profile)]
    lines = [f"Started the container in {status['home']} (pid {status['pid']})"]
    if status["web"]:
        try:
            status["web_url"] = web_url(context)
            lines.append(f"The web admin is at {status['web_url']}; sign in with: tasklets web")
        except Unavailable as error:
            others = [each for each in status["profiles"] if each["name"] != "system"]
            problems = [line for profile in others for line in profile_errors(profile)]
            problems.append(output.styled(str(error), output.RED))
    context.show(status, lines)
    output.note(*problems)


def _launch(context: Context) -> StatusWithUrl:
    """Its status once the plugins are imported. If it does not start, its stderr says why."""
    home = context.home
    home.make_state()
    with open(home.in_state("stderr.log"), "a+", errors="replace") as stderr:
        start = stderr.tell()
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.detached", home.root],
            stdin=subprocess.DEVNULL, stdout=stderr, stderr=stderr, cwd=home.root, start_new_session=True,
        )  # fmt: skip
        while child.poll() is None:
            with suppress(NotRunning, Silent):
                if context.request("ping", within=1)["pid"] == child.pid:  # Another may be running there.
                    status: StatusWithUrl = context.request("ready")
                    return status
            time.sleep(0.02)
        stderr.seek(start)
        why = stderr.read().strip() or f"The container ended with status {child.returncode}; see {home.log}"
    raise (InvalidInput if child.returncode == InvalidInput.code else Unavailable)(why)
