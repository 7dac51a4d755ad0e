"""The hooks that a plugin or an extension can implement. An implementation names only what it needs."""

from collections.abc import Callable, Iterable
from typing import Any

import pluggy

from ..model.tasklets import Tasklet
from .monitor import Monitor

PROJECT = "tasklet_container"

hookimpl = pluggy.HookimplMarker(PROJECT)
_hookspec = pluggy.HookspecMarker(PROJECT)


@_hookspec
def tasklet_collect(
    plugin: str, members: list[object], settings: dict[str, Any]
) -> Iterable[Callable[..., Any]] | None:
    """At load: return functions that are to be tasklets of the plugin, decorated or not.

    `members` holds what the plugin defines: its functions, and the bound methods of its instances.
    """


@_hookspec(firstresult=True)
def tasklet_supply(
    tasklet_name: str, name: str, annotation: Any, settings: dict[str, Any]
) -> Callable[..., Any] | None:
    """At load, for each parameter: return a supplier for it, or None to leave it to the caller.

    The supplier is called for each run, with `monitor` if it has a parameter of that name. It returns
    the value, or yields it once and then cleans up. For `async def` tasklets it may be async too.
    `annotation` is None where there is none, and text where it cannot be resolved.
    """


@_hookspec(firstresult=True)
def tasklet_run(
    tasklet: Tasklet, arguments: dict[str, Any], monitor: Monitor, call: Callable[[], Any]
) -> Any:
    """For each run: return its result.

    With `wrapper=True`, `result = yield` spans the whole run of a `def` or an `async def` tasklet.
    Any other implementation comes first, and replaces the run by returning something other than None.
    `arguments` holds the caller's converted arguments, and may be changed. `call` supplies the others
    and calls the function; for an `async def` tasklet it returns a coroutine.
    """
