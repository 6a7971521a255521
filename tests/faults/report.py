"""Summaries as Markdown. `python -m faults.report` writes the saved ones into docs/faults.md."""

import sys
import textwrap
from collections import Counter

from support.workers import ROOT

from .summary import Summary
from .topologies import SETUPS

PAGE = ROOT / "docs" / "faults.md"
BEGIN, END = "<!-- results: begin -->", "<!-- results: end -->"


class NotPublishable(Exception):
    pass


def table(corner, columns):
    """`columns` maps each heading to its cells by row."""
    rows = list(dict.fromkeys(row for cells in columns.values() for row in cells))
    lines = [[corner, *columns], ["---"] + ["---:"] * len(columns)]
    lines += [[row, *(_cell(cells.get(row)) for cells in columns.values())] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        f"| {' | '.join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])])} |"
        for line in lines
    )


def _cell(value):
    if value is None:
        return ""
    return f"{value:,.2f}" if isinstance(value, float) else f"{value:,}"


def _by_row(corner, rows):
    headings = next(iter(rows.values()))
    return table(corner, {heading: {row: rows[row].get(heading) for row in rows} for heading in headings})


def _totals(rows):
    """Counts are added up. Of times in seconds, which have fractions, it gives the longest."""
    totals = {}
    for heading in rows[0]:
        values = [row[heading] for row in rows if row[heading] is not None]
        totals[heading] = (max if any(isinstance(each, float) for each in values) else sum)(values or [0])
    return totals


def _counts(opening, counts):
    total = sum(map(Counter, counts), Counter())
    # Filling must not part a name from its number.
    items = ", ".join(f"`{name}` {count:,}".replace(" ", "\0") for name, count in total.most_common())
    return textwrap.fill(f"{opening} {items}.", 120, break_on_hyphens=False).replace("\0", " ")


def tables(summaries):
    rows = {f"`{summary.store}`": summary.figures for summary in summaries}
    parts = [
        _by_row("Set-up", rows | {"**All**": _totals(list(rows.values()))}),
        _counts("**Grants by workload:**", (summary.grants for summary in summaries)),
        _counts("**Faults by kind:**", (summary.hits for summary in summaries)),
    ]
    if failovers := {f"`{summary.store}`": summary.failovers for summary in summaries if summary.failovers}:
        parts.append(_by_row("Redis failovers", failovers))
    return "\n\n".join(parts)


def results(summaries):
    """Refuses what is not one full run of one commit's release build. It never leaves out a failed run."""
    if not summaries:
        raise NotPublishable("no run has saved a summary")
    latest = Counter(summary.commit for summary in summaries).most_common(1)[0][0]
    objections = {
        f"ran on another commit than {latest[:7]}": lambda summary: summary.commit != latest,
        "ran with changes that were not committed": lambda summary: not summary.is_clean,
        "did not run a release build": lambda summary: summary.profile != "release",
        "did not run at the full size": lambda summary: summary.size != "full",
    }
    for text, applies in objections.items():
        if stores := [summary.store for summary in summaries if applies(summary)]:
            raise NotPublishable(f"{', '.join(stores)} {text}")
    totals, seeds = _totals([each.figures for each in summaries]), sorted({each.seed for each in summaries})
    opening = (
        f"On {len(summaries)} set-ups, release builds of commit `{latest[:7]}` made"
        f" **{totals['Grants']:,} grants through {totals['Faults']:,} faults,"
        f" with {totals['Violations']:,} violations.** The seed was {' or '.join(map(str, seeds))}."
    )
    if missing := [store for store in SETUPS if store not in {summary.store for summary in summaries}]:
        opening += f" There is no finished run of {', '.join(f'`{store}`' for store in missing)}."
    return f"{textwrap.fill(opening, 120)}\n\n{tables(summaries)}"


def with_results(page, text):
    before, rest = page.split(BEGIN)
    return f"{before}{BEGIN}\n\n{text}\n\n{END}{rest.split(END)[1]}"


def main():
    try:
        text = results([summary for store in sorted(SETUPS) if (summary := Summary.load(store))])
    except NotPublishable as objection:
        sys.exit(f"{PAGE.name} is unchanged, because {objection}.")
    PAGE.write_text(with_results(PAGE.read_text(), text))
    print(text)


if __name__ == "__main__":
    main()
