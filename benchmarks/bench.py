"""What a workload is given: sizes, alternating rounds, and the choice of a peer's best configuration."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any, NamedTuple

from tests.support.postgres import PostgresServer, find_binaries

from .rows import Row, Table, Target

Figures = dict[str, float]
TRIAL_SCALE = 0.2


class Side(NamedTuple):
    name: str
    measure: Callable[["Bench"], Figures]


class Medians(NamedTuple):
    """A side that was left out has no name and no figures."""

    name: str | None
    figures: Figures

    def row(
        self, key: str, label: str, unit: str, other: "Medians | None" = None, target: Target | None = None
    ) -> Row:
        name, figures = other or LEFT_OUT
        return Row(label, unit, self.figures[key], name, figures.get(key), target)


LEFT_OUT = Medians(None, {})


@dataclass
class Bench:
    scale: float
    rounds: int
    peers: bool
    #: Closed when the workload ends.
    resources: ExitStack
    #: Kept from one workload to the next.
    chosen: dict[tuple[str, ...], str]
    _servers: list[Any] = field(default_factory=list)

    def count(self, full: int, least: int = 1) -> int:
        return max(least, round(full * self.scale))

    def seconds(self, full: float) -> float:
        return max(1, round(full * self.scale))

    @property
    def long(self) -> "Bench":
        """For a workload whose one round is already many seconds of samples."""
        return replace(self, rounds=max(1, self.rounds // 3))

    def alternate(self, *sides: Side | None) -> list[Medians]:
        """The order turns round each time, so that a machine that drifts favours no side."""
        samples: dict[Side, list[Figures]] = {side: [] for side in sides if side}
        for turn in range(self.rounds):
            for side in reversed(samples) if turn % 2 else samples:
                os.sync()  # Or one side's commits would wait for what the other left unwritten.
                samples[side].append(side.measure(self))
        return [Medians(side.name, _medians(samples[side])) if side else LEFT_OUT for side in sides]

    def peer(self, side: Side) -> Side | None:
        return side if self.peers else None

    def best_peer(self, sides: Sequence[Side], key: str, best: Callable[..., str] = max) -> Side | None:
        """Try each configuration once, at a smaller size."""
        if not self.peers:
            return None
        choice = (key, *(side.name for side in sides))
        if choice not in self.chosen:
            trial = replace(self, scale=self.scale * TRIAL_SCALE, rounds=1)
            tried = {side.name: trial.alternate(side)[0].figures[key] for side in sides}
            for name, figure in tried.items():
                print(f"  tried {name}: {key} {figure:,.2f}", flush=True)
            self.chosen[choice] = best(tried, key=tried.get)
        return next(side for side in sides if side.name == self.chosen[choice])

    def new_database(self) -> str:
        """The URL of an empty database, on a server of this workload's own that syncs its commits."""
        if not self._servers:
            require(find_binaries(), "PostgreSQL is not installed: initdb was not found")
            self._servers.append(server := PostgresServer(durable=True))
            self.resources.callback(server.close)
        return str(self._servers[0].new_database())


def _medians(samples: list[Figures]) -> Figures:
    """Of what was `missed`, the worst round counts."""
    return {key: (max if key == "missed" else median)([each[key] for each in samples]) for key in samples[0]}


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise RuntimeError(otherwise)


def require_results(results: Sequence[object], count: int) -> None:
    """Every job in the benchmarks returns its own number."""
    require(results == list(range(count)), f"expected the results 0 to {count - 1}, got {results!r:.200}")


class Workload(NamedTuple):
    table: Table
    rows: Callable[[Bench], Iterator[Row]]
