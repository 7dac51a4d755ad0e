"""What an importer builds: the commands of a file, and notes on where their meaning changes."""

import re
import sys
from collections import Counter, defaultdict
from typing import Any, NamedTuple
from unicodedata import normalize

import yaml

from ...config.elements import Element
from ...config.shell_commands import read_key
from ...model.errors import InvalidInput, LoadError
from ...model.text import format_size

LARGEST_INPUT = 1 << 20
#: A value of one of these keys that all commands share is written once, at the top.
_DEFAULTS = ("shell", "cwd", "user", "umask", "tz", "mail_to", "mail_from", "stop_group")

Keys = dict[str, Any]


class Place(NamedTuple):
    file: str
    line: int


class Note(NamedTuple):
    file: str
    lines: list[int]
    #: False where something was left out, and true where it only behaves differently.
    carried: bool
    message: str

    def __str__(self) -> str:
        first, *others = self.lines
        also = f" (also line{'s' * (len(others) > 1)} {', '.join(map(str, others))})" if others else ""
        return f"{self.file}:{first}: {'note' if self.carried else 'not carried'}: {self.message}{also}"


def read_lines(path: str) -> tuple[str, list[str]]:
    """The name that notes give the file, and its lines. `-` is stdin."""
    name = "stdin" if path == "-" else path
    try:
        with open(sys.stdin.fileno() if path == "-" else path, encoding="utf-8-sig") as file:
            text = file.read(LARGEST_INPUT + 1)
    except OSError as error:
        raise LoadError(f"cannot be read: {error.strerror}", name) from None
    except UnicodeError:
        raise LoadError("not UTF-8 text; save the file as UTF-8", name) from None
    if "\0" in text:
        raise LoadError("not UTF-8 text, as it has NUL characters; save the file as UTF-8", name)
    if len(text) > LARGEST_INPUT:
        raise LoadError(f"larger than the limit of {format_size(LARGEST_INPUT)}", name)
    return name, text.split("\n")


def without_references(text: str) -> str:
    """A setting's text in which `${` stands for itself."""
    return text.replace("${", "$${")


def check_value(key: str, value: Any) -> None:
    """Raises `InvalidInput` where a commands file would refuse the value."""

    def element(item: Any) -> Element:
        if isinstance(item, dict):
            return Element({name: element(each) for name, each in item.items()}, "", 0, key)
        return Element(list(map(element, item)) if isinstance(item, list) else str(item), "", 0, key)

    try:
        read_key(key, element(value))
    except LoadError as error:
        raise InvalidInput(error.cause) from None


class Translation:
    def __init__(self, **defaults: Any) -> None:
        self._defaults = defaults
        self.commands: dict[str, Keys] = {}
        self._notes: dict[tuple[str, bool, str], set[int]] = defaultdict(set)
        self._name_counts: Counter[str] = Counter()
        #: Comment lines, by how many commands come before them.
        self._comments: dict[int, list[str]] = defaultdict(list)

    def add(self, wanted_name: str, keys: Keys) -> str:
        """Returns the name that the command got. A key that is None or empty is left out.

        Raises `InvalidInput`, and adds nothing, where a commands file would refuse one of the values.
        """
        keys = {key: value for key, value in keys.items() if value not in (None, "", {})}
        for key, value in keys.items():
            check_value(key, value)
        name = stem = re.sub(r"[^\w-]+", "_", normalize("NFC", wanted_name)).strip("_-")[:100] or "command"
        while name in self.commands:
            self._name_counts[stem] += 1
            name = f"{stem}_{self._name_counts[stem] + 1}"
        self.commands[name] = keys
        return name

    def comment(self, text: str) -> None:
        self._comments[len(self.commands)].append(text)

    def differs(self, place: Place, message: str) -> None:
        self._notes[place.file, True, message].add(place.line)

    def not_carried(self, place: Place, message: str) -> None:
        self._notes[place.file, False, message].add(place.line)

    def sorted_notes(self) -> list[Note]:
        """What was not carried comes last, where it is seen."""
        notes = [
            Note(file, sorted(lines), carried, message)
            for (file, carried, message), lines in self._notes.items()
        ]
        return sorted(notes, key=lambda note: (not note.carried, note.file, note.lines[0]))

    def as_yaml(self) -> str:
        commands = list(self.commands.values())
        defaults = _shared(commands, _DEFAULTS)
        shared_env = _shared([keys.get("env", {}) for keys in commands])
        top = self._defaults | defaults | ({"env": shared_env} if shared_env else {})
        blocks = [_dump(top)] if top else []
        for index, (name, keys) in enumerate(self.commands.items()):
            own = {key: value for key, value in keys.items() if key not in defaults and key != "env"}
            if env := {key: value for key, value in keys.get("env", {}).items() if key not in shared_env}:
                own["env"] = env
            block = self._comment_lines(index) + _dump({name: own})
            blocks.append("commands:\n" * (index == 0) + re.sub(r"(?m)^(?=.)", "  ", block))
        blocks += filter(None, [self._comment_lines(len(commands))])
        return "\n".join(blocks) + "commands: {}\n" * (not commands)

    def _comment_lines(self, index: int) -> str:
        printable = ("".join(c if c.isprintable() else " " for c in text) for text in self._comments[index])
        return "".join(f"# {text}\n" for text in printable)


def _shared(mappings: list[Keys], keys: tuple[str, ...] | None = None) -> Keys:
    """The entries, among `keys` if those are given, that are the same in all of several mappings."""
    first = mappings[0] if len(mappings) > 1 else {}
    return {
        key: value
        for key, value in first.items()
        if (keys is None or key in keys) and all(each.get(key) == value for each in mappings)
    }


class _Dumper(yaml.SafeDumper):
    """Writes each list and each text on one line."""

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, list):
            return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)
        if isinstance(data, str) and not data.isprintable():
            return self.represent_scalar("tag:yaml.org,2002:str", data, style='"')
        return super().represent_data(data)

    def write_double_quoted(self, text: str, split: bool = True) -> None:
        # Unprintable characters are escaped, so that they cannot drive a terminal.
        self.allow_unicode = text.replace("\n", "").replace("\t", "").isprintable()
        super().write_double_quoted(text, split)
        self.allow_unicode = True

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _dump(keys: Keys) -> str:
    return yaml.dump(keys, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)
