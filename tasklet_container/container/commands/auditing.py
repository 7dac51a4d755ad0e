"""What the audit trail keeps of a request: its names and options, and none of the users' data."""

import inspect
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from msgspec import Raw, Struct, json, structs

from ...store import actors
from ...store.reach import Reach, belonging
from ...store.transaction import Transaction
from .permissions import Permission

_MOST_ITEMS, _LONGEST_TEXT = 20, 200
#: Looking up more jobs would hold up the store. The rest are filed under no profile.
_MOST_LOOKED_UP = 10_000


def summaries(
    permission: Permission,
    parameters: Sequence[inspect.Parameter],
    given: Any,
    reach: Reach,
    tx: Transaction,
) -> dict[str | None, bytes]:
    """A request's summary for each profile that it concerns, which decides the tokens that may see it.

    The jobs, actor or queue that it names count before its `profile`, which may be a mere default.
    """
    kinds = {**permission.kinds, "actor": "actor", "queue": "queue"}  # Also where they are only filters.
    # Reversed, so that `ids` goes before `batch`, as it does in the commands.
    named = {kind: value for name, kind in reversed(kinds.items()) if (value := getattr(given, name, None))}
    profile: str | None = named.get("profile") or _only(reach.profiles or ())
    profile = _only_reader(tx, named.get("queue", "")) or profile
    if (actor := named.get("actor")) and "\0" not in actor:
        for each in actors.describe(tx.db, actor):
            profile = each["profile"]
    jobs: dict[str | None, list[int]] = {}
    if ids := named.get("jobs"):
        ids = ids if isinstance(ids, list) else [ids]
        homes: dict[int, str | None] = dict.fromkeys(ids[:_MOST_LOOKED_UP], profile)
        for id, its_profile, queue, *_ in belonging(tx.db, list(homes)):
            homes[id] = its_profile or _only_reader(tx, queue) or profile
        for id in ids:
            jobs.setdefault(homes.get(id), []).append(id)
    if len(jobs) > 1:
        return {home: _summary(parameters, structs.replace(given, ids=own)) for home, own in jobs.items()}
    return {next(iter(jobs), profile): _summary(parameters, given)}


def _only(profiles: Collection[str]) -> str | None:
    return next(iter(profiles)) if len(profiles) == 1 else None


def _only_reader(tx: Transaction, queue: str) -> str | None:
    return _only(tx.catalog.queue_readers.get(queue, ()))


def _summary(parameters: Iterable[inspect.Parameter], given: Any) -> bytes:
    """The parameters that differ from their defaults, as JSON. The profile has a column of its own."""
    return json.encode(
        {
            each.name: _brief(value)
            for each in parameters
            if each.name != "profile"
            and each.annotation not in (Any, Raw)
            and (value := getattr(given, each.name)) != each.default
        }
    )


def _brief(value: Any) -> Any:
    if isinstance(value, Struct):
        fields = ((field, getattr(value, field.name)) for field in structs.fields(value))
        return {field.name: _brief(item) for field, item in fields if item and item != field.default}
    if isinstance(value, list | tuple | dict):  # A dict holds users' values, so only its names are kept.
        items = [*value]
        more = [f"and {len(items) - _MOST_ITEMS:,} more"] if len(items) > _MOST_ITEMS else []
        return [*map(_brief, items[:_MOST_ITEMS]), *more]
    return value[:_LONGEST_TEXT] if isinstance(value, str) else value
