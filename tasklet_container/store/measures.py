"""Figures for charts and metrics. They outlive pruning, and a crash may lose the last second of them."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any

from ..model.jobs import Outcome, iso
from .database import Database
from .transaction import Transaction

#: Upper bounds of the duration histogram, in seconds.
BUCKETS = (0.001, 0.01, 0.1, 0.5, 1, 5, 10, 30, 60, 300, 900, 3600)
_bucket_of = partial(bisect_left, BUCKETS)
#: In minutes: how long history is kept, and how long by the minute and not by the hour.
_KEPT, _KEPT_IN_DETAIL = 31 * 24 * 60, 25 * 60
_ADD_TO_HISTORY = (
    "INSERT INTO history {} ON CONFLICT (minute, profile, outcome) DO UPDATE SET n = history.n + excluded.n"
).format


class Measures:
    """Gathers in memory, so that a commit does not pay for statistics."""

    def __init__(self) -> None:
        self._runs: dict[tuple[int, str, int], int] = defaultdict(int)
        self._seconds: dict[int, float] = defaultdict(float)
        self._latest: dict[tuple[int, str], float] = {}

    def merged_with(self, tx: Transaction) -> "Measures":
        """A copy that counts the transaction's runs too. This one stays, in case the commit fails."""
        merged = Measures()
        merged._runs, merged._seconds, merged._latest = (
            self._runs.copy(),
            self._seconds.copy(),
            self._latest.copy(),
        )
        merged.add(tx)
        return merged

    def add(self, tx: Transaction) -> None:
        runs, total, latest = self._runs, self._seconds, self._latest
        for lane, outcome, seconds, lateness in tx.runs:
            for bucket, alike in groupby(seconds, _bucket_of):
                runs[lane, outcome, bucket] += len(list(alike))
            total[lane] += sum(seconds)
            if lateness is not None:
                latest[lane, "lateness"] = max(lateness, 0)
            if outcome is Outcome.SUCCEEDED:
                latest[lane, "last_success"] = tx.now

    def save(self, tx: Transaction) -> None:
        sums: dict[tuple[int, str], float] = defaultdict(float)
        history: Counter[tuple[str, str]] = Counter()
        for (lane, outcome, bucket), n in self._runs.items():
            sums[lane, f"outcome {outcome}"] += n
            sums[lane, f"bucket {bucket}"] += n
            if lane in tx.catalog.lanes:  # A topic's lane may have been freed since its last run.
                history[tx.catalog.lanes[lane].profile, outcome] += n
        sums.update({(lane, "seconds"): max(seconds, 0) for lane, seconds in self._seconds.items()})
        for values, merged in ((sums, "measures.value + excluded.value"), (self._latest, "excluded.value")):
            tx.db.each(
                "lane INT, name TEXT, value REAL",
                sorted((*key, value) for key, value in values.items()),
                "INSERT INTO measures SELECT * FROM r WHERE true"
                f" ON CONFLICT (lane, name) DO UPDATE SET value = {merged}",
            )
        tx.db.each(
            "minute INT, profile TEXT, outcome TEXT, n INT",
            sorted(
                (int(tx.now // 60), profile, str(outcome), n) for (profile, outcome), n in history.items()
            ),
            _ADD_TO_HISTORY("SELECT * FROM r WHERE true"),
        )


def move(tx: Transaction, heirs: dict[int, int]) -> None:
    """Add the figures of lanes that are being freed to those of the lanes that `heirs` maps them to."""
    moved: dict[tuple[int, str], float] = defaultdict(float)
    for lane, name, value in tx.db.run(
        "DELETE FROM measures WHERE lane IN [?] RETURNING lane, name, value",
        tx.db.ids({*heirs, *heirs.values()}),
    ):
        key: tuple[int, str] = heirs.get(lane) or lane, name
        moved[key] = max(moved[key], value) if name in ("last_success", "lateness") else moved[key] + value
    rows = [(*key, value) for key, value in moved.items()]
    tx.db.each("lane INT, name TEXT, value REAL", rows, "INSERT INTO measures SELECT * FROM r")


def by_tasklet(db: Database) -> list[dict[str, Any]]:
    found: dict[tuple[str, str], dict[str, Any]] = {}
    for profile, tasklet, queue, name, value in db.run(
        "SELECT profile, tasklet, queue, name, value FROM measures CROSS JOIN lanes WHERE id = lane"
    ):
        entry = found.setdefault(
            (profile, tasklet or queue),
            {"profile": profile or None, "tasklet": tasklet or None, "queue": None if tasklet else queue,
             "outcomes": Counter(), "buckets": [0] * (len(BUCKETS) + 1), "seconds": 0.0, "last_success": None,
             "lateness": None},
        )  # fmt: skip
        kind, _, which = name.partition(" ")
        if kind == "outcome":
            entry["outcomes"][which] += int(value)
        elif kind == "bucket":
            entry["buckets"][int(which)] += int(value)
        else:
            entry[kind] = entry[kind] + value if kind == "seconds" else max(entry[kind] or 0, value)
    return list(found.values())


def history(
    db: Database, now: float, step: int, count: int, profiles: Sequence[str] | None
) -> list[dict[str, Any]]:
    """Runs by outcome in each of the last `count` stretches of `step` minutes, oldest first."""
    first = int(now // 60) // step - count + 1
    points: list[dict[str, Any]] = [
        {"at": iso((first + n) * step * 60), "outcomes": Counter()} for n in range(count)
    ]
    for stretch, profile, outcome, n in db.run(
        "SELECT minute / ? AS stretch, profile, outcome, sum(n) FROM history WHERE minute >= ? AND minute < ?"
        " GROUP BY stretch, profile, outcome",
        step, first * step, (first + count) * step,
    ):  # fmt: skip
        if profiles is None or profile in profiles:
            points[stretch - first]["outcomes"][outcome] += int(n)
    return points


def thin_history(tx: Transaction) -> None:
    """Folds old minutes into their hours, so that a week's chart reads little more than a day's."""
    db, now = tx.db, int(tx.now // 60)
    db.run("DELETE FROM history WHERE minute < ?", now - _KEPT)
    old = "FROM history WHERE minute < ? AND minute % 60 > 0"
    hours = f"SELECT minute / 60 * 60, profile, outcome, sum(n) {old} GROUP BY 1, 2, 3"
    db.run(_ADD_TO_HISTORY(hours), now - _KEPT_IN_DETAIL)
    db.run(f"DELETE {old}", now - _KEPT_IN_DETAIL)
