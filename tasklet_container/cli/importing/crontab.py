"""Reading a crontab as crontab(5) describes it."""

import os
import pwd
import re

from ...model.errors import InvalidInput
from ...schedules.cron import Cron
from .naming import name_for
from .translation import Keys, Place, Translation, check_value, read_lines, without_references

_CRON_PATH = "/usr/bin:/bin"
_VARIABLE = re.compile(r"""(["']?)([^\s="'*@]+)\1[ \t]*=[ \t]*(.*)""")
#: A `-` in front only keeps a job out of the system's log.
_JOB = re.compile(r"-?(@\S+|(?:\S+[ \t]+){4}\S+)[ \t]+(.+)")
#: A job that is commented out, or the legend of the columns. Neither describes the next job.
_NOT_PROSE = re.compile(r"@\w+\s|([\d*][\d*,/-]*\s+){3}\S+\s+\S|m\s+h\s+dom\s")
#: Variables that instruct cron itself, and the key that takes the place of each.
_SETTINGS = {"MAILTO": "mail_to", "MAILFROM": "mail_from", "CRON_TZ": "tz", "SHELL": "shell", "HOME": "cwd"}
_UNSUPPORTED = ("RANDOM_DELAY", "CONTENT_TYPE", "CONTENT_TRANSFER_ENCODING")
#: How many values each of the five fields has.
_FIELD_SIZES = (60, 24, 31, 12, 7)


def translate_crontab(path: str, has_user_column: bool) -> Translation:
    file, lines = read_lines(path)
    reader = _Reader(has_user_column)
    for number, line in enumerate(lines, 1):
        reader.read(line.strip(), Place(file, number))
    reader.keep_comments()
    return reader.translation


