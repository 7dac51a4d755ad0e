"""The overview's chart of runs over time."""

from typing import Any, NamedTuple


class Span(NamedTuple):
    words: str
    minutes: int
    bars: int


SPANS = {"1h": Span("hour", 1, 60), "24h": Span("24 hours", 20, 72), "7d": Span("7 days", 120, 84)}
#: The rest (cancelled, interrupted and deferred) say nothing about a tasklet's health.
_SERIES = {"succeeded": "succeeded", "failed": "failed", "hung": "failed", "crashed": "failed"}


def chart(history: list[dict[str, Any]]) -> dict[str, Any]:
    """A bar for each stretch, the totals, and a round number for the top of the scale."""
    totals, bars = {"succeeded": 0, "failed": 0, "other": 0}, []
    for point in history:
        runs = dict.fromkeys(totals, 0)
        for outcome, n in point["outcomes"].items():
            runs[series := _SERIES.get(outcome, "other")] += n
            totals[series] += n
        bars.append({"at": point["at"], "runs": runs})
    highest = max(sum(point["outcomes"].values()) for point in history)
    top = next(top for power in range(20) for n in (2, 4, 6, 8, 10) if (top := n * 10**power) >= highest)
    return {"bars": bars, "totals": totals, "top": top}
