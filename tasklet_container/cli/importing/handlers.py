"""`tasklets import crontab` and `tasklets import supervisor`."""

import io
import sys

from .. import output
from ..context import Context
from .crontab import translate_crontab
from .supervisor import translate_supervisor
from .translation import Translation

_INCOMPLETE = 4


def crontab(context: Context, file: str, system: bool) -> int:
    return _print(context, translate_crontab(file, system))


def supervisor(context: Context, file: str) -> int:
    return _print(context, translate_supervisor(file))


def _print(context: Context, translation: Translation) -> int:
    text, notes = translation.as_yaml(), translation.sorted_notes()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # The output is a file, which is UTF-8 in any locale.
    context.show(
        {"text": text, "commands": list(translation.commands), "notes": [note._asdict() for note in notes]},
        [text.removesuffix("\n")],
    )
    if not context.json:
        output.note(*(output.styled(str(note), "" if note.carried else output.RED) for note in notes))
        if not translation.commands:
            output.note("No command was found")
    return 0 if all(note.carried for note in notes) else _INCOMPLETE
