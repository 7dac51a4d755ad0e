"""Moving all that the store has under a plugin's or a tasklet's name to another name."""

from collections.abc import Collection

from msgspec import Struct

from . import measures, values
from .schema import CANCELLED, READY
from .transaction import Transaction

#: Naming every state lets the index find the jobs of one lane.
_STATES = list(range(READY, CANCELLED + 1))
#: Each table with the columns profile and tasklet, and its other columns that make a row unique.
#: Where both names have such a row, the new name's stays.
_NAMING_TASKLETS = {
    "controls": (),
    "cursors": ("schedule",),
    "slots": ("period", "fate", "reason"),
    "unique_keys": ("name", "queue", "actor"),
    "batches": ("id",),
}


class Renamed(Struct):
    tasklets: list[str]
    jobs: int = 0
    values: int = 0
    #: The names of values that both plugins have. These stay where they are.
    values_left: list[str] = []


def rename(tx: Transaction, profile: str, old: str, new: str) -> Renamed:
    """`old` and `new` are both plugins, or both the full names of tasklets."""
    tx.flush()
    named = " UNION ".join(f"SELECT profile, tasklet FROM {table}" for table in ("lanes", *_NAMING_TASKLETS))
    known = {name for its_profile, name in tx.db.run(named) if its_profile == profile}
    # A file trigger has seen files before its tasklet has had a job.
    watchers = [watcher.split("/", 2) for watcher in tx.db.column("SELECT DISTINCT watcher FROM seen_files")]
    known |= {name for _, its_profile, name in watchers if its_profile == profile}
    done = Renamed(sorted(name for name in known if old in (name, name.partition(".")[0])))
    for name in done.tasklets:
        heir = new + name.removeprefix(old)
        _rename_steps(tx, profile, name, heir)
        done.jobs += _move_lanes(tx, profile, name, heir)
        for table, unique in _NAMING_TASKLETS.items():
            _move_rows(tx, table, "tasklet", name, heir, ("profile", *unique), profile)
        _move_rows(tx, "starts", "tasklet", f"{profile}/{name}", f"{profile}/{heir}", ())
        for machine in {machine for machine, *_ in watchers}:
            prefix = f"{machine}/{profile}/"
            _move_rows(tx, "seen_files", "watcher", prefix + name, prefix + heir, ("path",))
    if "." not in old:
        _move_values(tx, values.of_plugin(profile, old), values.of_plugin(profile, new), done)
        tx.db.run("UPDATE actors SET plugin = ? WHERE profile = ? AND plugin = ?", new, profile, old)
    tx.db.run("DELETE FROM passes WHERE cursor_id NOT IN (SELECT id FROM cursors)")
    tx.db.run("UPDATE meta SET lanes_freed = epoch + 1")  # Every node reads its lanes afresh.
    tx.catalog_changed()
    tx.memory.rebuild(tx.db)
    return done


def _rename_steps(tx: Transaction, profile: str, old: str, new: str) -> None:
    """A flow knows its call of a tasklet by the function's name, and would otherwise make it again."""
    old_function, new_function = old.partition(".")[2], new.partition(".")[2]
    if old_function != new_function:
        lanes = tx.catalog.by_tasklet.get((profile, old), [])
        tx.db.run(
            "UPDATE steps SET name = ? WHERE name = ? AND kind IN ('call', 'map') AND"
            " (EXISTS (SELECT 1 FROM jobs j WHERE j.id = child AND lane + 0 IN [?])"
            " OR EXISTS (SELECT 1 FROM batches b WHERE b.id = child AND profile = ? AND tasklet = ?))",
            new_function, old_function, tx.db.ids(lanes), profile, old,
        )  # fmt: skip


def _move_lanes(tx: Transaction, profile: str, old: str, new: str) -> int:
    """The old lanes take the new name, so only the few jobs that the new name already has are rewritten."""
    db, catalog, lanes = tx.db, tx.catalog, tx.catalog.by_tasklet.get((profile, old), [])
    counts = "queued, running, succeeded, failed, cancelled"
    moved = sum(map(sum, db.run(f"SELECT {counts} FROM tallies WHERE scope IN [?]", db.ids(lanes))))
    for lane in lanes:
        if twin := catalog.lane_ids.get(catalog.lanes[lane]._replace(tasklet=new)):
            db.run("UPDATE jobs SET lane = ? WHERE state IN [?] AND lane = ?", lane, db.ids(_STATES), twin)
            for row in db.run(f"DELETE FROM tallies WHERE scope = ? RETURNING {counts}", twin):
                tx.tallies[lane] = [lane, *row]
            measures.move(tx, {twin: lane})
            db.run("DELETE FROM lanes WHERE id = ?", twin)
    db.run("UPDATE lanes SET tasklet = ? WHERE id IN [?]", new, db.ids(lanes))
    tx.flush()
    return moved


def _move_rows(
    tx: Transaction, table: str, column: str, old: str, new: str, unique: tuple[str, ...], profile: str = ""
) -> None:
    of_old, names = (
        (f"{column} = ? AND profile = ?", (old, profile)) if profile else (f"{column} = ?", (old,))
    )
    alike = "".join(f" AND twin.{each} = {table}.{each}" for each in unique)
    has_twin = f"EXISTS (SELECT 1 FROM {table} twin WHERE twin.{column} = ?{alike})"
    tx.db.run(f"DELETE FROM {table} WHERE {of_old} AND {has_twin}", *names, new)
    tx.db.run(f"UPDATE {table} SET {column} = ? WHERE {of_old}", new, *names)


def _move_values(tx: Transaction, old: str, new: str, done: Renamed) -> None:
    moved = tx.db.run(
        "UPDATE kept_values SET scope = ? WHERE scope = ?"
        " AND name NOT IN (SELECT name FROM kept_values WHERE scope = ?) RETURNING name",
        new, old, new,
    )  # fmt: skip
    done.values, done.values_left = len(moved), list(values.read(tx.db, old, None))


def note_code(
    tx: Transaction, profile: str, plugin: str, digest: str, present: Collection[str]
) -> str | None:
    """Record a plugin's code. A new plugin with the code of one that is gone was moved, and takes its state.

    Returns the former name. With other nodes, which may still have that plugin, nothing is moved.
    """
    known: dict[str, str] = dict(tx.db.run(
        "SELECT plugin, digest FROM plugin_code WHERE profile = ? AND (plugin = ? OR digest = ?)",
        profile, plugin, digest,
    ))  # fmt: skip
    if known.get(plugin) != digest:
        forget_code(tx, profile, plugin)
        tx.db.run("INSERT INTO plugin_code VALUES (?, ?, ?)", profile, plugin, digest)
    gone: list[str] = [name for name in known if name not in present]
    if plugin in known or len(gone) != 1 or tx.has_company:
        return None
    forget_code(tx, profile, gone[0])
    rename(tx, profile, gone[0], plugin)
    return gone[0]


def forget_code(tx: Transaction, profile: str, plugin: str) -> None:
    tx.db.run("DELETE FROM plugin_code WHERE profile = ? AND plugin = ?", profile, plugin)
