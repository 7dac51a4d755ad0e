"""Actors. Their order is a lock, so each has at most one job that is ready or running."""

from ..model.errors import InvalidInput, NotFound, Unavailable, did_you_mean
from ..model.jobs import iso
from ..model.replies import ActorView
from . import job_control, values
from .database import Database
from .schema import READY
from .transaction import Transaction

_BUSY = "EXISTS (SELECT 1 FROM locks WHERE name = 'actor ' || a.id)"


def lock_of(actor: str) -> str:
    return f"actor {actor}"


def describe(db: Database, actor: str | None = None) -> list[ActorView]:
    rows = db.run(
        "SELECT a.id, profile, plugin, idle, used_at, stopping, o.name,"
        " (SELECT count(*) FROM (SELECT 1 FROM locks WHERE name = 'actor ' || a.id LIMIT 10000) capped)"
        " FROM actors a LEFT JOIN owners o ON o.id = a.owner WHERE a.id = coalesce(?, a.id) ORDER BY a.id",
        actor,
    )
    return [
        {"id": name, "profile": profile, "plugin": plugin, "idle": idle, "used_at": iso(used),
         "stopping": bool(stopping), "node": node, "unfinished": unfinished, "pid": None}
        for name, profile, plugin, idle, used, stopping, node, unfinished in rows
    ]  # fmt: skip


def require(db: Database, actor: str, profile: str | None = None, plugin: str | None = None) -> None:
    """It must exist and, where they are given, run that plugin of that profile."""
    for its_profile, its_plugin in db.run("SELECT profile, plugin FROM actors WHERE id = ?", actor):
        if profile not in (None, its_profile) or plugin not in (None, its_plugin):
            raise InvalidInput(
                f"Actor {actor!r} runs plugin {its_plugin} of profile {its_profile}, "
                f"not {plugin or its_plugin} of {profile or its_profile}"
            )
        return
    raise NotFound(f"There is no actor {actor!r}{did_you_mean(actor, db.column('SELECT id FROM actors'))}")


def matching(db: Database, actor: str, profile: str | None, plugin: str | None) -> ActorView:
    require(db, actor, profile, plugin)
    return describe(db, actor)[0]


def create(
    tx: Transaction,
    actor: str,
    profile: str,
    plugin: str,
    idle: float | None,
    most: int,
    first: dict[str, bytes],
) -> None:
    if tx.db.value("SELECT count(*) FROM actors") >= most:
        raise Unavailable(f"{most} actors are alive, which is the limit (limits.actors). Stop one first.")
    [life] = tx.serials()
    tx.db.run(
        "INSERT INTO actors VALUES (?, ?, ?, ?, ?, ?, NULL, 0)", actor, profile, plugin, life, idle, tx.now
    )
    values.write(tx, values.of_actor(actor), first)


def use(tx: Transaction, actor: str, profile: str, plugin: str) -> None:
    """Check that the actor can take a job for this plugin, and restart its idle time."""
    require(tx.db, actor, profile, plugin)
    if not tx.db.run(
        "UPDATE actors SET used_at = ? WHERE id = ? AND stopping = 0 RETURNING 1", tx.now, actor
    ):
        raise InvalidInput(f"Actor {actor!r} is stopping, and takes no more jobs")


def ready_jobs(tx: Transaction, lanes: list[int]) -> list[tuple[int, int, str, int, int | None]]:
    """job, lane, actor, its life and its node."""
    return tx.db.run(
        "SELECT j.id, lane, actor, life, a.owner FROM jobs j CROSS JOIN actors a"
        f" WHERE state = {READY} AND lane IN [?] AND a.id = actor ORDER BY rank, j.id",
        tx.db.ids(lanes),
    )


def set_owner(tx: Transaction, actor: str, owner: int | None) -> None:
    tx.db.run("UPDATE actors SET owner = ?, used_at = ? WHERE id = ?", owner, tx.now, actor)
    tx.newsworthy |= owner is None


def stop(tx: Transaction, actor: str, force: bool) -> None:
    """It takes no more jobs. With `force`, those that it has are cancelled."""
    require(tx.db, actor)
    tx.db.run("UPDATE actors SET stopping = 1 WHERE id = ?", actor)
    if force:
        jobs = tx.db.column("SELECT abs(turn) FROM locks WHERE name = ?", lock_of(actor))
        job_control.cancel(tx, jobs, f"actor {actor} was stopped", force=True)
    tx.catalog_changed()


def spent(tx: Transaction, owner: int) -> list[str]:
    """Actors of this node, or of none, that have no work left and are stopping or idle for too long."""
    tx.db.run(f"UPDATE actors AS a SET used_at = ? WHERE idle IS NOT NULL AND {_BUSY}", tx.now)
    return tx.db.column(
        f"UPDATE actors AS a SET stopping = 1 WHERE coalesce(owner, ?) = ? AND NOT {_BUSY}"
        " AND (stopping = 1 OR used_at + idle <= ?) RETURNING id",
        owner, owner, tx.now,
    )  # fmt: skip


def shortest_idle(db: Database) -> float | None:
    """Zero where an actor is stopping, and None where none can end by itself."""
    seconds: float | None = db.value("SELECT min(CASE WHEN stopping = 1 THEN 0 ELSE idle END) FROM actors")
    return seconds


def remove(tx: Transaction, actor: str) -> None:
    if tx.db.run("DELETE FROM actors WHERE id = ? AND stopping = 1 RETURNING id", actor):
        values.clear(tx, values.of_actor(actor))
        tx.catalog_changed()
