"""The one way out to a terminal or a pipe. All text is made harmless here, and none is read as markup."""

from __future__ import annotations

import os
import sys

from ..model.text import harmless

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from typing import TextIO

#: Text, or pieces of text of which some are `Styled`.
Line = str | list[str] | tuple[str, ...]

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "31", "32", "33", "36"


class Styled(str):
    """Text that a terminal shows in a style."""

    style = ""


def styled(text: str, style: str) -> Styled:
    piece = Styled(text)
    piece.style = style
    return piece


def pieces(line: Line) -> Sequence[str]:
    return (line,) if isinstance(line, str) else line


def one_line(text: str) -> str:
    return harmless(text).replace("\n", " ").replace("\t", " ")


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from unicodedata import combining, east_asian_width

    return sum(0 if combining(each) else 2 if east_asian_width(each) in "WF" else 1 for each in text)


def clipped(text: str, width: int) -> str:
    if width_of(text) <= width:
        return text
    text = text[: width - 1]
    while text and width_of(text) >= width:
        text = text[:-1]
    return f"{text}…"


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def size_of(stream: TextIO) -> tuple[int, int]:
    """Columns and rows. A terminal that was never given a size reports zeros."""
    columns, rows = os.get_terminal_size(stream.fileno())
    return columns or 80, rows or 24


def render(line: Line, stream: TextIO, width: int | None = None) -> str:
    """With `width`, it is sure to take one row."""
    coloured = is_terminal(stream) and not os.environ.get("NO_COLOR")
    parts = []
    for piece in pieces(line):
        if width is None:
            text = harmless(piece)
        elif width > 0:
            text = clipped(one_line(piece), width)
            width -= width_of(text)
        else:
            break
        is_styled = coloured and isinstance(piece, Styled) and piece.style and text
        parts.append(f"\x1b[{getattr(piece, 'style', '')}m{text}\x1b[0m" if is_styled else text)
    return "".join(parts)


def write(lines: Iterable[Line], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    stream.write("".join([f"{render(line, stream)}\n" for line in lines]))
    stream.flush()


def note(*lines: Line) -> None:
    """For people rather than for a pipe: goes to stderr."""
    write(lines, sys.stderr)


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "", fit_last: bool = False
) -> Iterator[Line]:
    """Aligned columns; none at all without rows. A column that is empty throughout is left out.

    With `fit_last`, the last column gets only the room that the terminal has left.
    """
    cells = [[_cell(value) for value in row] for row in rows]
    used = [at for at, column in enumerate(zip(*cells, strict=True)) if any(column)]
    if cells and headings:
        cells.insert(0, [styled(heading, DIM) for heading in headings])
    widths = {at: max(width_of(row[at]) for row in cells) for at in used}
    if fit_last and is_terminal(sys.stdout):
        room = size_of(sys.stdout)[0] - sum(widths[at] + 2 for at in used if at < len(headings) - 1)
        for row in cells:
            row[-1] = styled(clipped(row[-1], room) if room > 10 else "", getattr(row[-1], "style", ""))
    for row in cells:
        line, gap = [], indent
        for at in used:
            if row[at]:
                line += [gap, row[at]]
                gap = ""
            gap += " " * (widths[at] - width_of(row[at]) + 2)
        yield line


def _cell(value: object) -> str:
    return styled("" if value is None else one_line(str(value)), getattr(value, "style", ""))


def fields(pairs: Iterable[tuple[str, object]], indent: str = "") -> Iterator[Line]:
    """Labels and values, but for those that are None or empty."""
    return table(
        (), [(styled(label, DIM), value) for label, value in pairs if value not in (None, "")], indent
    )
