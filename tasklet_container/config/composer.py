"""YAML bytes to elements. YAML's own typing is never used: it reads `17:30` as 1050 and `NO` as false."""

import re
from collections.abc import Callable
from typing import Any

import yaml
from msgspec.structs import replace

from ..model.errors import InvalidInput, LoadError
from ..model.secrets import Secret
from ..model.text import format_size
from .elements import Element
from .variables import expand

DEEPEST = 50
_NODE_WEIGHT = 10
_NULLS = {"", "~", "null", "Null", "NULL"}
_QUOTE_STAR = 'a value that starts with * needs quotes, as in "*/5 * * * *" or "*"'
_SPACE_HINTS = (
    (r"^ *\t", "a tab cannot indent YAML; use spaces"),
    (r"^ *\xa0|[:\-]\xa0", "this line has a no-break space; use plain spaces"),
)
#: What a line that cannot be parsed most likely means, first match first.
_HINTS = (
    *_SPACE_HINTS,
    (r"^```", "a Markdown code fence is not YAML; remove the ``` lines"),
    (r"(?:^|[:\-] |[\[,]) *\*(?!\w)", _QUOTE_STAR),
    (r"[{\[].*[ \[,]\$\{", 'inside {} or [], a reference needs quotes, as in "${NAME}"'),
    (r"[:\-] +[@%`]", "a value that starts with @, % or ` needs quotes"),
)


#: Given the keys that lead to a value, says whether references in it are left as they are written.
IsVerbatim = Callable[[list[str]], bool]


def compose(data: bytes, file: str, root: str, limit: int, is_verbatim: IsVerbatim | None = None) -> Element:
    try:
        return _Composer(data, file, root, limit, is_verbatim).document()
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise LoadError(f"not UTF-8 text ({error.reason}); save the file as UTF-8", file, line) from None
    except yaml.MarkedYAMLError as error:
        raise _explain(error, data, file) from None


def _explain(error: yaml.MarkedYAMLError, data: bytes, file: str) -> LoadError:
    lines = data.splitlines()
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    began = error.context_mark.line + 1 if error.context_mark else line
    # The parser often notices a mistake only on the next line.
    for suspect, hints in ((line, _HINTS), (line - 1, _SPACE_HINTS)):
        text = lines[suspect - 1][:1000].decode(errors="replace") if 0 < suspect <= len(lines) else ""
        for pattern, hint in hints:
            if re.search(pattern, text):
                return LoadError(hint, file, suspect)
    context = f" {error.context} that starts on line {began}" if error.context and began != line else ""
    cause = (
        f"not valid YAML: {error.problem}{context}; check the indentation, and quote a value that has ': '"
    )
    return LoadError(cause, file, max(1, min(line, len(lines))))


class _Composer:
    def __init__(self, data: bytes, file: str, root: str, limit: int, is_verbatim: IsVerbatim | None) -> None:
        self._events = yaml.parse(data, yaml.CBaseLoader)
        self._file, self._root, self._limit = file, root, limit
        self._is_verbatim = is_verbatim
        #: The keys that lead to the value being read.
        self._keys: list[str] = []
        #: Each finished anchor's element, weight and height.
        self._anchors: dict[str, tuple[Element, int, int]] = {}
        self._weight = 0
        self._growth = 0
        self._deepest = 0

    def document(self) -> Element:
        top = Element(None, self._file, 1)
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                element = self._element(event, 0)
                if element.value is not None:
                    if top.value is not None:
                        raise element.error(
                            "a second YAML document starts here; remove the --- line above it"
                        )
                    top = element
        return top

    def _error(self, event: Any, cause: str) -> LoadError:
        return LoadError(cause, self._file, _line(event))

    def _grow(self, event: Any, weight: int) -> None:
        self._weight += weight
        self._growth += weight
        if self._growth > self._limit:
            limit = format_size(self._limit)
            raise self._error(event, f"aliases and references expand to more than the limit of {limit}")

    def _reach(self, event: Any, depth: int) -> None:
        if depth > DEEPEST:
            raise self._error(event, f"nested more than {DEEPEST} levels deep")
        self._deepest = max(self._deepest, depth)

    def _element(self, event: Any, depth: int) -> Element:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._error(event, "YAML tags are not supported; a value that starts with ! needs quotes")
        weight, deepest, self._deepest = self._weight, self._deepest, 0
        self._weight += _NODE_WEIGHT
        self._reach(event, depth)
        value: str | list[Element] | dict[str, Element] | None
        from_files: list[str] = []
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event, from_files)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._element(item, depth + 1))
        else:
            value = self._mapping(depth, event.flow_style)
        element = Element(value, self._file, _line(event), from_files=tuple(from_files))
        if event.anchor:
            self._anchors[event.anchor] = element, self._weight - weight, self._deepest - depth
        self._deepest = max(self._deepest, deepest)
        return element

    def _alias(self, event: Any, depth: int) -> Element:
        if event.anchor not in self._anchors:
            raise self._error(event, f"this alias names no finished anchor above it; {_QUOTE_STAR}")
        element, weight, height = self._anchors[event.anchor]
        self._grow(event, weight)
        self._reach(event, depth + height)
        return element

    def _scalar(self, event: Any, from_files: list[str]) -> str | None:
        text: str = event.value
        self._weight += len(text)
        if not event.style and not event.tag and text in _NULLS:
            if event.anchor and not text:
                raise self._error(event, "a value that starts with & needs quotes")
            return None
        if "${" not in text or (self._is_verbatim and self._is_verbatim(self._keys)):
            return text
        pieces = []
        try:
            for piece in expand(text, self._root, self._limit):
                self._grow(event, len(piece) + _NODE_WEIGHT)
                pieces.append(str(piece))
                if isinstance(piece, Secret):
                    from_files.append(str(piece))
        except LoadError:
            raise
        except InvalidInput as error:
            raise self._error(event, str(error)) from None
        return "".join(pieces)

    def _mapping(self, depth: int, inline: bool) -> dict[str, Element]:
        entries: dict[str, Element] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be text; a value that starts with { or [ needs quotes")
            key, name = event.value, event.value[:100]
            if key[:1].isspace() and not event.style:
                raise self._error(event, f"{name!r} is indented with a special space; use plain spaces")
            if key in entries:
                raise self._error(event, f"repeated key {name!r}; it is also on line {entries[key].key_line}")
            self._weight += len(key)
            start = next(self._events)
            if inline and isinstance(start, yaml.ScalarEvent) and not start.value and not start.style:
                # `{price: 1,5}` is valid YAML, with a second key "5".
                raise self._error(
                    event,
                    "a key has no value; inside {}, quote text that has a comma, and put a space after :",
                )
            self._keys.append(key)
            element = self._element(start, depth + 1)
            self._keys.pop()
            shown = name if name.isprintable() else repr(name)
            entries[key] = replace(element, key=shown, key_line=_line(event))
        if merged := entries.pop("<<", None):
            for source in merged.value if isinstance(merged.value, list) else [merged]:
                if not isinstance(source.value, dict):
                    raise merged.must_be("a mapping or a list of mappings")
                for key, element in source.value.items():
                    entries.setdefault(key, element)
        return entries


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
