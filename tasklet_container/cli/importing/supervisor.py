"""supervisord's programs as services."""

import re
import shlex
from collections.abc import Callable
from typing import Any

from ...config.shell_commands import MOST_COPIES
from ...model.errors import InvalidInput, LoadError
from .ini import VARIABLE_MARK, Expansions, Option, Section, common_expansions, read_sections
from .translation import Keys, Place, Translation, without_references

#: These set up supervisord itself, and say nothing about its programs.
_OWN_SECTIONS = ("unix_http_server", "supervisorctl", "rpcinterface", "ctlplugin")
_NO_COUNTERPART = {
    "inet_http_server": "for a web page, turn on web: in tasklets.yaml",
    "eventlistener": "react to events with @run_on_event, or set alerts: in tasklets.yaml",
    "fcgi-program": "the container opens no FastCGI socket",
}
_DIFFERENCES = {
    "priority": "services start and stop side by side, in no order",
    "startsecs": "a service counts as started at once, so an early exit is like any other",
    "startretries": "a failing service is never given up on; its restarts slow to one in 5 minutes",
}
#: Options that need no key and no note: output is kept in the run's log, and SIGKILL reaches every process.
_IMPLIED = re.compile(r"redirect_stderr|killasgroup|serverurl|std(out|err)_logfile_(maxbytes|backups)")
_NO_LOG_FILE = re.compile(r"(?i)auto|none|off|/dev/(null|std(out|err)|fd/[12])|/proc/(1|self)/fd/[12]|")
_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


def translate_supervisor(path: str) -> Translation:
    translation = Translation()
    sections = read_sections(path, translation)
    inherited = _inherited_keys(_Options(sections.pop("supervisord", None), common_expansions(), translation))
    groups = _groups_by_program(sections, translation)
    for name, section in sections.items():
        kind, _, program = name.partition(":")
        if kind == "program":
            for group in groups.get(program, [program.strip()]):
                _add_program(translation, section, program.strip(), group, inherited)
        elif kind != "group" and kind not in _OWN_SECTIONS:
            advice = _NO_COUNTERPART.get(kind, "supervisord itself has no such section")
            translation.not_carried(section.place, f"[{name}]: {advice}")
    return translation


class _BadOption(LoadError):
    def __init__(self, cause: str, place: Place) -> None:
        super().__init__(cause, *place)
        self.place = place


class _Options:
    """Reads one section's options, and remembers which were read. Raises `_BadOption`."""

    def __init__(self, section: Section | None, expansions: Expansions, translation: Translation) -> None:
        self.given = section.options if section else {}
        self.unread = dict(self.given)
        self.expansions, self._translation = expansions, translation

    def _read(self, name: str, default: Any, convert: Callable[[Option], Any]) -> Any:
        self.unread.pop(name, None)
        try:
            return convert(self.given[name]) if name in self.given else default
        except ValueError as error:
            raise _BadOption(f"{name}: {error}", self.given[name].place) from None

    def value(self, name: str, convert: Callable[[str], Any] = str, default: Any = None) -> Any:
        return self._read(name, default, lambda o: convert(self.expansions.expand_now(o, self._translation)))

    def marked(self, name: str, convert: Callable[[str], Any], default: Any = None) -> Any:
        """`convert` gets a text in which the variables of supervisord's environment are marked."""
        return self._read(name, default, lambda option: convert(self.expansions.expand(option.text)))


def _inherited_keys(daemon: _Options) -> Keys:
    """What programs get from the `[supervisord]` section. The variables in `env` are still marked."""
    inherited = {"env": daemon.marked("environment", _environment, {}), "user": daemon.value("user")}
    if not daemon.value("nodaemon", _flag):  # supervisord applies these two only as it becomes a daemon.
        inherited |= {"cwd": daemon.marked("directory", _with_references), "umask": daemon.value("umask")}
    return inherited


def _groups_by_program(sections: dict[str, Section], translation: Translation) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, section in sections.items():
        kind, _, group = name.partition(":")
        if kind == "group":
            listed = _Options(section, common_expansions(), translation).value("programs", default="")
            for program in filter(None, map(str.strip, listed.split(","))):
                groups.setdefault(program, []).append(group.strip())
                if not sections.keys() & {f"program:{program}", f"fcgi-program:{program}"}:
                    translation.not_carried(section.place, f"the group names {program}, which is no program")
            translation.differs(section.place, "a group's programs are suspended and restarted one by one")
    return groups


