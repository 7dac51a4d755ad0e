"""`NAME.commands.yaml`: shell commands and programs that are the tasklets of a plugin."""

import keyword
import signal
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from ..model.plugins import LARGEST_COMMANDS_FILE
from . import overrides
from . import readers as read
from .composer import compose
from .elements import Element
from .overrides import Override
from .profile import variables

MOST_COPIES = 256


class Command(Struct, frozen=True, kw_only=True):
    """One entry of the file, with the file's defaults filled in."""

    #: Text for the shell, or a program and its arguments.
    run: str | list[str] = ""
    #: In place of `run`: several of those by name, done in order as the steps of a flow.
    steps: dict[str, str | list[str]] = {}
    description: str = ""
    #: Each parameter's default, or None where the caller must give a value.
    parameters: dict[str, str | None] = {}
    cwd: str | None = None
    env: dict[str, str] = {}
    shell: str = "/bin/sh"
    input: str = ""
    user: str | None = None
    umask: int | None = None
    ok_codes: tuple[int, ...] = (0,)
    stop_signal: signal.Signals = signal.SIGTERM
    stop_wait: float = 10.0
    #: False leaves it to the program to pass the stop signal on to its children.
    stop_group: bool = True
    service: bool = False
    copies: int = 1
    restart: Literal["always", "failure", "never"] = "always"
    autostart: bool = True
    at_boot: bool = False
    mail_to: list[str] | None = None
    mail_from: str | None = None
    trigger: str | None = None
    #: The texts that `${file:}` has read for it, which are secrets.
    from_files: list[str] = []
    #: The options that it shares with every tasklet, such as its schedule. This also holds its line.
    override: Override


def read_commands(data: bytes, file: str, root: str) -> dict[str, Command]:
    """The commands by name. `root` is the home, where `${file:PATH}` starts from. Raises `LoadError`."""
    document = compose(data, file, root, LARGEST_COMMANDS_FILE, is_verbatim=_is_verbatim)
    read.fields(document, {"commands": read.entries, **_ALL_READERS})
    defaults = dict(read.entries(document))
    commands = defaults.pop("commands", Element(None, file, 1))
    return read.mapping_of(lambda entry: _command(entry, defaults), _command_name)(commands)


def read_key(key: str, element: Element) -> Any:
    """The value of one of a command's keys. Raises `LoadError`."""
    return _ALL_READERS[key](replace(element, key=key))


def _is_verbatim(keys: list[str]) -> bool:
    """In these values, `${NAME}` is the shell's, and not a reference to be replaced at load."""
    own_keys = keys[2:] if keys[:1] == ["commands"] else keys
    return any(key in ("run", "steps", "input", "description") for key in own_keys[:1])


def _command(entry: Element, defaults: dict[str, Element]) -> Command:
    if not isinstance(entry.value, dict):
        raise entry.error(f"{entry.key} needs keys below it, such as run: followed by its command line")
    read.fields(entry, _ALL_READERS)
    given = defaults | entry.value
    for key, item in given.items():
        if item.value is None and key not in ("description", *_MERGED):
            raise item.error(
                f'{key} has no value; give it one, or remove the line (a lone ~ needs quotes: "~")'
            )
    if "run" in entry.value and "steps" in entry.value:
        raise entry.value["steps"].key_error(f"{entry.key} has both run: and steps:; keep one")
    given.pop("steps" if "run" in entry.value else "run" if "steps" in given else "", None)
    if "run" not in given and "steps" not in given:
        raise entry.key_error(f"{entry.key} has no run: with its command line")
    for key, reason in _unfitting(given).items():
        if key not in entry.value:
            given.pop(key, None)
        elif reason:
            raise entry.value[key].key_error(f"{entry.key} {reason}, so {key} does not apply")
    for key in _MERGED:
        if key in defaults and key in entry.value:
            given[key] = replace(given[key], value=read.entries(defaults[key]) | read.entries(given[key]))
    own = {key: item for key, item in given.items() if key in _READERS}
    shared = {key: item for key, item in given.items() if key not in _READERS}
    return Command(
        **read.fields(replace(entry, value=own), _READERS),
        from_files=replace(entry, value=own).read_from_files(),
        override=overrides.read_override(replace(entry, value=shared)),
    )


