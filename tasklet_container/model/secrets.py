"""What counts as a secret, and how secrets are masked in logs, listings and pages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self

from .context import current_run
from .reserved import SECRET_KEY, bytes_as_json, bytes_of

MASK = "********"
#: A shorter secret is masked only where it stands alone, or it would riddle ordinary text.
_SHORTEST = 4
#: Past this many texts to look for, one pass over the text is quicker than a search for each.
_MOST_SEARCHES = 200

#: Every secret name holds one of these, so a text without any needs no closer look.
_HINTS = ("token", "pass", "pwd", "secret", "key", "credential", "authorization")
_SECRET_NAME = re.compile(
    r"(token|(api|access|auth|refresh)_?tokens|pass(word|wd|_?phrase)s?|pwd|secrets?|credentials?"
    r"|authorization|(api|private|access|signing|encryption)_?keys?|(db|pg|smtp|ftp|mail|admin|user)_?pass)"
    r"(key|hash)?(?![a-z])(?!_(count|limit|length|size|usage|budget|type|ttl|expir))"
)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|-")
#: A value that pydantic, or an error of ours, has cut short. A part of a secret cannot be recognised.
_SHORTENED = re.compile(r"(input_value=).{1,40}\.\.\..{1,40}?(?=, input_type=)|(, got )'.{60,250}?\.\.\.'")


class Secret(str):
    """Text that is masked in logs, listings and pages, whatever it is named."""

    #: The texts of those that were made outside any run and still exist, such as a plugin's constants.
    outside_runs: ClassVar[dict[int, str]] = {}

    def __new__(cls, text: object = "") -> Self:
        secret = super().__new__(cls, text)
        if (run := current_run.get()) is None:
            cls.outside_runs[id(secret)] = str(secret)
        else:
            run.note_secret(str(secret))
        return secret

    def __del__(self) -> None:
        self.outside_runs.pop(id(self), None)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: Any) -> Any:
        """Lets a pydantic model have a field of this type."""
        function = {"type": "no-info", "function": cls}
        return {"type": "function-after", "function": function, "schema": handler(str)}


@lru_cache(maxsize=1024)
def _is_secret_name(name: str) -> bool:
    return may_name_a_secret(name) and bool(_SECRET_NAME.search(_WORD_BREAK.sub("_", name).lower()))


def is_secret(name: str) -> bool:
    """Whether a parameter, key or variable is named like a secret."""
    return _is_secret_name(name[-2000:])


def may_name_a_secret(text: str) -> bool:
    """A quick test for a whole JSON text: where it is false, no key in it is named like a secret."""
    return any(map(text.lower().__contains__, _HINTS))


def mark_secrets(value: Any, paths: Iterable[Sequence[str | None]]) -> Any:
    """A copy of a JSON value in which the parts that the paths lead to are marked as secret."""
    for path in paths:
        if value is None or (type(value) is dict and SECRET_KEY in value):
            break
        if not path:
            value = {SECRET_KEY: value}
        elif type(value) is dict:
            value = {k: mark_secrets(v, [path[1:]]) if path[0] in (None, k) else v for k, v in value.items()}
        elif type(value) in (list, tuple) and path[0] is None:
            value = [mark_secrets(item, [path[1:]]) for item in value]
        elif type(value) is str and value.lstrip()[:1] in ("{", "["):  # JSON that only the host will parse.
            value = {SECRET_KEY: value}
    return value


def secrets_in(value: Any, named_secret: bool = False) -> Iterator[str]:
    """The texts in a JSON value that are marked as secrets, or named like them."""
    if isinstance(value, dict):
        for key, item in value.items():
            if key == SECRET_KEY and isinstance(item, str):
                yield item
            else:
                yield from secrets_in(item, named_secret or is_secret(str(key)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in(item, named_secret)
    # A name is only a guess, and a value as short as `no` or `1` is more likely a switch.
    elif named_secret and type(value) in (str, int) and len(str(value)) >= _SHORTEST:
        yield str(value)


class Masker:
    """Hides some secrets, as they are and in each common escaping, and the passwords in URLs."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets = {secret for secret in secrets if secret.strip()}

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """Each text to look for, and the secret that it spells."""
        return {spelling: secret for secret in self._secrets for spelling in _spellings_of(secret)}

    @cached_property
    def _by_start(self) -> dict[str, list[str]]:
        starts: dict[str, list[str]] = {}
        for spelling in self._spellings:
            starts.setdefault(spelling[:_SHORTEST], []).append(spelling)
        return starts

    def _matches(self, text: str) -> Iterator[tuple[int, str]]:
        """Each spelling in the text, with its position."""
        searched: Iterable[str] = self._spellings
        if len(self._spellings) > _MOST_SEARCHES:
            searched = self._short_spellings
            for at in range(len(text) - _SHORTEST + 1):
                for spelling in self._by_start.get(text[at : at + _SHORTEST], ()):
                    if text.startswith(spelling, at):
                        yield at, spelling
        for spelling in searched:
            at = text.find(spelling)
            while at >= 0:
                end = at + len(spelling)
                is_in_a_word = text[at - 1 : at].isalnum() or text[end : end + 1].isalnum()
                if len(spelling) >= _SHORTEST or not is_in_a_word:
                    yield at, spelling
                at = text.find(spelling, end)

    @cached_property
    def _short_spellings(self) -> list[str]:
        return [spelling for spelling in self._spellings if len(spelling) < _SHORTEST]

    def found_in(self, text: str) -> tuple[str, ...]:
        """Those of the secrets that the text holds."""
        if not self._secrets:
            return ()
        return tuple({self._spellings[spelling] for _, spelling in self._matches(text)})

    def may_be_cut(self, text: str) -> bool:
        """Whether the text ends with what could be the first part of a secret."""
        for spelling in self._spellings:
            at = max(len(text) - len(spelling), -1)
            while (at := text.find(spelling[0], at + 1)) >= 0:
                if spelling.startswith(text[at:]):
                    return True
        return False

    def text(self, text: str) -> str:
        if self._secrets:
            if "..." in text:
                text = _SHORTENED.sub(rf"\1\2{MASK}", text)
            parts: list[str] = []
            done = 0
            for at, spelling in sorted(self._matches(text)):
                if at >= done:  # Secrets that overlap share one mask.
                    parts += text[done:at], MASK
                done = max(done, at + len(spelling))
            text = "".join([*parts, text[done:]])
        if "://" in text:
            text = re.sub(r"(://[^\s:/@]{0,200}:)[^\s/]{1,500}@", rf"\1{MASK}@", text)
            text = re.sub(r"([?&]([\w-]{1,60})=)[^\s&\"']+", _mask_if_secret, text)
        return text

    def value(self, value: Any) -> Any:
        """A copy of a JSON value, which also hides whatever is marked as a secret or named like one."""
        if type(value) is str:
            return self.text(value) if self._secrets or "://" in value else value
        if isinstance(value, dict):
            if SECRET_KEY in value:
                return MASK
            if self._secrets and (data := bytes_of(value)) is not None:
                return MASK if self.found_in(data.decode(errors="replace")) else value
            return {
                self.value(key): MASK if item is not None and is_secret(str(key)) else self.value(item)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        if isinstance(value, Secret) or (type(value) is int and str(value) in self._secrets):
            return MASK
        if isinstance(value, bytes):
            return self.value(bytes_as_json(value))
        return self.text(value) if isinstance(value, str) else value


def _mask_if_secret(parameter: re.Match[str]) -> str:
    return parameter[1] + MASK if is_secret(parameter[2]) else parameter[0]


def _spellings_of(secret: str) -> set[str]:
    if secret.isascii() and secret.replace("-", "").replace("_", "").isalnum():
        return {secret}
    # Two rounds, since an error often quotes a command or a JSON text that has already escaped the secret.
    once = _escapings(secret) | _escapings(secret.strip())
    # The lines of a key file are often printed one by one, or indented.
    lines = {line for line in map(str.strip, secret.splitlines()) if len(line) >= 2 * _SHORTEST}
    return once.union(lines, *map(_escapings, once))


def _escapings(text: str) -> set[str]:
    """The text as it stands inside a Python literal, JSON, a URL, HTML and a shell's quotes."""
    from html import escape
    from json import dumps
    from urllib.parse import quote, quote_plus

    data = text.encode(errors="replace")
    # A literal escapes `'` only where it also holds a `"`, which may lie outside the secret.
    literals = repr(f'"{text}')[2:-1], ascii(f'"{text}')[2:-1], repr(b'"' + data)[3:-1]
    in_json = dumps(text)[1:-1]
    return {
        text, *literals, *(literal.replace("\\'", "'") for literal in literals),
        in_json, in_json.replace("/", "\\/"), dumps(text, ensure_ascii=False)[1:-1],
        quote(data), quote(data, safe=""), quote_plus(data), escape(text), escape(text, quote=False),
        text.replace("'", "'\"'\"'"), text.replace("'", "'\\''"), text.replace("'", "''"),
    }  # fmt: skip


#: For a value that comes with no list of secrets.
mask = Masker().value


def mask_text(text: str, secrets: Iterable[str] = ()) -> str:
    return masker_for(*secrets).text(text)


def masker_for(*secrets: str) -> Masker:
    """For these secrets, and for each `Secret` that this process has made outside a run."""
    return _cached_masker((*secrets, *Secret.outside_runs.copy().values()))


_cached_masker = lru_cache(maxsize=32)(Masker)
