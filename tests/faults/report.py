"""The figures of finished runs, as Markdown tables."""

from collections import Counter
from dataclasses import dataclass


@dataclass
class Summary:
    store: str
    figures: dict
    hits: Counter
    violations: list


def summarise(store, history, verdict, seconds):
    hits = Counter(fault.kind for fault in history.faults if fault.hit)
    longest = max((window.length for window in verdict.windows), default=None)
    figures = {
        "`ttl`, s": history.ttl,
        "Grants": history.counts["grant"],
        "Tokens": history.counts["token"],
        "Timeouts": history.counts["busy"],
        "Cancellations": history.counts["cancel"],
        "Store errors": history.counts["outage"],
        "Losses reported": history.counts["raised"],
        "Stale writes refused": sum(not write.accepted for write in history.writes),
        "Windows": len(verdict.windows),
        "Longest window, s": longest,
        "Windows unreported": sum(window.is_unreported for window in verdict.windows),
        "Shared grants": history.counts["shared grant"] or None,
        "Readers beside another": verdict.readers_together or None,
        "`once` runs": history.counts["once grant"],
        "`once` runs, no retry": history.counts["no-retry grant"],
        "`once` skips": history.counts["skip"],
        "Terms": history.counts["lead grant"],
        "Leaders ousted": len(verdict.successions),
        "Longest succession, s": max(verdict.successions, default=None),
        **(_failovers(history, verdict) if history.cut_offs else {}),
        "Recovery, s": verdict.recovery,
        "Run time, s": round(seconds),
        "**Faults**": hits.total(),
        "**Violations**": len(verdict.violations),
    }
    return Summary(store, figures, hits, verdict.violations)


def _failovers(history, verdict):
    """What a deposed primary did, and what came of it."""
    grants = [delay for delays in verdict.cut_off_grants for delay in delays]
    causes = sorted({drop.kind for drop in history.drops if drop.splits})
    lengths = {cause: [each.length for each in verdict.windows if each.cause == cause] for cause in causes}
    return {
        "Longest cut-off, s": max(cut.end - cut.start for cut in history.cut_offs),
        "Earliest promotion after a cut, s": min(cut.promoted - cut.start for cut in history.cut_offs),
        "Latest grant after a cut, s": max(grants, default=None),
        "Grants while cut off": len(grants),
        **{f"Windows, {cause}": len(each) for cause, each in lengths.items()},
        **{f"Longest, {cause}, s": max(each) for cause, each in lengths.items() if each},
        "Tokens out of order": verdict.excused["token"],
        "Stale writes accepted": verdict.excused["stale-write"],
        "Marks missed": verdict.excused["mark"],
    }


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


def tables(summaries):
    kinds = sorted({kind for summary in summaries for kind in summary.hits})
    hits = {summary.store: {kind: summary.hits.get(kind) for kind in kinds} for summary in summaries}
    figures = {summary.store: summary.figures for summary in summaries}
    return f"{table('Faults that hit', hits)}\n\n{table('', figures)}"