def _unfitting(given: dict[str, Element]) -> dict[str, str | None]:
    """The keys that mean nothing for this command, so that a default passes it by.

    With each comes the reason to refuse it as the command's own key, unless the check of overrides does that.
    """
    unfitting: dict[str, str | None] = {}
    is_service = "service" in given and read.flag(given["service"])
    if is_service:
        unfitting |= dict.fromkeys(
            ("schedule", "hung_after", *overrides.TASKLET_KEYS.keys() - {"everywhere", "max_memory"})
        )
        unfitting |= dict.fromkeys(("at_boot", "trigger", "steps"), "is a service")
    else:
        unfitting |= dict.fromkeys(("copies", "restart", "autostart", "everywhere"), "is not a service")
    if is_service or "schedule" not in given:
        unfitting |= dict.fromkeys(overrides.SCHEDULE_KEYS)
    if is_service or "hung_after" not in given:
        unfitting |= dict.fromkeys(overrides.HANG_KEYS)
    if is_service or "trigger" not in given:
        unfitting["sync"] = None
    if "run" in given and isinstance(given["run"].value, list):
        unfitting["shell"] = "runs a list, with no shell"
    return unfitting


def _any_text(element: Element) -> str:
    """Unlike most settings, it may be empty."""
    if not isinstance(element.value, str) or "\0" in element.value:
        raise element.must_be("text")
    return element.value


def _run(element: Element) -> str | list[str]:
    if not isinstance(element.value, list):
        return read.text(element)
    if not element.value or not element.value[0].value:
        raise element.error("run needs a program to start")
    return read.list_of(_any_text)(element)


def _steps(element: Element) -> dict[str, str | list[str]]:
    if not (steps := read.mapping_of(_run, _command_name)(element)):
        raise element.error("steps needs at least one name with its command line")
    return steps


def _parameter_name(element: Element) -> str:
    name = read.matching("[A-Za-z_][A-Za-z0-9_]{0,199}", "a variable's name, such as DAYS")(element)
    if keyword.iskeyword(name) or name in ("monitor", "settings"):
        raise element.error(f"{name} is a reserved name; write {name.upper()}")
    return name


def _signal(element: Element) -> signal.Signals:
    word = read.word(element).upper()
    for name, member in signal.Signals.__members__.items():
        if word in (name, name.removeprefix("SIG"), str(member.value)):
            return member
    raise element.must_be("a signal, such as TERM, INT or QUIT")


def _addresses(element: Element) -> list[str]:
    """A list, or text with commas, as in cron's MAILTO."""
    texts = read.list_of(_any_text)(element)
    parts = [part for text in texts for part in text.split(",") if part.strip()]
    return [_address(replace(element, value=part)) for part in parts]


_address = read.matching(r"\w[\w.+=%'-]*(@[\w.-]+)?", "an address such as ops@example.org, or a user's name")
_command_name = read.matching(r"\w[\w-]{0,199}", "a name of letters, digits, _ and -")
_octal = read.matching("0?[0-7]{1,3}", "octal digits, such as 022")
#: A command's own entries in these mappings are added to the defaults.
_MERGED = ("env", "parameters")
_READERS: dict[str, read.Reader[Any]] = {
    "run": _run,
    "steps": _steps,
    "description": _any_text,
    "parameters": read.mapping_of(lambda item: item.value and _any_text(item), _parameter_name),
    "cwd": read.text,
    "env": variables,
    "shell": read.text,
    "input": _any_text,
    "user": read.or_off(read.matching(r"[\w.@$\\-]{1,200}", "a user's name or number")),
    "umask": lambda element: int(_octal(element), 8),
    "ok_codes": lambda element: tuple(read.list_of(read.whole(0, 255))(element)),
    "stop_signal": _signal,
    "stop_wait": read.duration,
    "stop_group": read.flag,
    "service": read.flag,
    "copies": read.whole(1, MOST_COPIES),
    "restart": read.choice("always", "failure", "never"),
    "autostart": read.flag,
    "at_boot": read.flag,
    "mail_to": read.or_off(_addresses),
    "mail_from": read.or_off(_address),
    "trigger": read.matching(r"\w[\w.-]{0,199}", "an id of letters, digits, _, . and -"),
}
_ALL_READERS = _READERS | overrides.READERS
