"""The container's process: its lock and its signals."""

import asyncio
import fcntl
import gc
import logging
import os
import signal
import sys
from contextlib import suppress
from time import monotonic, sleep, time
from typing import IO

import uvloop

from ..config.container import ContainerSettings, load_container_settings
from ..model.errors import Unavailable
from ..model.home import Home
from ..model.text import harmless
from ..store import schema
from ..store.database import Database, StoreAway, StoreError, open_database
from ..store.writer import Writer
from . import systemd
from .clock import Clock
from .control.server import ControlServer
from .node import Node
from .plugins.folders import ProfileFolders
from .store_threads import StoreThreads
from .supervisor import survivors, version
from .supervisor.launcher import ProcessLauncher
from .supervisor.process import ServerProcess
from .tasks import keep_going, spawn
from .upkeep import keep_up

_log = logging.getLogger("container")


def serve(home: Home, echo: bool, first_server: ServerProcess | None) -> None:
    settings = load_container_settings(home)
    try:
        home.make_state()
        lock = take_lock(home)
        for folder in (survivors.FOLDER, version.FOLDER):
            os.makedirs(home.in_state(folder), exist_ok=True)
        was_killed = survivors.kill_all(home)
        for entry in os.scandir(home.in_state(version.FOLDER)):
            os.remove(entry.path)
    except OSError as error:
        raise Unavailable(f"Cannot use {home.state}: {error}") from None
    db = _open_store(settings.store or home.store, settings.lease)
    if was_killed:
        survivors.end_strays(home, db)
    _tune_process()
    with lock:
        uvloop.run(_serve(home, settings, Writer(db, time, settings.limits.queued), echo, first_server))


def _open_store(address: str, patience: float) -> Database:
    """After a reboot, the database may come up a little later than the container."""
    deadline, has_said = monotonic() + patience, False
    while True:
        db = None
        try:
            schema.prepare(db := open_database(address))
            return db
        except StoreError as error:
            if db:
                db.close()
            if not isinstance(error, StoreAway) or monotonic() > deadline:
                raise
            if not has_said:
                print(f"Waiting up to {patience:g} s. {harmless(str(error))}", file=sys.stderr, flush=True)
            has_said = True
        sleep(0.2)


def take_lock(home: Home) -> IO[str]:
    """The kernel releases it when the process dies, so no stale file is ever in the way."""
    file = open(home.lock, "a+")  # noqa: SIM115
    for _ in range(25):  # A container that was killed a moment ago may still be dying.
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with suppress(OSError):
                os.ftruncate(file.fileno(), 0)
                os.write(file.fileno(), str(os.getpid()).encode())
            return file
        sleep(0.02)
    with file:
        file.seek(0)
        raise Unavailable(f"A container is already running in {home.root} (pid {file.read() or 'unknown'})")


def _tune_process() -> None:
    # A busy loop must not starve the store's writer, which gives the GIL up for every statement.
    sys.setswitchinterval(0.0002)
    # Jobs pass through as short-lived tuples, which are not worth a collection every 700.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    gc.enable()


async def _serve(
    home: Home, settings: ContainerSettings, writer: Writer, echo: bool, first_server: ServerProcess | None
) -> None:
    threads = StoreThreads(writer, settings.store or home.store)
    launcher = ProcessLauncher(home, first_server)
    node = Node(home, settings, Clock(), threads, launcher, ProfileFolders(home, settings))
    threads.listen(node.parts.store.look_again, node.inbox.ring)
    node.logbook.open(home.log, echo, settings.log)
    logging.root.addHandler(node.logbook)
    logging.raiseExceptions = False  # A full disk costs log lines, and nothing more.
    _log.setLevel(logging.INFO)
    server = ControlServer(node)
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, node.stop)
    loop.add_signal_handler(signal.SIGINT, lambda: node.stop(force=node.parts.is_stopping))
    loop.add_signal_handler(signal.SIGHUP, lambda: spawn(_reload(node)))
    node.start()
    spawn(keep_going(node.inbox.run, "reading the inbox"))
    _log.info("Started in %s (pid %d)", home.root, os.getpid())
    spawn(_announce(node))
    await keep_up(node)
    await server.close()
    node.logbook.close()


async def _reload(node: Node) -> None:
    for name, profile in list(node.profiles.by_name.items()):
        if profile.loaded:
            await node.profiles.scan(name, "*")


async def _announce(node: Node) -> None:
    await node.parts.changed.until(lambda: node.profiles.have_imported)
    systemd.notify("READY=1")
