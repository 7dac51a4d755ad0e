"""The tasks that keep a plugin's services running and watch its file patterns."""

import asyncio

from ...core.tasklets import LoadedTasklet
from ..tasks import keep_going, spawn
from .host_group import HostGroup
from .parts import Parts
from .services import Flapping, ServiceKeeper


class Followers:
    def __init__(self, parts: Parts, hosts: HostGroup) -> None:
        self._parts, self._hosts = parts, hosts
        self._files: dict[tuple[LoadedTasklet, str], asyncio.Task[None]] = {}
        #: By name and copy. Each task ends by itself, once its service has ended and is no longer declared.
        self._services: dict[tuple[str, int], asyncio.Task[None]] = {}
        #: Why each service has ended that is waiting to start again, or has failed for good.
        self.service_errors: dict[str, str] = {}
        self.flapping: Flapping = {}

    def update(self) -> None:
        """Follow the tasklets that are loaded and not suspended, and no others."""
        parts, hosts = self._parts, self._hosts
        tasklets = () if hosts.is_closed else hosts.tasklets.values()
        active = [loaded for loaded in tasklets if not parts.store.switches.is_suspended(loaded.key)]

        files = {
            (loaded, pattern) for loaded in active for pattern in loaded.tasklet.files if parts.watches_files
        }
        for key, task in list(self._files.items()):
            if task.done() or key not in files:
                self._files.pop(key).cancel()
        for key in files - self._files.keys():
            from ..scheduler.file_triggers import follow_files

            self._files[key] = spawn(follow_files(parts.home, parts.store, *key))

        self._services = {key: task for key, task in self._services.items() if not task.done()}
        services = [loaded.tasklet for loaded in tasklets if loaded.tasklet.service and parts.runs_services]
        wanted = {(service.name, copy) for service in services for copy in range(service.copies)}
        for name, copy in sorted(wanted - self._services.keys()):
            keeper = ServiceKeeper(parts, hosts, name, copy, self.service_errors, self.flapping)
            self._services[name, copy] = spawn(keep_going(keeper.keep, f"keeping {name} running"))
        hosts.changed.fire()

    def run_boot_commands(self) -> None:
        for loaded in self._hosts.tasklets.values():
            if loaded.tasklet.at_boot and not self._parts.store.switches.is_suspended(loaded.key):
                from .boot import run_at_boot

                spawn(run_at_boot(self._parts, self._hosts, loaded))
