"""Jobs with all their runs, logs and steps, for the archive."""

from typing import Any

from msgspec import structs

from . import logs, steps, views
from .database import Database
from .retention import SIZE

_BYTES_AT_ONCE = 8 << 20


def export(db: Database, ids: list[int]) -> list[dict[str, Any]]:
    """In the order given, as far as they fit in one answer."""
    sizes: dict[int, int] = dict(db.run(f"SELECT id, {SIZE} FROM jobs j WHERE id IN [?]", db.ids(ids)))
    chosen, total = [], 0
    for job in ids:
        if job in sizes and total <= _BYTES_AT_ONCE:
            chosen.append(job)
            total += sizes[job]
    runs = views.runs_of(db, chosen)
    texts = logs.whole_of(db, chosen)
    found = {}
    for view in views.jobs(db, chosen, 0, whole=True):
        logged = [{**run, "log": texts.get((view.id, run["attempt"]), "")} for run in runs[view.id]]
        found[view.id] = structs.asdict(view) | {"runs": logged}
    for flow in db.column("SELECT DISTINCT job FROM steps WHERE job IN [?]", db.ids(chosen)):
        found[flow]["steps"] = steps.listed(db, flow, views.secrets_given(db, flow))
    return [found[job] for job in chosen]
