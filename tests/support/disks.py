"""A home whose state cannot grow, for a while."""

import os
import resource
import subprocess
from contextlib import contextmanager


@contextmanager
def small_disk(rig, megabytes, spares_reserve=False):
    """Yields `full()`, a context. Where nothing may be mounted, it caps the container's file size instead."""
    state = rig.home / ".tasklets"
    state.mkdir(exist_ok=True)
    command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", state]
    if subprocess.run(command, capture_output=True).returncode:
        yield lambda: capped(rig)
        return
    try:
        yield lambda: _filled(state, spares_reserve)
    finally:
        subprocess.run(["umount", "--lazy", state], check=True)


@contextmanager
def _filled(folder, spares_reserve):
    with open(filler := folder / "filler", "wb", 0) as file:
        size, step = 0, 1 << 26
        while step >= 4096:
            try:
                os.posix_fallocate(file.fileno(), size, step)
                size += step
            except OSError:
                step //= 2
                if step < 4096 and not spares_reserve and (folder / "reserve").exists():
                    (folder / "reserve").unlink()
                    step = 1 << 26
    try:
        yield "is full"
    finally:
        filler.unlink()


@contextmanager
def capped(rig):
    before = resource.prlimit(rig.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(rig.process.pid, resource.RLIMIT_FSIZE, (1, before[1]))
    try:
        yield "disk I/O error"
    finally:
        resource.prlimit(rig.process.pid, resource.RLIMIT_FSIZE, before)
