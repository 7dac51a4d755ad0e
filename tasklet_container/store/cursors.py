"""How far each schedule has come, and the slots that made no job."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from ..model.jobs import iso
from ..model.replies import ScheduleHistory
from ..schedules.cursor import Absence
from .catalog import Control
from .database import Database, Row
from .schema import IN_FORCE, SUCCEEDED
from .transaction import Transaction

PASSES_KEPT = 50
#: anchor, latest, fired.
Position = tuple[float, float, int]


def _of_plugin(db: Database, profile: str, plugin: str) -> dict[tuple[str, str], tuple[int, Position]]:
    rows = db.run(
        "SELECT tasklet, schedule, id, anchor, latest, fired FROM cursors WHERE profile = ?"
        " AND substr(tasklet, 1, CAST(? AS INTEGER)) = ?",
        profile, len(plugin) + 1, f"{plugin}.",
    )  # fmt: skip
    return {row[:2]: (row[2], row[3:]) for row in rows}


def drop_unused(
    tx: Transaction, profile: str, plugin: str, own: Collection[tuple[str, str]] | None = None
) -> None:
    """Drop a plugin's cursors that no version in force uses. `own` are all those that this node uses."""
    found = _of_plugin(tx.db, profile, plugin)
    if not (in_doubt := found.keys() - (own or ())):
        return
    declared: dict[str, set[str]] = defaultdict(set)
    loaded_here = set()
    for name, keys, owner in tx.db.run(
        f"SELECT name, schedules, owner FROM tasklets WHERE profile = ? AND plugin = ? AND {IN_FORCE}",
        profile, plugin,
    ):  # fmt: skip
        if own is not None and owner == tx.owner:
            loaded_here.add(name)
        else:
            declared[name].update(keys.split())

    def is_used(tasklet: str, schedule: str) -> bool:
        if tx.catalog.controls.get((profile, tasklet), Control()).schedules is None:
            return schedule in declared.get(tasklet, ())
        # Schedules that were set by command are the same on every node that has the tasklet.
        return tasklet in declared and tasklet not in loaded_here

    if gone := [found[key][0] for key in in_doubt if not is_used(*key)]:
        tx.db.run("DELETE FROM cursors WHERE id IN [?]", tx.db.ids(gone))
        tx.db.run("DELETE FROM passes WHERE cursor_id IN [?]", tx.db.ids(gone))


def find_or_add(
    tx: Transaction, profile: str, plugin: str, wanted: Mapping[tuple[str, str], Position]
) -> dict[tuple[str, str], tuple[int, Position]]:
    """The id and position of each cursor, by tasklet and schedule. Existing ones keep their position."""
    found = _of_plugin(tx.db, profile, plugin) if wanted else {}
    if new := [key for key in wanted if key not in found]:
        found |= {key: (serial, wanted[key]) for key, serial in zip(new, tx.serials(len(new)), strict=True)}
        tx.db.each(
            "id INT, tasklet TEXT, schedule TEXT, anchor REAL, latest REAL, fired INT",
            [(found[key][0], *key, *wanted[key]) for key in new],
            "INSERT INTO cursors (id, tasklet, schedule, anchor, latest, fired, profile)"
            " SELECT r.*, ? FROM r",
            profile,
        )
    return {key: found[key] for key in wanted}


def note_absence(tx: Transaction, profile: str, plugin: str | None, cause: str) -> None:
    """Why the schedules of a plugin, or of a whole profile, are not in force. It holds until `move`."""
    prefix = f"{plugin}." if plugin else ""
    tx.db.run(
        "UPDATE cursors SET absence = ?, absent_since = coalesce(absent_since, ?) WHERE profile = ?"
        " AND substr(tasklet, 1, CAST(? AS INTEGER)) = ?",
        cause, tx.now, profile, len(prefix), prefix,
    )  # fmt: skip


