"""Lines that are drawn again in place."""

from __future__ import annotations

import sys
import time

from ..model.errors import Unavailable
from . import output
from .context import error_answer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from .context import Context
    from .output import Line

_ERASE_ROW, _ERASE_BELOW, _TOP = "\x1b[K", "\x1b[J", "\x1b[H"
#: The alternate screen, without a cursor; and back.
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"


class Footer:
    """One row of stderr that stays below what is printed. It exists only on a terminal."""

    def __init__(self) -> None:
        self.is_live = output.is_terminal(sys.stderr)

    def draw(self, line: Line) -> None:
        if self.is_live:
            # The spare columns take the terminal's echo of Ctrl-C without wrapping.
            text = output.render(line, sys.stderr, output.size_of(sys.stderr)[0] - 3)
            sys.stderr.write(f"\r{text}{_ERASE_ROW}")
            sys.stderr.flush()

    def say(self, *lines: Line) -> None:
        self.draw("")
        output.note(*lines)


def watch(context: Context, fetch: Callable[[], Any], view: Callable[[Any], Iterable[Line]]) -> None:
    """Until Ctrl-C, and through restarts. A pipe gets one whole answer a second."""
    is_live = output.is_terminal(sys.stdout) and not context.json
    answer = fetch()
    lines = list(view(answer))
    try:
        sys.stdout.write(_ENTER * is_live)
        while True:
            if is_live:
                _fill_screen(lines)
            else:
                context.show(answer, [*lines, ""])
            time.sleep(0.25 if is_live else 1)
            try:
                answer = fetch()
                lines = list(view(answer))
            except Unavailable as error:
                answer, lines = error_answer(error), [output.styled(str(error), output.RED)]
    except KeyboardInterrupt:
        pass
    finally:
        sys.stdout.write(_LEAVE * is_live)
        sys.stdout.flush()


def _fill_screen(lines: list[Line]) -> None:
    columns, rows = output.size_of(sys.stdout)
    shown = lines[: max(rows - 2, 1)]
    hidden = f"{len(lines) - len(shown)} more lines. " if len(lines) > len(shown) else ""
    shown += ["", output.styled(f"{hidden}{time.strftime('%H:%M:%S')}  Ctrl-C to leave", output.DIM)]
    text = "\n".join(output.render(line, sys.stdout, columns - 1) + _ERASE_ROW for line in shown)
    sys.stdout.write(_TOP + text + _ERASE_BELOW)
    sys.stdout.flush()
