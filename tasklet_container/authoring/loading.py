"""From an imported plugin to tasklets that are described and ready to call."""

import inspect
import os
import sys
from collections.abc import Callable
from traceback import extract_tb
from types import ModuleType
from typing import Any, NamedTuple

import pluggy

from ..model.checks import Misfit
from ..model.errors import InvalidInput, LoadError
from ..model.names import function_of_django_task
from ..model.tasklets import Tasklet
from . import defaults
from .declarations import declaration_of, place_of, refusal
from .members import Members
from .parameters import Parameters
from .registry import Registry
from .rules import check_description
from .runnable import AsyncRunnable, Runnable

_MACHINERY = tuple(os.path.dirname(file) + os.sep for file in (__file__, pluggy.__file__))


class LoadedPlugin(NamedTuple):
    name: str
    #: By full name, in the order of definition.
    tasklets: dict[str, Runnable]


def load_plugin(
    name: str, target: object, settings: dict[str, Any], extensions: dict[str, object]
) -> LoadedPlugin:
    """`target` is a module, class, instance or function, or the tuple of an app's modules.

    Of `extensions`, only the hooks apply.
    """
    try:
        return _load(
            name, target, settings, {k: each for k, each in extensions.items() if each is not target}
        )
    except LoadError:
        raise
    except Exception as error:  # From a constructor or a hook.
        frames = extract_tb(error.__traceback__)
        entered = (f for f in frames if not f.filename.startswith(_MACHINERY))
        frame = next(entered, frames[-1])
        raise LoadError(f"{type(error).__name__}: {error}", frame.filename, frame.lineno) from error


def _load(name: str, target: object, settings: dict[str, Any], extensions: dict[str, object]) -> LoadedPlugin:
    members = Members(target, settings, extensions.values())
    registry = Registry()
    # pluggy calls the latest first. So the plugin overrides its extensions, and the first listed the rest.
    registry.add([defaults])
    for extension in reversed(extensions.values()):
        registry.add(Members(extension, None, [target]).holders)
    registry.add(members.holders)
    registry.check()
    _refuse_idle_schedule()

    answers = registry.hook.tasklet_collect(plugin=name, members=members.functions, settings=settings)
    functions = [function for answer in reversed(answers) for function in answer]
    if inspect.isroutine(target):
        functions.append(target)
    tasklets: dict[str, Runnable] = {}
    owners: dict[str, Tasklet] = {}
    for function in dict.fromkeys(functions):
        runnable = _prepare(name, function, settings, registry)
        tasklet = runnable.description
        claims = {f"the name {tasklet.name}": "rename one, or give it @tasklet(name=...)"}
        claims |= {f"the trigger id {trigger.id!r}": "give each its own" for trigger in tasklet.triggers}
        for claim, advice in claims.items():
            if (first := owners.setdefault(claim, tasklet)) is not tasklet:
                raise refusal(f"{claim} is already used at {first.file}:{first.line}; {advice}", function)
        tasklets[tasklet.name] = runnable
    if (
        not tasklets
        and isinstance(target, ModuleType)
        and not any(map(registry.get_hookcallers, members.holders))
    ):
        _refuse_imported_tasklets(target)
    return LoadedPlugin(name, tasklets)


def _refuse_imported_tasklets(module: ModuleType) -> None:
    """A plugin that does nothing but import an application's tasklets would otherwise load, with none."""
    for name, value in vars(module).items():
        if (function := function_of_django_task(value)) or declaration_of(value):
            origin = (function or value).__module__
            raise LoadError(
                f"this plugin has no tasklets of its own, and {name} is imported from {origin}. "
                "To run an application's tasklets, name it under apps: in profile.yaml",
                module.__file__,
            )


def _prepare(
    plugin: str, function: Callable[..., Any], settings: dict[str, Any], registry: Registry
) -> Runnable:
    declared = declaration_of(function)
    fields = dict(declared.fields) if declared else {}
    bare_name = fields.pop("name", None) or getattr(function, "__name__", "<unnamed>")
    if not callable(function) or bare_name.startswith("<"):
        raise refusal(
            f"{function!r} is not a named function; name one with tasklet(function, name=...)", function
        )
    name = f"{plugin}.{bare_name}"
    layers = (function, inspect.unwrap(function))

    def find_supplier(parameter: str, annotation: Any) -> Any:
        return registry.hook.tasklet_supply(
            tasklet_name=name, name=parameter, annotation=annotation, settings=settings
        )

    try:
        if any(inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each) for each in layers):
            raise InvalidInput("a generator cannot be a tasklet, as calling it runs nothing; return a list")
        parameters = Parameters(function, fields, find_supplier)
        awaited = [supply.name for supply in parameters.supplies if supply.is_async]
        if awaited and not any(map(inspect.iscoroutinefunction, layers)):
            raise InvalidInput(f"the supplier of {awaited[0]} is async, so the tasklet must be `async def`")
        file, line = place_of(function)
        fields |= {"file": file or "", "line": line or 0}
        fields |= {"is_flow": True} if parameters.is_flow else {}
        doc = inspect.cleandoc(getattr(function, "func", function).__doc__ or "")
        # A plain wrapper of an `async def` may block, as `asyncio.run` does, so it starts on a thread.
        fields["is_async"] = inspect.iscoroutinefunction(function) or bool(awaited)
        description = Tasklet(name, plugin, doc, parameters=tuple(parameters.described), **fields)
        check_description(description)
    except (InvalidInput, Misfit) as error:
        raise refusal(f"{name}: {error}", function) from None
    hook = registry.hook.tasklet_run
    return (AsyncRunnable if description.is_async else Runnable)(
        description, function, parameters, hook if len(hook.get_hookimpls()) > 1 else None
    )


def _refuse_idle_schedule() -> None:
    scheduler = getattr(sys.modules.get("schedule"), "default_scheduler", None)
    if scheduler and scheduler.jobs:
        raise refusal(
            "schedule.every()...do() hands this function to a scheduler that nobody runs; "
            "decorate it with @run_every(schedule.every()...) and leave out .do()",
            scheduler.jobs[0].job_func,
        )
