"""The speed table as bars: how many times better than the peer, on a logarithmic axis."""

from collections.abc import Iterator
from html import escape
from math import ceil, floor, log2

from .rows import Row, number

WIDTH, LEFT, RIGHT, TOP, STEP = 960, 520, 900, 64, 36
# The background is drawn too, because a page's theme need not be the one that the browser reports.
STYLE = """
svg { --paper: #fff; --ink: #1f2328; --faint: #59636e; --grid: #d1d9e0; --ahead: #0969da; --behind: #bc4c00 }
@media (prefers-color-scheme: dark) {
svg { --paper: #111; --ink: #e6edf3; --faint: #9198a1; --grid: #3d444d; --ahead: #4493f8; --behind: #f0883e }
}
text { font: 13px system-ui, sans-serif; fill: var(--ink) }
.faint { font-size: 11px; fill: var(--faint) }
.paper { fill: var(--paper) } .ahead { fill: var(--ahead) } .behind { fill: var(--behind) }
.grid { stroke: var(--grid) } .even { stroke: var(--ink) }
"""
TITLE = "How many times better than the peer: right of 1x is faster or smaller"


def _text(x: float, y: float, words: str, anchor: str = "start", kind: str = "") -> str:
    shown = escape(words.replace("`", ""))
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" class="{kind}">{shown}</text>'


def _shapes(bars: list[tuple[Row, float]], height: int) -> Iterator[str]:
    powers = [log2(advantage) for _, advantage in bars]
    low, high = floor(min([0, *powers])), ceil(max([1, *powers]))

    def x(power: float) -> float:
        return LEFT + (RIGHT - LEFT) * (power - low) / (high - low)

    yield _text(12, 24, TITLE)
    every = ceil((high - low) / 8)
    for tick in (tick for tick in range(low, high + 1) if tick % every == 0):
        yield f'<path d="M{x(tick):.0f} {TOP - 8}V{height - 8}" class="{"grid" if tick else "even"}"/>'
        yield _text(x(tick), TOP - 14, f"{2**tick}x" if tick >= 0 else f"1/{2**-tick}", "middle", "faint")
    for at, ((row, advantage), power) in enumerate(zip(bars, powers, strict=True)):
        y, (left, right) = TOP + at * STEP, sorted((x(0), x(power)))
        yield _text(LEFT - 12, y + 11, row.label, "end")
        yield _text(LEFT - 12, y + 25, f"against {row.against}", "end", "faint")
        kind = "ahead" if power >= 0 else "behind"
        yield f'<path d="M{left:.0f} {y + 4}H{right + 1:.0f}v18H{left:.0f}z" class="{kind}"/>'
        yield _text(right + 6, y + 18, f"{number(advantage)}x")


def chart(rows: list[Row]) -> str:
    bars = [(row, row.advantage) for row in rows if row.advantage]
    height = TOP + STEP * len(bars) + 8
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img">',
            f"<title>{TITLE}</title><style>{STYLE}</style>",
            '<rect width="100%" height="100%" rx="6" class="paper"/>',
            *_shapes(bars, height),
            "</svg>\n",
        ]
    )
