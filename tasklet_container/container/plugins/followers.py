"""The tasks that keep a plugin's services running and watch its file patterns."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from ..dispatch.takers import Taker
from ..tasks import spawn
from . import services

if TYPE_CHECKING:
    from ..node import Node
    from .plugin import Plugin


class Followers:
    def __init__(self, node: Node, plugin: Plugin) -> None:
        self._node, self._plugin = node, plugin
        self._files: dict[tuple[Taker, str], asyncio.Task[None]] = {}
        #: Each ends by itself, once its service has ended and is no longer declared.
        self._services: dict[str, asyncio.Task[None]] = {}

    def update(self) -> None:
        """Follow the tasklets that are loaded and not suspended, and no others."""
        node, plugin = self._node, self._plugin
        services.stop_suspended(node, plugin)
        takers = () if plugin.closed else plugin.takers.values()
        active = [taker for taker in takers if not node.engine.catalog.is_suspended(taker.key)]

        files = {(taker, pattern) for taker in active for pattern in taker.tasklet.files}
        for key, task in list(self._files.items()):
            if task.done() or key not in files:
                self._files.pop(key).cancel()
        for key in files - self._files.keys():
            from ..scheduler.file_triggers import follow_files

            self._files[key] = spawn(follow_files(node, *key))

        self._services = {name: task for name, task in self._services.items() if not task.done()}
        for name in {taker.tasklet.name for taker in active if taker.tasklet.service} - self._services.keys():
            self._services[name] = spawn(services.keep_service(node, plugin, name))
        plugin.changed.fire()
