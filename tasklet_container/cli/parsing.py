"""Reading a command line by the table. A line may be unfinished, since completion reads them too."""

from __future__ import annotations

from ..model.errors import InvalidInput, did_you_mean
from .grammar import Command, Flag, Parameter
from .table import COMMON, COMPLETION, TASKLETS, TELL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Verbatim(str):
    """A word that came after `--`."""


def looks_like_option(word: str) -> bool:
    """`-5`, `-.5` and `-` are values."""
    return word.startswith("--") or (word[:1] == "-" and word[1:2].isalpha())


class Reading:
    def __init__(self, program: str, words: list[str]) -> None:
        self.program = program
        self.commands = {each.name: each for each in (TELL if program == "tell" else TASKLETS)}
        self.profile: str | None = None
        #: The first word of a command of two, such as `queue`.
        self.group = ""
        self.command: Command | None = None
        self.arguments: list[str] = []
        self.options: dict[str, list[str]] = {}
        self.common: dict[str, str] = {}
        #: An option that has yet to get its value.
        self.pending: Parameter | None = None
        self.verbatim = False
        #: The first mistake. Reading goes on, so that a later `--json` or `--help` still counts.
        self.problem: str | None = None
        for word in words:
            self._read(word)

    @property
    def needs_profile(self) -> bool:
        return self.program == "tell" and self.profile is None and self.command is None

    @property
    def known_options(self) -> dict[str, Parameter]:
        return (self.command.options if self.command else {}) | COMMON

    @property
    def prefix(self) -> str:
        """What comes before the command's name."""
        is_alone = self.program == "tasklets" or self.command is COMPLETION
        return self.program if is_alone else f"tell {self.profile or 'PROFILE'}"

    def next_words(self) -> dict[str, str]:
        """The words that can go on towards a command's name, each with a summary."""
        found: dict[str, str] = {}
        start = f"{self.group} " if self.group else ""
        for name, command in self.commands.items():
            if name.startswith(start):
                word, _, second = name.removeprefix(start).partition(" ")
                found[word] = f"{found[word]}, {second}" if word in found else second or command.summary
        return found

    def _read(self, word: str) -> None:
        if word.encode(errors="replace").decode() != word:
            self._refuse(f"{word[:100]!r} is not UTF-8 text")
        if self.pending and not word.startswith("--"):
            self._set(self.pending, word)
        elif self.verbatim:
            self._read_plain(Verbatim(word))
        elif looks_like_option(word):
            self._refuse_pending()
            self._read_option("--help" if word == "-h" else word)
        else:
            self._read_plain(word)

    def _read_option(self, word: str) -> None:
        spelling, equals, value = word.partition("=")
        option = self.known_options.get(spelling)
        if word == "--":
            self.verbatim = True
        elif option is None:
            hint = did_you_mean(spelling, self.known_options)
            if self.command and any(each.many for each in self.command.arguments):
                hint += "\nGive a parameter as NAME=VALUE, and put -- before a value that starts with a dash."
            self._refuse(f"There is no option {spelling[:100]}{hint}")
        elif isinstance(option, Flag) and equals:
            self._refuse(f"{spelling} takes no value")
        elif equals or isinstance(option, Flag):
            self._set(option, value)
        else:
            self.pending = option

    def _set(self, option: Parameter, value: str) -> None:
        self.pending = None
        if option.spelling in COMMON:
            self.common[option.spelling] = value
        else:
            self.options.setdefault(option.spelling, []).append(value)

    def _read_plain(self, word: str) -> None:
        name = f"{self.group} {word}".lstrip()
        if self.command:
            self.arguments.append(word)
        elif word == "help":
            self.common["--help"] = ""
        elif self.needs_profile and not ("--help" in self.common and word in self.commands):
            self.profile = word
        elif name in self.commands:
            self.command = self.commands[name]
        elif self.profile == COMPLETION.name:
            self.command, self.arguments = COMPLETION, [word]
        elif word in self.next_words():
            self.group = word
        else:
            self._refuse(self._forgot_profile() or f"There is no command {name[:100]!r}{self._hint(word)}")

    def _forgot_profile(self) -> str | None:
        is_command = self.profile in self.commands
        return f"Name the profile first, as in: tell default {self.profile}" if is_command else None

    def _hint(self, word: str) -> str:
        if self.program == "tell" and any(each.name.partition(" ")[0] == word for each in TASKLETS):
            return f"; did you mean 'tasklets {word}'?"
        if self.program == "tasklets" and not self.group and any(each.name == word for each in TELL):
            return f"; did you mean 'tell default {word}'?"
        return did_you_mean(word, self.next_words())

    def _refuse(self, problem: str) -> None:
        self.problem = self.problem or problem

    def _refuse_pending(self) -> None:
        if self.pending:
            self._refuse(f"{self.pending.spelling} needs a value: {self.pending.help}")
            self.pending = None

    def checked(self) -> tuple[Command, dict[str, Any]]:
        """The command, and its handler's keyword arguments."""
        self._refuse_pending()
        try:
            if self.problem or self.command is None:
                raise InvalidInput(self.problem or self._forgot_profile() or "A command is missing")
            return self.command, self._values(self.command)
        except InvalidInput as error:
            name = self.command.name if self.command else self.group
            about = f"{self.prefix} {name}" if name else self.program
            raise InvalidInput(f"{error}\nSee: {about} --help") from None

    def _values(self, command: Command) -> dict[str, Any]:
        values, left = {}, self.arguments
        for argument in command.arguments:
            taken = len(left) if argument.many else 1
            if argument.required and not left:
                raise InvalidInput(f"{argument.name} is missing: {argument.help}")
            values[argument.keyword], left = _value(argument, left[:taken]), left[taken:]
        if left:
            raise InvalidInput(f"Too many arguments, from {left[0][:100]!r} on; quote one that has spaces")
        for spelling, option in command.options.items():
            values[option.keyword] = _value(option, self.options.get(spelling, []))
        return values


def _value(parameter: Parameter, words: list[str]) -> object:
    if isinstance(parameter, Flag):
        return bool(words)
    values = [_converted(parameter, word) for word in words]
    if parameter.many:
        return values
    if len(values) > 1:
        raise InvalidInput(f"{parameter.spelling} is given twice")
    return values[0] if values else parameter.default


def is_number(word: str) -> bool:
    digits = word.removeprefix("-")
    return digits.isascii() and digits.isdigit() and len(digits) <= 18


def _converted(parameter: Parameter, word: str) -> object:
    if parameter.choices and word not in parameter.choices:
        hint = did_you_mean(word, parameter.choices)
        raise InvalidInput(
            f"{parameter.spelling} must be one of {', '.join(parameter.choices)}, got {word[:100]!r}{hint}"
        )
    if (allowed := parameter.number) is None:
        return word
    if not is_number(word):
        raise InvalidInput(f"{parameter.spelling} must be a whole number, got {word[:100]!r}")
    if (number := int(word)) not in allowed:
        bound = f"at least {allowed[0]:,}" if number < allowed[0] else f"at most {allowed[-1]:,}"
        raise InvalidInput(f"{parameter.spelling} must be {bound}, got {number}")
    return number


def named_values(words: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise InvalidInput(f"Expected NAME=VALUE, got {word[:100]!r}; quote an argument that has spaces")
        if name in values:
            raise InvalidInput(f"{name[:100]} is given twice")
        values[name] = value
    return values


def json_value(text: str | bytes, what: str) -> Any:
    from ..model.encoding import decode_exactly

    try:
        return decode_exactly(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{what} must be JSON, such as '{{\"id\": 7}}' or '\"text\"': {error}") from None
