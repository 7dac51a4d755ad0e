"""What the audit trail keeps of a request: its names and options, and none of the users' data."""

import inspect
from collections.abc import Iterable
from typing import Any

from msgspec import Raw, Struct, json, structs

_MOST_ITEMS, _LONGEST_TEXT = 20, 200


def summary(parameters: Iterable[inspect.Parameter], given: Any) -> bytes:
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
