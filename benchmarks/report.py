"""Results as lines for a terminal, and as the tables of docs/performance.md and the README."""

from collections.abc import Iterable
from pathlib import Path
from typing import get_args

import msgspec
from msgspec.structs import replace

from .bench import require
from .chart import chart
from .rows import Result, Row, Table, number

HEADINGS = "workload", "tasklets", "compared with", "its figure", "ratio", "target", "verdict"
#: The workloads whose first rows make the README's table.
HEADLINES = (
    "async-sqlite", "flows-sqlite", "isolated", "submit-http", "enqueue-one", "call-sqlite",
    "schedules-together", "run-sqlite", "run-postgres", "submit-one", "start",
)  # fmt: skip


def _cells(row: Row) -> tuple[str, ...]:
    target = row.target
    return (
        row.label,
        f"{number(row.value)} {row.unit}",
        row.against or "",
        "" if row.other is None else f"{number(row.other)} {row.unit}",
        "" if row.ratio is None else f"{number(row.ratio)}x",
        f"{target.relation} {number(target.bound)}{f' {row.unit}' if target.absolute else 'x'}"
        if target
        else "",
        {True: "met", False: "**missed**", None: ""}[row.met],
    )


def line(row: Row) -> str:
    label, value, against, other, ratio, target, verdict = _cells(row)
    parts = (
        f"{label}: {value}",
        against and f"{against}: {other}",
        ratio,
        target and f"target {target}",
        verdict,
    )
    return " | ".join(filter(None, parts)).replace("`", "").replace("**missed**", "MISSED")


def _table(rows: list[Row]) -> str:
    if not rows:
        return "Not measured yet."
    cells = [_cells(row) for row in rows]
    used = [at for at in range(len(HEADINGS)) if any(each[at] for each in cells)]
    lines = HEADINGS, ("---", "---:", "---", "---:", "---:", "---", "---"), *cells
    return "\n".join(f"| {' | '.join(each[at] for at in used)} |" for each in lines)


def _hardware(results: dict[str, Result]) -> str:
    names: dict[str, list[str]] = {}
    for name, result in results.items():
        names.setdefault(result.setting, []).append(f"`{name}`")
    usual, *others = sorted(names, key=lambda setting: -len(names[setting]))
    hardware = usual.partition(": ")[2]
    exceptions = (f"{', '.join(names[each])}: {each.replace(f': {hardware}', '.')}" for each in others)
    return "\n\n".join([usual, *exceptions])


def _fill(page: Path, parts: dict[str, str]) -> None:
    """Each part replaces what stands between the markers of its name."""
    text = page.read_text()
    for name, content in parts.items():
        start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
        require(start in text and end in text, f"{page} lacks the markers {start} and {end}")
        text = f"{text.partition(start)[0]}{start}\n{content}\n{end}{text.partition(end)[2]}"
    page.write_text(text)


def write(root: Path, fresh: dict[str, Result], order: Iterable[str]) -> None:
    """Workloads that were not measured this time keep their figures."""
    figures = root / "benchmarks/figures.json"
    known = msgspec.json.decode(figures.read_bytes(), type=dict[str, Result]) if figures.exists() else {}
    known |= fresh
    results = {name: known[name] for name in order if name in known}
    figures.write_bytes(msgspec.json.format(msgspec.json.encode(results), indent=1) + b"\n")
    tables = {
        table: [row for result in results.values() if result.table == table for row in result.rows]
        for table in get_args(Table)
    }
    (root / "docs/images/speed.svg").write_text(chart(tables["speed"]))
    parts = {table: _table(rows) for table, rows in tables.items()}
    _fill(root / "docs/performance.md", {"hardware": _hardware(results), **parts})
    headlines = [replace(results[name].rows[0], target=None) for name in HEADLINES if name in results]
    _fill(root / "README.md", {"headline": _table(headlines)})
