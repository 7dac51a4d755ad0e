"""Where the benchmarks run, and the words that describe it."""

import os
import platform
import re
import tempfile
from datetime import date
from importlib.metadata import version
from pathlib import Path

import psutil

from tests.support.postgres import find_binaries

from .peers import graphile
from .processes import ROOT, output_of

PEERS = "huey", "pgqueuer", "rq", "dbos", "absurd-sdk", "APScheduler", "supervisor"


def file_system() -> str:
    """The kind that holds the stores."""
    folder = Path(tempfile.gettempdir()).resolve()
    mounts = {Path(mount.mountpoint): str(mount.fstype) for mount in psutil.disk_partitions(all=True)}
    return next(mounts[above] for above in (folder, *folder.parents) if above in mounts)


def describe(scale: float, rounds: int) -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    software = [f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in PEERS)]
    software.append(f"Graphile Worker {graphile.version()} on Node.js {output_of(ROOT, 'node', '-v')[1:-1]}")
    if binaries := find_binaries():
        software.append(f"PostgreSQL {output_of(ROOT, Path(binaries, 'postgres'), '--version').split()[2]}")
    return (
        f"Measured on {date.today()} with `--scale {scale:g} --rounds {rounds}`: "
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB, {file_system()}, "
        f"Linux {platform.release().partition('-')[0]}; {', '.join(software)}."
    )
