"""Finding jobs by what they say. Only what users are shown is searched, so no masked secret can be found."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import inf
from typing import Any, NamedTuple

from msgspec import json

from ..model.jobs import STATES, Report
from ..model.secrets import mask
from . import listing, views
from .catalog import Lane
from .database import Database
from .schema import WHOLE_ARGUMENTS
from .transaction import TALLY

#: One request reads at most this many jobs, and stops early once it has read `_BYTES_AT_ONCE`.
JOBS_AT_ONCE = 2000
_BYTES_AT_ONCE = 1 << 20
#: Arguments, a result or logs that are larger than this are passed over, and counted.
LARGEST = 4 << 20
_PAIR = r"""([\w.-]+)=(?:"([^"]*)"|(\S+))"""
_SIZES = """SELECT id, coalesce(octet_length(arguments), (SELECT octet_length(data) FROM large_arguments
    WHERE job = j.id), 0), coalesce(octet_length(result), 0),
    coalesce((SELECT sum(octet_length(data)) FROM logs WHERE job = j.id), 0),
    coalesce(octet_length(report), 0) FROM jobs j WHERE id IN [?] ORDER BY id DESC"""
_CONTENTS = f"""SELECT j.id, tasklet || ' ' || queue || ' ' || topic || ' ' || coalesce(unique_key, '') || ' '
    || coalesce(asked_by, ''), label, report,
    CASE WHEN octet_length({WHOLE_ARGUMENTS}) <= {LARGEST} THEN {WHOLE_ARGUMENTS} END,
    CASE WHEN octet_length(result) <= {LARGEST} THEN result END
    FROM jobs j CROSS JOIN lanes l WHERE j.id IN [?] AND l.id = lane + 0 ORDER BY j.id DESC"""


class Found(NamedTuple):
    ids: list[int]
    #: The oldest job that was read, if older ones may match too.
    stopped_at: int | None
    #: How many of the jobs read have a part that was too large to search.
    too_large: int


class _Query:
    """A phrase, or one or more `name=value`. Letter case does not count."""

    def __init__(self, text: str) -> None:
        self._phrase = phrase = text.casefold()
        self._pairs: set[tuple[str, str]] = set()
        self._whole_words = None
        if re.fullmatch(rf"{_PAIR}(?:\s+{_PAIR})*", phrase):
            self._pairs = {(name, quoted or bare) for name, quoted, bare in re.findall(_PAIR, phrase)}
            # `id=7` must find neither `id=70` nor `order_id=7`.
            self._whole_words = re.compile(rf"(?<!\w){re.escape(phrase)}(?!\w)")
        #: No JSON escape can split these words, so stored bytes that lack one need not be decoded.
        self._words = re.findall(r"\w+", phrase)

    def is_in_text(self, text: str) -> bool:
        text = text.casefold()
        return self._phrase in text and (not self._whole_words or bool(self._whole_words.search(text)))

    def may_be_in(self, stored: bytes) -> bool:
        text = stored.decode(errors="replace").casefold()
        return "\\u" in text or all(word in text for word in self._words)

    def is_in_value(self, value: Any) -> bool:
        leaves = {(name.casefold(), text.casefold()) for name, text in _leaves(mask(value))}
        if self._pairs and self._pairs <= leaves:
            return True
        return any(self.is_in_text(name) or self.is_in_text(text) for name, text in leaves)


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each plain value as text, with the name that it stands under."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, name)
    else:
        yield name, value if isinstance(value, str) else json.encode(value).decode()


def _told(stored: bytes) -> str:
    """What a run's report says to a user."""
    report = json.decode(stored, type=Report)
    lines = [*report.warnings, report.message or ""]
    if error := report.error:
        lines += [f"{error.type or error.outcome}: {error.message}", error.traceback or ""]
    return "\n".join(lines)


def _shows(
    query: _Query, label: bytes | None, report: bytes | None, arguments: bytes | None, result: bytes | None
) -> bool:
    if report and query.is_in_text(_told(report)):
        return True
    given = json.decode(arguments or b"{}")
    if result:
        result = views.masked_result(result, json.decode(report or b"{}", type=Report), given) or result
    return query.is_in_value([given, *(json.decode(each) for each in (label, result) if each)])


def page(
    db: Database,
    selection: listing.Selection,
    text: str | None,
    limit: int,
    before: int,
    among: list[int] | None = None,
) -> Found:
    """The newest selected jobs below `before` and, given a text, only those that mention it."""
    if among is not None:
        among = selection.reach.select(db, _selected_among(db, selection, among))
        return _search(db, among, text or "", limit, inf)
    at_once = JOBS_AT_ONCE if text or selection.reach.only_by else limit
    jobs = listing.find(db, selection, at_once + 1, before)
    end = jobs[at_once - 1] if len(jobs) > at_once else None
    jobs = selection.reach.select(db, jobs[:at_once]) if selection.reach.only_by else jobs[:at_once]
    if text:
        found = _search(db, jobs, text, limit, _BYTES_AT_ONCE)
    else:
        found = Found(jobs[:limit], jobs[limit - 1] if len(jobs) > limit else None, 0)
    return found._replace(stopped_at=found.stopped_at or end)


def _selected_among(db: Database, selection: listing.Selection, ids: list[int]) -> list[int]:
    rows = db.run(
        "SELECT j.id, state, batch, actor, profile, tasklet, origin, queue, topic"
        " FROM jobs j CROSS JOIN lanes l WHERE j.id IN [?] AND l.id = lane + 0",
        db.ids(ids),
    )
    return [
        job
        for job, state, batch, actor, *lane in rows
        if STATES[TALLY[state]] in selection.states and selection.covers(Lane(*lane))
        and selection.batch in (None, batch) and selection.actor in (None, actor)
    ]  # fmt: skip


def _search(db: Database, jobs: Sequence[int], text: str, limit: int, most_bytes: float) -> Found:
    """The newest of the jobs that mention the text, in any attempt."""
    taken: list[int] = []
    logged, too_large, spent = [], set(), 0
    for job, *sizes in db.run(_SIZES, db.ids(jobs)):
        if spent > most_bytes:
            break
        taken.append(job)
        if 0 < sizes[2] <= LARGEST:
            logged.append(job)
        if max(sizes) > LARGEST:
            too_large.add(job)
        spent += sum(size for size in sizes if size <= LARGEST)
    logs: dict[int, bytearray] = defaultdict(bytearray)
    for job, data in db.run(
        "SELECT job, data FROM logs WHERE job IN [?] ORDER BY job, attempt, pos", db.ids(logged)
    ):
        logs[job] += data
    query = _Query(text)
    found = {job for job, log in logs.items() if query.is_in_text(log.decode(errors="replace"))}
    for job, report in db.run("SELECT job, report FROM runs WHERE job IN [?]", db.ids(taken)):
        if report and query.may_be_in(report) and query.is_in_text(_told(report)):
            found.add(job)
    for job, names, *parts in db.run(_CONTENTS, db.ids(taken)):
        if query.is_in_text(names) or (
            query.may_be_in(b" ".join(filter(None, parts))) and _shows(query, *parts)
        ):
            found.add(job)
    ids = sorted(found, reverse=True)[:limit]
    stopped_at = ids[-1] if len(ids) == limit else taken[-1] if spent > most_bytes else None
    return Found(ids, stopped_at, sum(job >= (stopped_at or 0) for job in too_large))