def absences(db: Database, ids: Collection[int]) -> dict[int, Absence]:
    sql = "SELECT id, absence, absent_since FROM cursors WHERE id IN [?] AND absence IS NOT NULL"
    return {which: Absence(*rest) for which, *rest in db.run(sql, db.ids(ids))} if ids else {}


def ids_of(db: Database, profile: str, tasklet: str) -> dict[str, int]:
    """By the key of each of its schedules."""
    return dict(
        db.run("SELECT schedule, id FROM cursors WHERE profile = ? AND tasklet = ?", profile, tasklet)
    )


def read(db: Database, ids: Collection[int]) -> list[Row]:
    """id, anchor, latest, fired, and whether the schedule's previous job is unfinished."""
    return db.run(
        f"SELECT c.id, anchor, latest, fired, coalesce(state < {SUCCEEDED} AND abandoned = 0, false)"
        " FROM cursors c LEFT JOIN jobs j ON j.id = last_job WHERE c.id IN [?]",
        db.ids(ids),
    )


def move(tx: Transaction, rows: Sequence[tuple[int, float, float, int, int | None]]) -> None:
    """id, anchor, latest, fired, and the job just made, if any."""
    tx.db.each(
        "which INT, a REAL, l REAL, f INT, job INT",
        rows,
        "UPDATE cursors SET anchor = r.a, latest = r.l, fired = r.f, last_job = coalesce(r.job, last_job),"
        " absence = NULL, absent_since = NULL FROM r WHERE id = r.which",
    )


def record_passes(tx: Transaction, rows: Sequence[tuple[int, int, str, str, float, float, int]]) -> None:
    """cursor, jobs made before, reason, kind, first slot, last slot, count."""
    columns = "which INT, fired INT, reason TEXT, kind TEXT, first_slot REAL, last_slot REAL, n INT"
    tx.db.each(
        columns,
        rows,
        "INSERT INTO passes SELECT * FROM r WHERE true ON CONFLICT (cursor_id, fired, reason) DO UPDATE"
        " SET last_slot = excluded.last_slot, n = passes.n + excluded.n",
    )
    totals: dict[int, dict[str, int]] = {}
    for which, _, _, kind, _, _, count in rows:
        totals.setdefault(which, {"skipped": 0, "missed": 0})[kind] += count
    counted = [(which, n["skipped"], n["missed"]) for which, n in totals.items()]
    for sql in (
        "UPDATE cursors SET skipped = skipped + r.s, missed = missed + r.m FROM r WHERE id = r.which",
        "DELETE FROM passes WHERE cursor_id IN [SELECT which FROM r] AND last_slot < (SELECT p.last_slot FROM"
        f" passes p WHERE p.cursor_id = passes.cursor_id ORDER BY 1 DESC LIMIT 1 OFFSET {PASSES_KEPT - 1})",
    ):
        tx.db.each("which INT, s INT, m INT", counted, sql)


def histories(db: Database, ids: Collection[int], passes: int) -> dict[int, ScheduleHistory]:
    """Each cursor's counts, last job and latest stretches of passed slots. All are empty for a new one."""
    rows = db.run(
        "SELECT c.id, fired, skipped, missed, last_job, coalesce(scheduled_for, submitted_at)"
        " FROM cursors c LEFT JOIN jobs j ON j.id = last_job WHERE c.id IN [?]",
        db.ids(ids),
    )
    blanks = [(which, 0, 0, 0, None, None) for which in ids]
    found = {
        which: ScheduleHistory(
            fired=fired, skipped=skipped, missed=missed, last_job=job, last_run=iso(slot), passed=[]
        )
        for which, fired, skipped, missed, job, slot in blanks + rows
    }
    for which, _, reason, kind, first, last, n in db.run(
        "SELECT * FROM passes WHERE cursor_id IN [?] ORDER BY last_slot DESC", db.ids(list(found))
    ):
        if len(passed := found[which]["passed"]) < passes:
            passed.append(
                {"kind": kind, "reason": reason, "first": iso(first), "last": iso(last), "count": n}
            )
    return found
