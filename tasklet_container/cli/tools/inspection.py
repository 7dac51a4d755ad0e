"""A profile as the container would see it, without a container."""

import asyncio
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import time

import msgspec

from ...config.container import ContainerSettings
from ...config.profile import load_profile_settings
from ...config.secrets import secrets_of
from ...container.discovery import requirements
from ...container.discovery.scan import profile_names
from ...container.plugins.apply_profile import apply_profile
from ...core.schedules_in_force import Schedules, SchedulesInForce
from ...model import messages as m
from ...model.environment import CODE_VARIABLE
from ...model.errors import LoadError, NotFound, did_you_mean
from ...model.home import Home
from ...model.plugins import Snapshot
from ...model.secrets import mask_text


def require_profile(home: Home, name: str) -> None:
    if name not in (known := profile_names(home)):
        hint = did_you_mean(name, known) or f". To make it, make the folder {home.profile(name)}"
        raise NotFound(f"There is no profile {name[:100]!r}{hint}")


class Inspection:
    """Every method raises `LoadError`."""

    def __init__(self, home: Home, container: ContainerSettings, profile: str) -> None:
        require_profile(home, profile)
        self.home, self.container, self.profile = home, container, profile
        self.settings = load_profile_settings(home, profile, container.limits.settings)
        self.secrets = secrets_of(container, self.settings)
        self.environment = self.settings.env | {"TASKLETS_HOME": home.root}

    async def code_of(self, plugin: Snapshot, extensions: list[Snapshot]) -> m.Code:
        """Installs its requirements where a container will find them again."""
        return m.Code(plugin, extensions, await requirements.install(self.home, [plugin, *extensions]))

    def _fitted(self, loaded: m.Loaded) -> Schedules:
        in_force = SchedulesInForce(self.container, time)
        return apply_profile(
            self.home, self.profile, self.settings, loaded.tasklets, in_force, loaded.exceptions
        )

    async def load_all(
        self, plugins: list[Snapshot], extensions: list[Snapshot]
    ) -> list[Schedules | LoadError]:
        """Each in a process of its own."""
        turns = asyncio.Semaphore(os.cpu_count() or 2)

        async def load(plugin: Snapshot) -> Schedules | LoadError:
            try:
                async with turns:
                    return self._fitted(await self._probe(await self.code_of(plugin, extensions)))
            except LoadError as error:
                cause = mask_text(error.cause, self.secrets)[:4000]
                return LoadError(cause, self.home.shown(error.file or plugin.origin), error.line)

        return await asyncio.gather(*map(load, plugins))

    async def _probe(self, code: m.Code) -> m.Loaded:
        limit = self.container.limits.import_time
        with TemporaryDirectory(prefix="tasklets-probe-") as name:
            folder = Path(name)
            (folder / "code").write_bytes(m.pack(code))
            (folder / "settings").write_bytes(m.pack(self.settings.settings.get(code.plugin.name, {})))
            environment = os.environ | self.environment | {CODE_VARIABLE: str(folder / "code")}
            process = await asyncio.create_subprocess_exec(
                sys.executable, "-P", "-m", f"{__package__}.probe", name, str(limit),
                stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
                cwd=self.home.root, env=environment, start_new_session=True,
            )  # fmt: skip
            try:
                status = await process.wait()
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
            with suppress(FileNotFoundError):
                answer = msgspec.msgpack.decode(
                    (folder / "answer").read_bytes(), type=m.Loaded | m.LoadFailed
                )
                if isinstance(answer, m.LoadFailed):
                    raise LoadError(answer.cause, answer.file, answer.line)
                return answer
            stack = (folder / "stack").read_text() if (folder / "stack").exists() else ""
        if not stack:
            how = f"exited with code {status}" if status >= 0 else f"died ({signal.strsignal(-status)})"
            raise LoadError(f"the process {how} while importing it")
        frames = re.findall(r'File "(.*)", line (\d+)', stack)
        place = next(
            ((file, int(line)) for file, line in frames if file in code.plugin.sources), (None, None)
        )
        raise LoadError(f"still importing after {limit:g}s (limits.import)", *place)
