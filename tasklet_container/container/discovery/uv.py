"""One run of uv, and what its failure means."""

import os
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...model.errors import LoadError
from ...model.secrets import mask_text
from ...model.text import format_duration
from ..supervisor.lifeline import start_tied
from ..tasks import on_exit, within
from .metadata import OWN_DISTRIBUTION

TIME_LIMIT = 900.0
_LINES_SHOWN = 8


async def run_uv(
    requirements: Sequence[str], pins: Sequence[str], *, target: str, scratch: str, cwd: str
) -> None:
    """Install into `target`. Cancelling kills uv, and any build that it started."""
    from uv import find_uv_bin

    constraints, overrides, log = (
        Path(scratch, name) for name in ("constraints.txt", "overrides.txt", "uv.log")
    )
    constraints.write_text("\n".join(pins))
    # A marker that never holds drops the requirement, however deep in the tree it is declared.
    overrides.write_text(f"{OWN_DISTRIBUTION}; python_version < '0'")
    with log.open("wb") as output:
        command = [
            *(find_uv_bin(), "pip", "install", "--quiet", "--color=never", "--link-mode=copy"),
            *("--python", sys.executable, "--target", target),
            # As URLs, because uv splits these two options at spaces.
            *("--constraints", constraints.as_uri(), "--overrides", overrides.as_uri()),
            *("--", *requirements),
        ]
        environment = os.environ | {"UV_NO_WRAP": "1"}
        process, lifeline = start_tied(command, stdout=output, stderr=output, cwd=cwd, env=environment)
    ended = on_exit(process)
    with lifeline:
        try:
            if not await within(ended, TIME_LIMIT):
                raise LoadError(f"its requirements were still installing after {format_duration(TIME_LIMIT)}")
        finally:
            if not ended.done():
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await within(ended, None)
    if process.returncode:
        said = log.read_text(errors="replace").strip() or f"uv ended with code {process.returncode}"
        raise LoadError(_explain(said, pins))


def _explain(said: str, pins: Sequence[str]) -> str:
    lines = [text[:500] for line in mask_text(said).splitlines() if (text := line.strip(" ×│├╰─▶"))]  # noqa: RUF001
    if len(lines) > _LINES_SHOWN:
        lines[2 : 2 - _LINES_SHOWN] = ["..."]
    clashes = [pin for pin in pins if re.search(rf"(?<![\w-]){re.escape(pin)}", said)]
    summary = (
        f"its requirements clash with {' and '.join(clashes)}, which the host itself imports"
        if clashes and "No solution" in said and "was not found" not in said
        else "cannot install its requirements"
    )
    return "\n  ".join([f"{summary}:", *lines])
