"""`tasklets debug`: one tasklet on this process's main thread, with the terminal left to it."""

import asyncio
import logging
import os
import pdb
import sys
from bdb import BdbQuit
from collections.abc import Coroutine, MutableMapping
from contextlib import redirect_stderr, redirect_stdout
from contextvars import copy_context
from time import time
from typing import Any, TextIO

import msgspec

from ...authoring.run import LooseValues
from ...authoring.runnable import Runnable
from ...config.container import load_container_settings
from ...container.commands.names import full_name, no_such_tasklet
from ...container.discovery.scan import Found, discover
from ...container.supervisor.lifecycle import holds_start
from ...core.tasklets import LoadedTasklet
from ...host import importer, loading
from ...host.runs import HostRun
from ...model import messages as m
from ...model.arguments import Binder
from ...model.context import current_run
from ...model.encoding import encode
from ...model.errors import JobFailed, LoadError, NotFound, did_you_mean
from ...model.home import working_folder
from ...model.jobs import Ending, Outcome
from ...model.plugins import Snapshot
from ...model.reporting import return_code
from .. import output
from ..context import Context
from .inspection import Inspection
from .ownership import keeps_owner


class _DebugRun(HostRun):
    _values = LooseValues()
    runner: asyncio.Runner

    def write(self, text: str) -> None:
        output.note(self.clean(text).removesuffix("\n"))

    def open_values(self) -> MutableMapping[str, Any]:
        return self._values

    def wait_for(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return self.runner.run(coroutine, context=copy_context())


class _Masked:
    """A stream that masks what is printed to it, as a run's log would. In all else it is the terminal."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write((current_run.get() or _DebugRun(0, 0, 1, "")).clean(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@keeps_owner
def debug(context: Context, tasklet: str, arg: list[str], profile: str, pdb: bool) -> int:
    home, cwd = context.home, working_folder()
    inspection = Inspection(home, load_container_settings(home), profile)
    found = discover(home, profile, inspection.settings)
    plugin = _plugin_of(tasklet, inspection, found)
    code = asyncio.run(inspection.code_of(plugin, found.extensions))
    settings, limits = inspection.settings.settings.get(plugin.name, {}), inspection.container.limits
    secrets = inspection.secrets
    HostRun.setup = m.Load(home.root, profile, settings, secrets, limits.size, limits.depth, limits.log)
    os.environ.update(inspection.environment)
    os.chdir(home.root)
    importer.install(code)
    stdout, stderr = _Masked(sys.stderr if context.json else sys.stdout), _Masked(sys.stderr)
    with redirect_stdout(stdout), redirect_stderr(stderr), asyncio.Runner() as runner:
        runnables = _load(code, settings, pdb)
        logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
        known = {name: LoadedTasklet(profile, each.description) for name, each in runnables.items()}
        if (chosen := runnables.get(full_name(tasklet, known) or "")) is None:
            raise no_such_tasklet(profile, tasklet, runnables)
        binder = Binder(chosen.description)
        arguments = encode(binder.bind(*binder.split_words(arg), cwd), "the arguments")
        others = [each for each in runnables.values() if each is not chosen]
        for each in others:
            if holds_start(each.description) and _run(each, b"{}", runner, pdb).error:
                raise JobFailed(f"The start-up tasklet {each.description.name} failed")
        ending = _run(chosen, arguments, runner, pdb)
        for each in others:
            if each.description.on_stop:
                _run(each, b"{}", runner, pdb)
    return _report(context, chosen.description.name, ending)


def _plugin_of(name: str, inspection: Inspection, found: Found) -> Snapshot:
    plugin, dot, _ = name.partition(".")
    for needed in (plugin if dot else "", *inspection.settings.extensions):
        if needed in found.broken:
            raise found.broken[needed]
    if dot and plugin not in found.plugins:
        raise NotFound(
            f"Profile {inspection.profile} has no plugin {plugin!r}{did_you_mean(plugin, found.plugins)}"
        )
    plugins = [found.plugins[plugin]] if dot else list(found.plugins.values())
    if len(plugins) == 1:
        return plugins[0]
    loads = asyncio.run(inspection.load_all(plugins, found.extensions))
    known = {it.tasklet.name: it for each in loads if not isinstance(each, LoadError) for it in each}
    if match := full_name(name, known):
        return found.plugins[match.partition(".")[0]]
    errors = [each for each in (*loads, *found.broken.values()) if isinstance(each, LoadError)]
    broken = "".join(f"\nA plugin failed to load: {each}" for each in errors)
    raise no_such_tasklet(inspection.profile, name, known, broken)


def _load(code: m.Code, settings: dict[str, Any], post_mortem: bool) -> dict[str, Runnable]:
    try:
        return loading.load(code, settings).tasklets
    except LoadError as error:
        cause = _DebugRun(0, 0, 1, "").clean(error.cause)
        if post_mortem and error.__cause__:
            output.note(cause)
            pdb.post_mortem(error.__cause__.__traceback__)
        raise LoadError(cause, error.file, error.line) from None


def _run(runnable: Runnable, arguments: bytes, runner: asyncio.Runner, post_mortem: bool) -> Ending:
    run, started = _DebugRun(0, 0, 1, runnable.description.name), time()
    run.runner = runner
    current_run.set(run)
    try:
        value = runnable.call(arguments, run)
        return run.returned(run.wait_for(value) if runnable.is_async else value, started, time())
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt | BdbQuit):
            run.stop = m.Stop(0, 0, Outcome.CANCELLED, "interrupted")
            return run.raised(error, started, time())
        trace = error.__traceback__
        ending = run.raised(error.with_traceback(trace and trace.tb_next), started, time())
        if post_mortem and ending.outcome is Outcome.FAILED:
            pdb.post_mortem(trace)
        return ending


def _report(context: Context, name: str, ending: Ending) -> int:
    result, error = msgspec.json.decode(ending.result or b"null"), msgspec.to_builtins(ending.error)
    if ending.outcome is not Outcome.SUCCEEDED:
        output.note(f"{name} {ending.outcome}{f': {ending.error.message}' if ending.error else ''}")
    text = result if isinstance(result, str) else msgspec.json.format(ending.result or b"null").decode()
    context.show(
        {"tasklet": name, "outcome": ending.outcome.value, "result": result, "error": error,
         "warnings": list(ending.warnings)},
        [] if result is None else [text],
    )  # fmt: skip
    return return_code(ending.outcome, bool(ending.warnings))
