"""`tell` commands about a profile and its plugins."""

from __future__ import annotations

from ...model.errors import Unavailable
from ...model.reporting import counted
from ..views import status as view

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...model.replies import PluginView, Status
    from ..context import Context

#: `status` needs no store, so a longer silence means that the container is frozen.
STATUS_WITHIN = 20


def status(context: Context, watch: bool) -> None:
    def fetch() -> Status:
        answer: Status = context.ask("status", within=STATUS_WITHIN)
        return answer

    if watch:
        from .. import live

        live.watch(context, fetch, view.profile_status)
    else:
        context.show(answer := fetch(), view.profile_status(answer))


def plugins(context: Context) -> None:
    context.show(found := context.ask("plugins"), view.plugins(found))


def stacks(context: Context) -> None:
    context.show(hosts := context.ask("stacks"), view.stacks(hosts))


def _loaded(context: Context, found: list[PluginView]) -> int:
    context.show(found, view.plugins(found))
    return Unavailable.code if any(each["error"] for each in found) else 0


def reload(context: Context, plugin: str | None) -> int:
    return _loaded(context, context.ask("reload", plugin=plugin))


def load(context: Context) -> int:
    return _loaded(context, context.ask("load"))


def unload(context: Context) -> None:
    context.ask("unload")
    context.show({"name": context.profile, "loaded": False}, [f"Unloaded profile {context.profile}"])


def rename(context: Context, old: str, new: str) -> None:
    done = context.ask("rename", old=old, new=new)
    lines = [
        f"Moved {counted(done['jobs'], 'job')} and {counted(done['values'], 'value')} from {old} to {new}"
    ]
    if left := done["values_left"]:
        lines.append(f"{new} keeps the values that it had already set: {', '.join(left)}")
    context.show(done, lines)


def resize(context: Context, pool: str, size: int) -> None:
    answer = context.ask("resize", pool=pool, size=size)
    context.show(answer, [f"Pool {pool} has size {size}, until the container restarts"])
