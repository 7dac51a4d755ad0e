"""The tasks that keep a plugin's services running and watch its file patterns."""

import asyncio

from ...core.tasklets import LoadedTasklet
from ..tasks import spawn
from . import services
from .host_group import HostGroup
from .parts import Parts


class Followers:
    def __init__(self, parts: Parts, hosts: HostGroup) -> None:
        self._parts, self._hosts = parts, hosts
        self._files: dict[tuple[LoadedTasklet, str], asyncio.Task[None]] = {}
        #: Each task ends by itself, once its service has ended and is no longer declared.
        self._services: dict[str, asyncio.Task[None]] = {}
        #: Why each service that is waiting to start again has ended.
        self.service_errors: dict[str, str] = {}

    def update(self) -> None:
        """Follow the tasklets that are loaded and not suspended, and no others."""
        parts, hosts = self._parts, self._hosts
        services.stop_suspended(parts, hosts)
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

        self._services = {name: task for name, task in self._services.items() if not task.done()}
        wanted = {loaded.tasklet.name for loaded in active if loaded.tasklet.service and parts.runs_services}
        for name in sorted(wanted - self._services.keys()):
            self._services[name] = spawn(services.keep_service(parts, hosts, name, self.service_errors))
        hosts.changed.fire()