def _add_program(
    translation: Translation, section: Section, program: str, group: str, inherited: Keys
) -> None:
    """Its processes become copies of one service where they are alike, and else a service each."""
    expansions = Expansions(common_expansions(), program_name=program, group_name=group)
    expansions |= {f"ENV_{name}": value for name, value in inherited["env"].items()}
    options = _Options(section, expansions, translation)
    try:
        count, first = options.value("numprocs", _whole, 1), options.value("numprocs_start", _whole, 0)
        if not 1 <= count <= MOST_COPIES:
            raise InvalidInput(f"numprocs must be 1 to {MOST_COPIES}")
        names, processes = [], []
        for number in range(first, first + count):
            options.expansions = Expansions(expansions, process_num=number, numprocs=count)
            processes.append({"description": section.description} | _process_keys(options, inherited))
            name = options.value("process_name", default=program)
            names.append(name if program in name else f"{program}_{name}")
        if all(keys == processes[0] for keys in processes):
            translation.add(program, processes[0] | {"copies": count if count > 1 else None})
        else:
            for name, keys in zip(names, processes, strict=True):
                translation.add(name, keys)
    except InvalidInput as error:
        place = error.place if isinstance(error, _BadOption) else section.place
        translation.not_carried(place, f"the program {program}: {getattr(error, 'cause', error)}")
    else:
        _note_differences(translation, section, options, processes[0])


def _process_keys(options: _Options, inherited: Keys) -> Keys:
    """Keys whose value is the commands file's default are None."""
    env = inherited["env"] | options.marked("environment", _environment, {})
    options.expansions |= {f"ENV_{name}": value for name, value in env.items()}
    if not (run := options.marked("command", _run)):
        raise InvalidInput("it has no command")
    return {
        "run": run,
        "service": True,
        "restart": options.value("autorestart", _restart, "failure"),
        "autostart": None if options.value("autostart", _flag, True) else False,
        "ok_codes": options.value("exitcodes", lambda text: [_whole(code) for code in text.split(",")]),
        "stop_signal": options.value("stopsignal"),
        "stop_wait": options.value("stopwaitsecs", lambda text: f"{_whole(text)}s"),
        "stop_group": None if options.value("stopasgroup", _flag) else False,
        "cwd": options.marked("directory", _with_references, inherited.get("cwd")),
        "user": options.value("user", default=inherited["user"]),
        "umask": options.value("umask", default=inherited.get("umask")),
        "env": {name: _with_references(value) for name, value in env.items()},
    }


def _note_differences(translation: Translation, section: Section, options: _Options, keys: Keys) -> None:
    translation.differs(section.place, "no SUPERVISOR_ variables are set; a copy's number is in TASKLET_COPY")
    if not keys["cwd"]:
        translation.differs(section.place, "with no directory, it runs in the container's home")
    if keys["user"] not in (None, "root"):
        translation.differs(
            section.place,
            "it gets its user's HOME, USER and LOGNAME, and inherits no variable that holds a secret",
        )
    for name, (text, place) in options.unread.items():
        if name in _DIFFERENCES:
            translation.differs(place, f"{name}: {_DIFFERENCES[name]}")
        elif name in ("stdout_logfile", "stderr_logfile"):
            if not _NO_LOG_FILE.fullmatch(text):
                translation.not_carried(
                    place, "no log file is written; read the output with tell PROFILE log"
                )
        elif not (_IMPLIED.fullmatch(name) or (name.startswith("std") and text.lower() in _FALSE)):
            translation.not_carried(place, f"the option {name} has no counterpart")


def _flag(text: str) -> bool:
    if text.lower() not in _TRUE + _FALSE:
        raise InvalidInput(f"expected true or false, got {text[:40]!r}")
    return text.lower() in _TRUE


def _whole(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,9}\s*", text):
        raise InvalidInput(f"expected a whole number, got {text[:40]!r}")
    return int(text)


def _restart(text: str) -> str:
    return "failure" if text.lower() == "unexpected" else "always" if _flag(text) else "never"


def _environment(text: str) -> dict[str, str]:
    """`A=1,B="two words"`, split as supervisord splits it."""
    lexer = shlex.shlex(text)
    lexer.wordchars += f"/.+-():{VARIABLE_MARK}"
    tokens = list(lexer)
    if len(tokens) % 4 not in (0, 3) or set(tokens[1::4]) - {"="} or set(tokens[3::4]) - {","}:
        raise InvalidInput('expected NAME="value" pairs with commas between them')
    return {name: value.strip("'\"") for name, value in zip(tokens[::4], tokens[2::4], strict=True)}


def _with_references(text: str) -> str:
    """Marked variables become references, which a commands file looks up when it is loaded."""
    return re.sub(f"{VARIABLE_MARK}(\\w+){VARIABLE_MARK}", r"${\1}", without_references(text))


def _run(text: str) -> list[str] | str:
    """A list of arguments or, where variables must be filled in, a line of shell with the same meaning."""
    arguments = shlex.split(text)
    if VARIABLE_MARK not in text:
        return arguments
    line = "exec "
    for piece in re.findall(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|\s+|[^'"\\\s]+""", text, re.DOTALL):
        if piece.isspace():
            line += " "
            continue
        # supervisord splits a variable's value into words unless it stands in quotes, and so does the shell.
        reference = '"${{{}?}}"' if piece[0] in "'\"" else "${{{}?}}"
        parts = "".join(shlex.split(piece)).split(VARIABLE_MARK)
        quoted = (
            reference.format(part) if at % 2 else part and shlex.quote(part) for at, part in enumerate(parts)
        )
        line += "".join(quoted) or "''"
    return line
