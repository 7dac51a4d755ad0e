"""One line of results, and its target."""

from typing import Literal

from msgspec import Struct

Table = Literal["speed", "scaling", "growth", "wide"]


class Target(Struct, frozen=True):
    """A bound on the ratio to the other figure or, where `absolute`, on the product's own."""

    relation: Literal["at least", "at most", "no worse than"]
    bound: float
    absolute: bool = False


class Row(Struct, frozen=True):
    label: str
    unit: str
    value: float
    #: What it is compared with: a peer, or the product in an easier case.
    against: str | None = None
    other: float | None = None
    target: Target | None = None

    @property
    def ratio(self) -> float | None:
        return self.value / self.other if self.other else None

    @property
    def met(self) -> bool | None:
        """None without a target, or without the figure that the target refers to."""
        if self.target is None or (figure := self.value if self.target.absolute else self.ratio) is None:
            return None
        relation, bound = self.target.relation, self.target.bound
        more_is_better = self._is_rate if relation == "no worse than" else relation == "at least"
        return figure >= bound if more_is_better else figure <= bound

    @property
    def advantage(self) -> float | None:
        """How many times better than the other figure. Only in a rate is more better."""
        return self.ratio and (self.ratio if self._is_rate else 1 / self.ratio)

    @property
    def _is_rate(self) -> bool:
        return self.unit.endswith("/s")


class Result(Struct, frozen=True):
    table: Table
    setting: str
    rows: list[Row]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{float(f'{value:.3g}'):.6f}".rstrip("0").rstrip(".")


def at_least(ratio: float) -> Target:
    return Target("at least", ratio)


def at_most(ratio: float) -> Target:
    return Target("at most", ratio)


def no_worse_than(ratio: float) -> Target:
    """For a figure that has no target, but must not fall behind the ratio that the first release had."""
    return Target("no worse than", ratio)


def within(figure: float) -> Target:
    return Target("at most", figure, absolute=True)
