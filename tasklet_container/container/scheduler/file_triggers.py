"""`@run_on_file`: one job for each path, size and modification time."""

import asyncio
import os
from functools import partial
from time import monotonic

from ...core.tasklets import LoadedTasklet
from ...model.home import Home
from ...model.reserved import path_as_json
from ...store import intake, values
from ...store.transaction import Transaction
from ..discovery.files import FileStamp, FileWatch, is_gone
from ..discovery.watcher import Watcher
from ..store_driver import StoreDriver
from ..tasks import call_back, keep_going

LOOK_AGAIN, SAFETY_LOOK, FORGET_EVERY = 0.25, 30.0, 3600.0
_FILES_AT_ONCE = 1000


async def follow_files(home: Home, store: StoreDriver, loaded: LoadedTasklet, pattern: str) -> None:
    """Runs until it is cancelled."""
    await keep_going(partial(_follow, home, store, loaded, pattern), f"watching {pattern!r}")


async def _follow(home: Home, store: StoreDriver, loaded: LoadedTasklet, pattern: str) -> None:
    loop, changed = asyncio.get_running_loop(), asyncio.Event()
    watch = FileWatch(home.root, pattern)
    watcher = Watcher(partial(call_back, loop, changed.set), watch.notice)
    # Files are a machine's own, so each node keeps its own record of them.
    name = "/".join((os.uname().nodename if store.is_shared else "", *loaded.key))
    forget_at = 0.0

    def submit(stamps: list[FileStamp], tx: Transaction) -> None:
        new = set(values.note_files(tx, name, [(os.fsencode(s.path), s.size, s.mtime_ns) for s in stamps]))
        paths = [path_as_json(stamp.path) for stamp in stamps if os.fsencode(stamp.path) in new]
        intake.add(
            tx, [intake.job_with_first(loaded.profile, loaded.tasklet, path) for path in paths], "file"
        )

    async def forget(paths: list[bytes]) -> None:
        if paths:
            await store.write_until_stored(partial(values.forget_files, watcher=name, paths=paths))

    try:
        await asyncio.to_thread(watcher.watch, [watch.folder])
        while True:
            changed.clear()
            look = await asyncio.to_thread(watch.look, monotonic())
            await forget([os.fsencode(path) for path in look.forgotten])
            for at in range(0, len(look.settled), _FILES_AT_ONCE):
                await store.write_until_stored(partial(submit, look.settled[at : at + _FILES_AT_ONCE]))
            # Files may have left while nobody watched. A folder that has files is at least not unmounted.
            if monotonic() > forget_at and look.settled:
                forget_at = monotonic() + FORGET_EVERY
                seen = await store.write_until_stored(lambda tx: values.seen_files(tx.db, name))
                await forget(await asyncio.to_thread(_missing, seen))
            await asyncio.sleep(LOOK_AGAIN)
            if not look.is_waiting:
                timer = loop.call_later(SAFETY_LOOK, changed.set)
                await changed.wait()
                timer.cancel()
    finally:
        loop.run_in_executor(None, watcher.close)


def _missing(paths: list[bytes]) -> list[bytes]:
    return [path for path in paths if is_gone(path)]
