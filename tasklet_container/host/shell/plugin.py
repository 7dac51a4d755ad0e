"""A commands file as a plugin. Each command becomes a function, which is loaded like any tasklet's."""

import hashlib
import os
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from ...authoring.declarations import declare
from ...authoring.hooks import hookimpl
from ...config.overrides import apply_override
from ...config.shell_commands import Command, read_commands
from ...model.context import current_run
from ...model.environment import COPY_VARIABLE
from ...model.errors import InvalidInput, LoadError
from ...model.plugins import Snapshot
from ...model.secrets import Secret, secrets_in
from ...model.signals import Abort, CommandFailed
from ...model.tasklets import Program, Tasklet, Trigger
from ..runs import HostRun
from .launch import Launcher, heed_ignored_signals
from .process import CommandProcess


class CommandsPlugin:
    """Raises `LoadError` for a file that is wrong."""

    def __init__(self, snapshot: Snapshot) -> None:
        commands = read_commands(snapshot.commands or b"", snapshot.origin, os.getcwd())
        self._functions = [_function_for(snapshot.name, *entry) for entry in commands.items()]
        heed_ignored_signals()

    @hookimpl
    def tasklet_collect(self) -> list[Callable[..., None]]:
        return self._functions


def _function_for(plugin: str, name: str, command: Command) -> Callable[..., None]:
    try:
        launcher = Launcher(command)
        steps = [_step_for(step, Launcher(replace(command, run=run))) for step, run in command.steps.items()]
    except InvalidInput as error:
        raise LoadError(f"{name}: {error}", command.override.file, command.override.line) from None
    defaults = command.parameters | ({COPY_VARIABLE: "0"} if command.service else {})
    secrets = (*secrets_in(command.env), *command.from_files)
    for key, text in defaults.items():
        if text and any(secret in text for secret in command.from_files):
            defaults[key] = Secret(text)  # Listings show a parameter's default, unless it is marked.

    def run_command(**arguments: Any) -> None:
        run = current_run.get()
        assert isinstance(run, HostRun)
        run.secrets += secrets
        variables = {key: _as_variable(key, value) for key, value in (defaults | arguments).items()}
        if not steps:
            CommandProcess(launcher, run).run_to_end(variables)
            return
        from ...authoring.flow import flow_of_run

        with flow_of_run() as flow:
            for step in steps:
                flow.step(step, variables)

    function: Any = run_command
    function.__doc__ = command.description
    function.__signature__ = Signature(
        [
            Parameter(key, Parameter.POSITIONAL_OR_KEYWORD, default=Parameter.empty if text is None else text)
            for key, text in defaults.items()
        ],
        __validate_parameters__=False,  # Unlike in Python, a required parameter may follow an optional one.
    )
    fields = asdict(_describe(plugin, name, command))
    for derived in ("plugin", "doc", "parameters"):
        del fields[derived]
    return declare(run_command, {key: value for key, value in fields.items() if value != ()} | {"name": name})


def _step_for(name: str, launcher: Launcher) -> Callable[[dict[str, str]], None]:
    def run_step(variables: dict[str, str]) -> None:
        try:
            CommandProcess(launcher, current_run.get()).run_to_end(variables)
        except CommandFailed as failure:
            raise CommandFailed(f"step {name}: {failure}") from None

    run_step.__name__ = name
    return run_step


def _describe(plugin: str, name: str, command: Command) -> Tasklet:
    tasklet = Tasklet(
        f"{plugin}.{name}",
        plugin,
        file=command.override.file,
        line=command.override.line,
        at_most_once=not command.service,
        is_flow=bool(command.steps),
        service=command.service,
        triggers=(Trigger(command.trigger),) if command.trigger else (),
        at_boot=command.at_boot,
        copies=command.copies,
        restart=command.restart,
        autostart=command.autostart,
        program=Program(command.stop_wait, _fingerprint(command)),
    )
    return apply_override(tasklet, command.override)


def _fingerprint(command: Command) -> str:
    """It leaves out what a running process does not depend on, such as the command's line in the file."""
    essentials = replace(command, description="", copies=1, restart="always", autostart=True, override=None)
    limits = command.override.hang, command.override.options.get("max_memory")
    return hashlib.sha256(msgspec.json.encode([essentials, limits], order="sorted")).hexdigest()


def _as_variable(name: str, value: Any) -> str:
    text = "" if value is None else value if isinstance(value, str) else msgspec.json.encode(value).decode()
    if "\0" in text:
        raise Abort(f"{name} has a NUL character, which a variable cannot hold")
    return text
