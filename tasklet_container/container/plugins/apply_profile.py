"""Applying a profile's overrides and pools to the tasklets that a plugin declares."""

from collections.abc import Collection, Sequence

from ...config.overrides import Override, apply_override
from ...config.profile import ProfileSettings
from ...core.schedules_in_force import Schedules, SchedulesInForce
from ...core.tasklets import LoadedTasklet
from ...model.errors import InvalidInput, LoadError, did_you_mean
from ...model.home import Home
from ...model.names import short_names
from ...model.policy import stands_for
from ...model.tasklets import Tasklet
from ..supervisor.lifecycle import holds_start

#: The options that `_check` may refuse.
_CHECKED = {"pool", "lock", "rate", "rate_group", "retry_on", "isolated", "max_memory"}


def override_for(settings: ProfileSettings, tasklet: Tasklet) -> Override | None:
    return next(filter(None, map(settings.tasklets.get, (tasklet.name, *short_names(tasklet.name)))), None)


def apply_profile(
    home: Home,
    profile: str,
    settings: ProfileSettings,
    declared: list[Tasklet],
    in_force: SchedulesInForce,
    exceptions: Sequence[str],
) -> Schedules:
    """Each tasklet with its schedules. A `LoadError` points at the override or the decorator at fault.

    `exceptions` names the exception classes that the plugin has imported.
    """
    applied: Schedules = {}
    has_stop_tasklet = any(tasklet.on_stop for tasklet in declared)
    for tasklet in declared:
        override = override_for(settings, tasklet)
        tasklet = apply_override(tasklet, override) if override else tasklet
        loaded = LoadedTasklet(profile, tasklet, settings.pools)
        overridden = bool(override and override.changes_schedule)
        try:
            applied[loaded] = in_force.entries_of(
                loaded, tasklet.schedules, "profile.yaml" if overridden else "code"
            )
            overridden = bool(override and override.options.keys() & _CHECKED)
            if tasklet.program and override and "max_memory" in override.options:
                raise InvalidInput("a command's max_memory can be set only in its commands file")
            _check(tasklet, settings)
            if override and "retry_on" in override.options:
                _check_exception_names(tasklet.retry_on, exceptions)
            if tasklet.isolated and has_stop_tasklet:
                raise InvalidInput(
                    "isolated runs need a second host, which a plugin with @run_on_stop cannot have; "
                    "move this tasklet to another plugin, or clean up with atexit"
                )
        except InvalidInput as error:
            place = (
                (override.file, override.line)
                if override and overridden
                else (home.shown(tasklet.file), tasklet.line)
            )
            cause = str(error) if str(error).startswith(tasklet.name) else f"{tasklet.name}: {error}"
            raise LoadError(cause, *place) from None
    return applied


def unused_settings(
    profile: str, settings: ProfileSettings, plugins: Collection[str], tasklets: Sequence[Tasklet]
) -> list[str]:
    """Settings that apply to nothing, which usually means a typo."""
    used = {id(override_for(settings, tasklet)) for tasklet in tasklets}
    found = [
        f"{each.file}:{each.line}: there is no tasklet {name!r}"
        + did_you_mean(name, (tasklet.name for tasklet in tasklets))
        for name, each in settings.tasklets.items()
        if id(each) not in used
    ]
    for key, names in (("settings", settings.settings), ("processes", settings.processes)):
        found += [
            f"profiles/{profile}/profile.yaml: {key} names {name!r}, which is not one of its plugins"
            + did_you_mean(name, plugins)
            for name in names
            if name not in plugins
        ]
    return found


def _check_exception_names(names: Sequence[str], exceptions: Sequence[str]) -> None:
    for name in names:
        if not any(stands_for(name, known) for known in exceptions):
            bare = name.rpartition(".")[2]
            same = [known for known in exceptions if stands_for(bare, known)]
            hint = did_you_mean(name, same) or did_you_mean(
                bare, {it.rpartition(".")[2] for it in exceptions}
            )
            raise InvalidInput(
                f"retry_on names {name!r}, but the plugin has no exception class of that name"
                + (hint or ". Give the class's own name, and import its module at the top of the plugin")
            )


def _check(tasklet: Tasklet, settings: ProfileSettings) -> None:
    if tasklet.pool and tasklet.pool not in settings.pools:
        hint = did_you_mean(tasklet.pool, settings.pools) or "; add it under pools: in profile.yaml"
        raise InvalidInput(f"the profile has no pool {tasklet.pool!r}{hint}")
    if tasklet.rate_group and not tasklet.rate:
        raise InvalidInput("rate_group needs a rate; give each tasklet of the group the same one")
    if tasklet.retry_on and tasklet.program:
        raise InvalidInput("retry_on names exceptions, and a command raises none")
    if tasklet.max_memory is not None and not (tasklet.isolated or tasklet.program):
        raise InvalidInput("max_memory needs isolated=True, as only a process of its own has a size")
    if tasklet.isolated and tasklet.program:
        raise InvalidInput("a command has processes of its own anyway, so it takes no isolated")
    if tasklet.isolated and (tasklet.service or tasklet.on_stop or holds_start(tasklet)):
        raise InvalidInput("a service, start-up or stop tasklet belongs to its host, and cannot be isolated")
    if tasklet.lock and tasklet.queues:
        raise InvalidInput("a queue's jobs carry no lock; use concurrency=1 to take them one at a time")
