"""APScheduler, with its jobs in memory and no record of their runs."""

import json
import signal
import sys
from collections.abc import Callable
from functools import partial

from ..bench import Bench, Figures, Side
from ..processes import Daemon, scratch
from ..timing import Grid

THREADS = {"1 thread": 1, "10 threads": 10}


def scheduling(make_grid: Callable[[Bench], Grid]) -> list[Side]:
    def measure(threads: int, bench: Bench) -> Figures:
        grid, command = (
            make_grid(bench),
            (sys.executable, "-m", f"{__package__}.apscheduler_app", str(threads)),
        )
        with scratch() as folder:
            (folder / "grid.json").write_text(json.dumps([grid.interval, grid.firsts]))
            with Daemon(folder, command) as daemon:
                daemon.until((folder / "ready").exists)
                cpu = grid.watch(daemon)
                daemon.stop(signal.SIGUSR1)
            return grid.lateness(json.loads((folder / "starts.json").read_text())) | {"cpu": cpu}

    return [Side(f"APScheduler in memory, {words}", partial(measure, n)) for words, n in THREADS.items()]
