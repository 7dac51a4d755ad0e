"""Where a thread or a task is, in the plugin's terms."""

import os
import sys
import threading
from collections.abc import Iterator
from itertools import dropwhile
from traceback import FrameSummary, StackSummary, TracebackException, extract_stack
from types import FrameType
from typing import Any

import pluggy

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_MACHINERY = (
    *(os.path.join(_PACKAGE, folder) for folder in ("host", "authoring", "django")),
    os.path.dirname(pluggy.__file__),
    threading.__file__,
)
#: A flow calls its steps through these.
_BETWEEN_STEPS = tuple(
    os.path.join(_PACKAGE, file) for file in ("authoring/flow.py", "authoring/replay.py", "client/steps.py")
)


def _without_machinery(stack: StackSummary) -> StackSummary:
    """Drop the frames that lead up to the tasklet."""
    kept = list(dropwhile(lambda frame: frame.filename.startswith(_MACHINERY), stack))
    return _without_plumbing(kept) if kept else stack


def _without_plumbing(frames: list[FrameSummary]) -> StackSummary:
    return StackSummary.from_list([frame for frame in frames if frame.filename not in _BETWEEN_STEPS])


def of_error(error: BaseException) -> Iterator[str]:
    """The traceback in parts: each frame is one, and so is each message."""
    own = error.__traceback__
    while own and own.tb_frame.f_code.co_filename.startswith(_MACHINERY):
        own = own.tb_next
    described = TracebackException(type(error), error, own or error.__traceback__)
    described.stack = _without_plumbing(described.stack)
    return described.format()


def of_thread(thread: int | None) -> str:
    return of_frame(sys._current_frames().get(thread or 0))


def of_frame(frame: FrameType | None) -> str:
    return "".join(_without_machinery(extract_stack(frame)).format()) if frame else ""


def of_coroutine(coroutine: Any) -> str:
    def frames(waiting: Any) -> Iterator[tuple[FrameType, int]]:
        while frame := getattr(waiting, "cr_frame", None) or getattr(waiting, "gi_frame", None):
            yield frame, frame.f_lineno
            waiting = getattr(waiting, "cr_await", None) or getattr(waiting, "gi_yieldfrom", None)

    return "".join(_without_machinery(StackSummary.extract(frames(coroutine))).format())


def of_running_task(loop_thread: int | None) -> str:
    """Without the frames of the event loop that has called it."""
    if (frame := sys._current_frames().get(loop_thread or 0)) is None:
        return ""
    stack = extract_stack(frame)
    calls = [at for at, each in enumerate(stack) if each.name == "call_as_run"]
    return "".join(
        _without_machinery(StackSummary.from_list(stack[calls[0] + 2 :] if calls else stack)).format()
    )
