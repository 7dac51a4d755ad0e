"""Answers that can be read by attribute."""

from typing import Any


class Record(dict[str, Any]):
    """A JSON object whose members can also be read as attributes, at any depth."""

    def __getattr__(self, name: str) -> Any:
        try:
            return with_records(self[name])
        except KeyError:
            raise AttributeError(name) from None


def with_records(value: Any) -> Any:
    if isinstance(value, list):
        return [with_records(item) for item in value]
    return Record(value) if isinstance(value, dict) else value
