"""`tasklets check`."""

import asyncio
import logging
from typing import Any

from msgspec import structs

from ...config.container import ContainerSettings, load_container_settings
from ...container.discovery.scan import discover, profile_names
from ...container.plugins import builtins
from ...container.plugins.apply_profile import unused_settings
from ...model.errors import InvalidInput, LoadError
from ...model.home import Home
from ...model.reporting import counted
from ...model.tasklets import Tasklet
from .. import output
from ..context import Context
from .inspection import Inspection
from .ownership import keeps_owner


class _Report:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.plugins: list[dict[str, Any]] = []
        self.problems: list[dict[str, Any]] = []
        self._triggers: dict[str, str] = {}

    def refuse(self, error: LoadError, profile: str | None = None, plugin: str | None = None) -> None:
        place = {"profile": profile, "plugin": plugin, "file": error.file, "line": error.line}
        self.problems.append(place | {"message": str(error)})

    def check_receivers(self, urls: list[str], file: str, profile: str | None = None) -> None:
        for number, url in enumerate(urls, 1):
            if not _is_understood(url):
                receiver = f"receiver {number} ({url.partition(':')[0]}) of alerts.notify"
                self.refuse(LoadError(f"{receiver}: Apprise does not understand the URL", file), profile)

    def accept(self, profile: str, plugin: str, tasklets: list[Tasklet]) -> None:
        self.plugins.append({"profile": profile, "plugin": plugin, "tasklets": [t.name for t in tasklets]})
        for tasklet in tasklets:
            name = f"{profile}/{tasklet.name}"
            for trigger in tasklet.triggers:
                if (first := self._triggers.setdefault(trigger.id, name)) != name:
                    cause = f"the trigger id {trigger.id!r} is already used by {first}"
                    self.refuse(
                        LoadError(cause, self.home.shown(tasklet.file), tasklet.line), profile, plugin
                    )


def _is_understood(url: str) -> bool:
    import apprise

    logging.getLogger("apprise").disabled = True  # Its complaints quote the URL, which is a secret.
    return bool(apprise.Apprise().add(url))


@keeps_owner
def check(context: Context, profile: str | None) -> int:
    report, container = _Report(home := context.home), ContainerSettings()
    try:
        container = load_container_settings(home)
    except LoadError as error:
        report.refuse(error)
    report.check_receivers(container.alerts.notify, "tasklets.yaml")
    for name in [profile] if profile else profile_names(home):
        try:
            _check_profile(Inspection(home, container, name), report)
        except LoadError as error:
            report.refuse(error, name)
    rows = [
        (
            output.styled("ok", output.GREEN),
            "{profile}/{plugin}".format(**each),
            counted(len(each["tasklets"]), "tasklet"),
        )
        for each in report.plugins
    ]
    context.show(
        {"ok": not report.problems, "plugins": report.plugins, "problems": report.problems},
        [
            *output.table((), rows),
            *(output.styled(each["message"], output.RED) for each in report.problems),
            f"{counted(len(report.plugins), 'plugin')} loaded, {counted(len(report.problems), 'problem')}",
        ],
    )
    return InvalidInput.code if report.problems else 0


def _check_profile(inspection: Inspection, report: _Report) -> None:
    profile, settings = inspection.profile, inspection.settings
    report.check_receivers(settings.notify, f"profiles/{profile}/profile.yaml", profile)
    found = discover(inspection.home, profile, settings)
    plugins, broken = dict(found.plugins), dict(found.broken)
    if profile == builtins.PROFILE:
        recipes = builtins.host_specs(inspection.container, settings)
        plugins |= {name: recipe.snapshot for name, recipe in recipes.items()}
        own = {name: recipe.settings for name, recipe in recipes.items()}
        inspection.settings = structs.replace(settings, settings=settings.settings | own)
    tasklets: list[Tasklet] = []
    loads = asyncio.run(inspection.load_all(list(plugins.values()), found.extensions))
    for name, loaded in zip(plugins, loads, strict=True):
        if isinstance(loaded, LoadError):
            broken[name] = loaded
        else:
            tasklets += (declared := [each.tasklet for each in loaded])
            report.accept(profile, name, declared)
    for name, error in broken.items():
        report.refuse(error, profile, name)
    # With a plugin broken, there is no telling which tasklets exist.
    for problem in [] if broken else unused_settings(profile, settings, plugins, tasklets):
        report.refuse(LoadError(problem), profile)
