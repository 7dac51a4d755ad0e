"""Results as lines for a terminal, and as the tables of docs/performance.md."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

import msgspec

from .bench import require
from .chart import chart
from .rows import Result, Row, Table, number

HEADINGS = "workload", "tasklets", "compared with", "its figure", "ratio", "target", "verdict"


def _cells(row: Row) -> tuple[str, ...]:
    target = row.target
    return (
        row.label,
        f"{number(row.value)} {row.unit}",
        row.against or "",
        "" if row.other is None else f"{number(row.other)} {row.unit}",
        "" if row.ratio is None else f"{number(row.ratio)}x",
        f"{target.relation} {target.bound:g}{f' {row.unit}' if target.absolute else 'x'}" if target else "",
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
    return "\n\n".join([usual, *(f"{', '.join(names[setting])}: {setting}" for setting in others)])


def _between_markers(text: str, name: str, content: str) -> str:
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    text, found = re.subn(f"{start}.*?{end}", lambda _: f"{start}\n{content}\n{end}", text, flags=re.DOTALL)
    require(found, f"docs/performance.md lacks the markers {start} and {end}")
    return text


def write(root: Path, fresh: dict[str, Result], order: Iterable[str]) -> None:
    """Workloads that were not measured this time keep their figures."""
    figures, page = root / "benchmarks/figures.json", root / "docs/performance.md"
    known = msgspec.json.decode(figures.read_bytes(), type=dict[str, Result]) if figures.exists() else {}
    known |= fresh
    results = {name: known[name] for name in order if name in known}
    figures.write_bytes(msgspec.json.format(msgspec.json.encode(results), indent=1) + b"\n")
    tables = {
        table: [row for result in results.values() if result.table == table for row in result.rows]
        for table in get_args(Table)
    }
    text = _between_markers(page.read_text(), "hardware", _hardware(results))
    for table, rows in tables.items():
        text = _between_markers(text, table, _table(rows))
    (root / "docs/images").mkdir(exist_ok=True)
    (root / "docs/images/speed.svg").write_text(chart(tables["speed"]))
    page.write_text(_between_markers(text, "chart", "![Each workload's ratio to its peer](images/speed.svg)"))
