"""`tasklets actor`."""

from __future__ import annotations

from ...model.reporting import duration
from ..context import Context
from ..output import table
from ..views import words

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...model.replies import ActorView


def list_actors(context: Context) -> None:
    found: list[ActorView] = context.request("actors")
    rows = [
        (each["id"], each["profile"], each["plugin"], words.state("stopping" if each["stopping"] else "open"),
         each["unfinished"], words.relative(each["used_at"]), duration(each["idle"]), each["pid"],
         each["node"])
        for each in found
    ]  # fmt: skip
    headings = ("ACTOR", "PROFILE", "PLUGIN", "STATE", "UNFINISHED", "USED", "IDLE LIMIT", "HOST", "NODE")
    context.show(found, table(headings, rows) if rows else ["No actors"])


def stop(context: Context, id: str, force: bool) -> None:
    context.request("actor", id=id)
    context.request("actor.stop", id=id, force=force)
    context.show({"id": id, "stopped": True}, [f"Stopped actor {id}"])
