"""From a command line to a handler, and from its errors to a return code."""

from __future__ import annotations

import os
import sys

from ..model.errors import ContainerError, InvalidInput, Unavailable
from . import output
from .context import Context
from .parsing import Reading

INTERRUPTED, PIPE_CLOSED = 130, 141  # What a shell reports for death by SIGINT and by SIGPIPE.


def launch(program: str) -> int:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # Closed, as by `>&-`.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        if (line := os.environ.get("TASKLETS_COMPLETE")) is not None:
            from .handlers.shells import complete

            return complete(program, line)
        return execute(program, sys.argv[1:])
    except BrokenPipeError:
        for stream in (sys.stdout, sys.stderr):  # Or Python would fail again, flushing them at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return PIPE_CLOSED


def execute(program: str, words: list[str], home: str | None = None) -> int:
    reading = Reading(program, words)
    context = Context(reading.common.get("--home", home), "--json" in reading.common, reading.profile or "")
    try:
        return _perform(reading, context)
    except ContainerError as error:
        return context.report(error)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        raise
    except OSError as error:
        return context.report(Unavailable(str(error)))


def _perform(reading: Reading, context: Context) -> int:
    if "--version" in reading.common:
        from importlib.metadata import version

        number = version("tasklet-container")
        context.show({"version": number}, [f"tasklet-container {number}"])
        return 0
    is_bare = not (reading.command or reading.problem or reading.profile in reading.commands)
    if "--help" in reading.common or (is_bare and not context.json):
        from .help import help_for

        is_asked = "--help" in reading.common
        output.write(help_for(reading), sys.stdout if is_asked else sys.stderr)
        return 0 if is_asked else InvalidInput.code
    command, values = reading.checked()
    module, _, function = command.handler.partition(":")
    handler = getattr(__import__(f"{__package__}.{module}", fromlist=[function]), function)
    return handler(context, **values) or 0
