"""Measure the product beside its peers. A missed target is reported; only a failed workload is an error."""

import argparse
import os
import signal
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack

from . import machine, report
from .bench import Bench
from .processes import ROOT
from .rows import Result
from .workloads import WORKLOADS


def _named(word: str) -> list[str]:
    if found := [name for name in WORKLOADS if word in (name, *name.split("-"))]:
        return found
    raise argparse.ArgumentTypeError(f"no workload is called {word!r}; there are {', '.join(WORKLOADS)}")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=" ".join(WORKLOADS))
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        type=_named,
        metavar="NAME",
        help="a workload listed below, or one word of several",
    )
    add("--scale", type=float, default=1, metavar="F", help="multiplies the numbers of jobs and the windows")
    add("--rounds", type=int, default=3, metavar="N", help="measurements behind each median (default: 3)")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--only-product", action="store_true", help="leave the peers out")
    either("--write", action="store_true", help="put the figures into docs/performance.md and its chart")
    options = parser.parse_args()
    if not (0 < options.scale <= 5 and options.rounds > 0):
        parser.error("--scale must be above 0 and at most 5, and --rounds 1 or more")
    if machine.file_system() in ("tmpfs", "ramfs"):
        parser.error(
            f"{tempfile.gettempdir()} is in memory, where a sync is free; set TMPDIR to a disk's folder"
        )
    return options


def main() -> int:
    tempfile.tempdir = os.environ.get("TMPDIR", "/var/tmp")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that what was started is ended.
    options = _options()
    names = [name for name in WORKLOADS if not options.names or any(name in each for each in options.names)]
    setting = machine.describe(options.scale, options.rounds) if options.write else ""
    chosen: dict[tuple[str, ...], str] = {}
    rows, failed, started = [], [], time.monotonic()
    for name in names:
        print(name, flush=True)
        workload, began = WORKLOADS[name], time.monotonic()
        result = Result(workload.table, setting, [])
        try:
            with ExitStack() as resources:
                bench = Bench(options.scale, options.rounds, not options.only_product, resources, chosen)
                for row in workload.rows(bench):
                    print(f"  {report.line(row)}", flush=True)
                    result.rows.append(row)
        except Exception:
            traceback.print_exc()
            failed.append(name)
        else:
            if options.write:
                report.write(ROOT, {name: result}, WORKLOADS)
        rows += result.rows
        print(f"  took {time.monotonic() - began:.0f} s", flush=True)
    missed = [row for row in rows if row.met is False]
    print(f"\nTook {time.monotonic() - started:.0f} s")
    print(f"Targets: {sum(row.met is True for row in rows)} met, {len(missed)} missed")
    for row in missed:
        print(f"  {report.line(row)}")
    if failed:
        print(f"Failed: {' '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
