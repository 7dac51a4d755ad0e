"""Installing what a plugin requires into a folder of its own."""

import asyncio
import os
import shutil
import sys
import time
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache

from ...model.errors import LoadError
from ...model.home import Home
from ...model.plugins import PackageSources, Snapshot
from .package_sources import combined
from .sources import digest_of, list_folder
from .uv import run_uv, settings_in_force
from .wheels import wheel_digest

#: A host has imported these before it sees a plugin's folder, so no other version can take effect.
HOST_LIBRARIES = ("msgspec", "pluggy")
#: Longer than an install may take, which also protects one in progress in another process.
SPARED_FOR = 3600.0

_FOLDER = "installs"
_running: dict[str, asyncio.Task[None]] = {}
_waiters: Counter[asyncio.Task[None]] = Counter()


async def install(home: Home, snapshots: Sequence[Snapshot]) -> str | None:
    """The folder to put on a host's `sys.path`, or None where nothing is required. Raises `LoadError`."""
    # A wheel is known by its snapshot's digest, so its install outlasts a broken copy on disk.
    wheels = {each.origin: each.digest for each in snapshots if each.origin in each.requirements}
    named = sorted({requirement for each in snapshots for requirement in each.requirements} - wheels.keys())
    if not wheels and not named:
        return None
    pins = await asyncio.to_thread(_pins)
    platform = f"{sys.implementation.cache_tag}{sys.abiflags} {sys.platform} {os.uname().machine}"
    sources = combined(each.package_sources for each in snapshots if each.package_sources)
    settings = await asyncio.to_thread(settings_in_force, home, sources)
    folder = home.in_state(_FOLDER, digest_of([platform, *pins, *named, *sorted(wheels.values()), *settings]))
    if _mark_used(folder):
        return folder
    task = _running.get(folder)
    if task is None:
        task = _running[folder] = asyncio.create_task(_build(home, folder, named, wheels, pins, sources))
    _waiters[task] += 1
    try:
        await asyncio.shield(task)
    except (LoadError, OSError) as error:
        cause = error.cause if isinstance(error, LoadError) else f"cannot install its requirements: {error}"
        raise LoadError(
            cause, home.shown(next(each.origin for each in snapshots if each.requirements))
        ) from None
    finally:
        _waiters[task] -= 1
        if not _waiters[task]:
            del _waiters[task], _running[folder]
            if task.cancel():
                await asyncio.wait([task])  # So that uv is gone by the time that the caller is.
    return folder


def remove_unused(home: Home, in_use: Collection[str]) -> None:
    """Delete the installs that are not in `in_use` and have not been for an hour. Call it on a thread."""
    for entry in list_folder(home.in_state(_FOLDER)):
        if entry.path in in_use:
            _mark_used(entry.path)
            continue
        with suppress(OSError):
            if time.time() - os.stat(entry.path).st_mtime > SPARED_FOR:
                # Renamed first, so that a half-deleted folder is never taken for an install.
                doomed = entry.path.removesuffix(".old") + ".old"
                os.rename(entry.path, doomed)
                shutil.rmtree(doomed)


@cache
def _pins() -> tuple[str, ...]:
    from importlib.metadata import version

    return tuple(f"{name}=={version(name)}" for name in HOST_LIBRARIES)


def _mark_used(folder: str) -> bool:
    try:
        os.utime(folder)
    except OSError:
        return False
    return True


async def _build(
    home: Home,
    folder: str,
    named: list[str],
    wheels: dict[str, str],
    pins: Sequence[str],
    sources: PackageSources,
) -> None:
    home.make_state()
    scratch = f"{folder}.{os.urandom(4).hex()}.new"
    target = os.path.join(scratch, "target")
    os.makedirs(target)
    try:
        copies = [await asyncio.to_thread(_copy_wheel, *wheel, scratch) for wheel in wheels.items()]
        await run_uv(home, named, copies, pins, sources, target=target, scratch=scratch)
        try:
            os.rename(target, folder)
        except OSError:
            if not os.path.isdir(folder):  # Otherwise another process has just installed the same.
                raise
    finally:
        await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)


def _copy_wheel(path: str, digest: str, scratch: str) -> str:
    """The copy is checked, so that the install holds the bytes that its name stands for."""
    copy = shutil.copyfile(path, os.path.join(scratch, os.path.basename(path)))
    if wheel_digest(copy) != digest:
        raise LoadError(f"{os.path.basename(path)} changed while it was being installed")
    return copy
