"""The ratios as an SVG bar chart, on a logarithmic scale."""

import math
from collections.abc import Sequence
from html import escape

from .report import number
from .results import Row

WIDTH, LEFT, RIGHT, TOP, STEP = 820, 290, 750, 62, 22
MET, MISSED = "#2b6cb0", "#dd6b20"


def chart(rows: Sequence[Row]) -> str:
    """A bar from 1x to each row's ratio, and a tick at its target."""
    ratios = [1, 2, *(row.score for row in rows), *(row.target.bound for row in rows if row.target)]
    lowest, highest = math.floor(math.log2(min(ratios))), math.ceil(math.log2(max(ratios)))
    bottom = TOP + STEP * len(rows)

    def x(ratio: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (math.log2(ratio) - lowest) / (highest - lowest), 1)

    def text(left: float, top: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}">{escape(words)}</text>'

    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        text(
            10,
            20,
            "Cycles a second, as a multiple of the fastest peer's. Ticks are targets; orange is a miss.",
        ),
    ]
    for power in range(lowest, highest + 1):
        at, colour = x(2.0**power), "#ddd" if power else "#666"
        shapes.append(f'<path d="M{at} {TOP - 6}V{bottom}" stroke="{colour}"/>')
        shapes.append(text(at, TOP - 12, f"{number(2.0**power)}x", "middle"))
    for index, row in enumerate(rows):
        top, (start, end) = TOP + STEP * index, sorted([x(1), x(row.score)])
        size, colour = f'width="{end - start:.1f}" height="14"', MISSED if row.is_missed else MET
        shapes.append(text(LEFT - 12, top + 12, f"{row.store}, {row.case}", "end"))
        shapes.append(f'<rect x="{start}" y="{top}" {size} fill="{colour}"/>')
        shapes.append(text(WIDTH - 10, top + 12, f"{number(row.score)}x", "end"))
        if row.target:
            shapes.append(f'<path d="M{x(row.target.bound)} {top - 2}v18" stroke="black" stroke-width="2"/>')
    frame = f'width="{WIDTH}" height="{bottom + 10}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *shapes, "</svg>\n"])