class _Reader:
    def __init__(self, has_user_column: bool) -> None:
        self.translation = Translation(missed="skip")
        self._has_user_column = has_user_column
        #: What the lines so far have set for the jobs below them.
        self._env = {"PATH": _CRON_PATH, "SHELL": "/bin/sh"}
        self._settings: Keys = {"cwd": "~"}
        #: The comments since the last line of another kind.
        self._comments: list[str] = []

    def read(self, line: str, place: Place) -> None:
        if line.startswith("#"):
            self._comments.append(line.strip("# \t"))
            if _NOT_PROSE.match(self._comments[-1]):
                self.keep_comments()
            return
        try:
            if variable := _VARIABLE.fullmatch(line):
                self._set(variable[2], variable[3], place)
            elif line:
                self._add_job(line, place)
        except InvalidInput as error:
            self.translation.not_carried(place, str(error))
            self._comments.append(f"Not carried from line {place.line}: {line}")
        self.keep_comments()

    def keep_comments(self) -> None:
        """Those that describe no job stay comments."""
        for text in filter(None, self._comments):
            self.translation.comment(text)
        self._comments = []

    def _set(self, name: str, value: str, place: Place) -> None:
        if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
            value = value[1:-1]
        elif re.search(r"[ \t]#", value):
            self.translation.differs(place, "as in cron, the # and what follows are part of the value")
        if re.search(r"\$[A-Za-z_{(]|(^|:)~", value):
            self.translation.differs(place, "as in cron, a $ or ~ in a variable's value is not expanded")
        if name in _UNSUPPORTED:
            raise InvalidInput(f"{name} has no counterpart")
        if name == "LOGNAME":
            raise InvalidInput("cron does not let a crontab set LOGNAME")
        value = without_references(value)
        if key := _SETTINGS.get(name):
            self._settings[key] = ""  # An earlier value does not stand in for one that is refused.
            if value:
                check_value(key, value)
            self._settings[key] = value
        if name == "CRON_TZ":
            self.translation.differs(place, "the schedules below follow CRON_TZ, which Debian's cron ignores")
        if name == "TZ":
            self.translation.differs(place, "TZ reaches the commands, and does not move their schedules")
        self._env[name] = value

    def _add_job(self, line: str, place: Place) -> None:
        if not (job := _JOB.fullmatch(line)) or not re.match(r"[\d*@~]", job[1]):
            raise InvalidInput("this is neither NAME=value nor a job: five time fields, and then a command")
        when, text, user = job[1], job[2], None
        if self._has_user_column:
            user, *rest = text.split(maxsplit=1)
            if not rest:
                raise InvalidInput("with --system, a user and then a command must follow the time fields")
            text = rest[0]
        run, given_input = _split_at_percent(text)
        if not run.strip():
            raise InvalidInput("the command is empty, since cron ends it at the first %")
        keys: Keys = {"description": " ".join(text for text in self._comments if re.search(r"\w", text))}
        keys |= {"run": run, "input": given_input, "user": user}
        if when.lower() == "@reboot":
            keys["at_boot"] = True
        else:
            keys["schedule"] = self._schedule(when, place)
        keys |= {**self._settings, "env": self._env.copy()}
        if keys.get("shell") == "/bin/sh":
            del keys["shell"]
        if keys["cwd"] == "~" and (account := _account(user)) and not os.path.isdir(account.pw_dir):
            keys["cwd"] = "/"
            self.translation.differs(place, f"{user} has no home folder, so this runs in /")
        if "at_boot" in keys:
            keys.pop("tz", None)
        self.translation.add(name_for(run), keys)
        self._comments = []
        self._note_differences(keys, place)

    def _schedule(self, when: str, place: Place) -> str:
        fields = [re.sub("(?i)([a-z]{3})[a-z]+", r"\1", field) for field in when.split()]
        if len(fields) == 5:
            shortened = [_with_steps_within(*pair) for pair in zip(fields, _FIELD_SIZES, strict=True)]
            if shortened != fields:
                self.translation.differs(
                    place, "as in cron, a step longer than its field matches only its start"
                )
            when = " ".join(shortened)
        try:
            Cron(when)
        except InvalidInput as error:
            raise InvalidInput(f"the schedule {when[:100]!r}: {error}") from None
        return when

    def _note_differences(self, keys: Keys, place: Place) -> None:
        run, user = keys["run"], keys["user"]
        first_word, *rest = run.split()
        is_unknown_user = user and not _account(user)
        may_be_user = not user and rest and not rest[0].startswith("-") and _account(first_word)
        notes = {
            "cron lets runs overlap; here a slot is skipped while the last run goes on. "
            "For cron's way, add overlap: allow": "schedule" in keys,
            "this runs when the container first starts after a boot, and ends when the container stops. "
            "If it is meant to stay up, write service: true in place of at_boot": "at_boot" in keys,
            "with no MAILTO, cron mails output to the job's user; here it is only kept in the run's log. "
            "To have it mailed, add mail_to": "mail_to" not in keys,
            "as in cron, the first % ends the command, and the rest is its input; "
            "a % that belongs to the command is written \\% in a crontab": keys["input"],
            "a doubled backslash is passed on as it is; some crons make it a single one": "\\\\" in run,
            "the run lasts until what it starts in the background has ended": re.search(r"[^&]&\s*$", run),
            f"this machine has no user {user}, and the file needs one to load": is_unknown_user,
            f"{first_word} is a user's name; for a user column, import with --system": may_be_user,
        }
        for message, applies in notes.items():
            if applies:
                self.translation.differs(place, message)


def _split_at_percent(text: str) -> tuple[str, str]:
    """The command and its input. Each `%` that is not escaped starts a line of input."""
    lines = [""]
    for piece in re.findall(r"\\.?|%|[^\\%]+", text):
        if piece == "%":
            lines.append("")
        else:
            lines[-1] += "%" if piece == "\\%" else piece
    given_input = "\n".join(lines[1:])
    return lines[0], given_input and given_input.removesuffix("\n") + "\n"


def _with_steps_within(field: str, size: int) -> str:
    """Cron takes `*/90` for minutes, and it means the same as `*/60`."""
    return re.sub("(?<=/)[0-9]{1,9}", lambda step: str(size) if int(step[0]) > size else step[0], field)


def _account(name: str | None) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(name) if name else None
    except KeyError:
        return None
