"""The rows as Markdown tables."""

import math
from collections.abc import Mapping, Sequence
from statistics import median

from .results import Row, Series, spread

START, END = "<!-- figures -->", "<!-- end of figures -->"

# Each table's rows, under its title.
Tables = Mapping[str, Sequence[Row]]


def number(value: float) -> str:
    """Whole from 100 up, and otherwise to three significant digits."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def figure(series: Series, unit: str = "") -> str:
    share = spread(series)
    has_spread = len(series) > 1 and math.isfinite(share)
    return number(median(series)) + unit + (f" ±{share:.0%}" if has_spread else "")


def verdict(row: Row) -> str:
    if row.target is None:
        return ""
    bound = f"{'≤' if row.target.is_upper else '≥'} {number(row.target.bound)}{'x' if row.rivals else ''}"
    return f"{bound}: {'**missed**' if row.is_missed else 'met'}"


def line(row: Row) -> str:
    others = [f"{label} {figure(series)}" for label, series in row.rivals.items()]
    others += [f"({label} {figure(series)})" for label, series in row.context.items()]
    ratio = figure(row.scores, "x") if row.rivals else ""
    return (
        f"| {' | '.join([row.store, row.case, figure(row.ours), '; '.join(others), ratio, verdict(row)])} |"
    )


def summary(tables: Tables) -> str:
    judged = [row for rows in tables.values() for row in rows if row.target]
    missed = sum(row.is_missed for row in judged)
    return f"Targets: {len(judged) - missed} met, {missed} missed."


def markdown(tables: Tables, setting: str, chart: str) -> str:
    """`setting` says where and how the run was made, and `chart` is the chart's file name."""
    parts = [setting, summary(tables), f"![crosslock's speed against the fastest peer]({chart})"]
    head = ["| Store | Case | crosslock | Compared with | Ratio | Target |", "|---|---|--:|---|--:|---|"]
    for title, rows in tables.items():
        if rows:
            parts += [f"### {title}", "\n".join([*head, *map(line, rows)])]
    return "\n\n".join(parts) + "\n"


def with_figures(page: str, figures: str) -> str:
    """The page, with `figures` in place of what stood between its two marks."""
    before, start, rest = page.partition(START)
    _, end, after = rest.partition(END)
    if not (start and end):
        raise ValueError(f"the page needs the marks {START} and {END}")
    return f"{before}{START}\n\n{figures}\n{END}{after}"
