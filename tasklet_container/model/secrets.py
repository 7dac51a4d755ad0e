"""Masking of secrets in logs, listings and pages."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

MASK = "********"
_SHORTEST = 4  # Hiding a shorter value would riddle ordinary text.


def is_secret(name: str) -> bool:
    return bool(re.search(r"(token|passw(or)?d|secret|api[_-]?key)(?![a-z])", name.lower()))


def mask_text(text: str, secrets: Iterable[str] = ()) -> str:
    """Hide the given values, and passwords in URLs."""
    for secret in secrets:
        text = text.replace(secret, MASK)
    if "://" in text:
        text = re.sub(r"(://[^\s:/@]{0,200}:)[^\s/]{1,500}@", rf"\1{MASK}@", text)
        text = re.sub(r"(?i)([?&]\w{0,40}(?:token|password|secret|api_?key)=)[^\s&\"']+", rf"\1{MASK}", text)
    return text


def mask(value: Any) -> Any:
    """A copy of a JSON value with whatever is named like a secret hidden."""
    if isinstance(value, dict):
        return {k: MASK if v is not None and is_secret(str(k)) else mask(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [mask(item) for item in value]
    return mask_text(value) if isinstance(value, str) else value


def secrets_in(value: Any, named_secret: bool = False) -> Iterator[str]:
    """The texts in a JSON value that are named like secrets."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from secrets_in(item, named_secret or is_secret(str(key)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in(item, named_secret)
    elif (
        named_secret and isinstance(value, str | int) and len(str(value)) >= _SHORTEST and value is not False
    ):
        yield str(value)
