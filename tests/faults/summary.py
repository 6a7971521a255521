"""The figures of a finished run, which are saved so that runs can be made in parts."""

import filecmp
import json
import subprocess
from collections import Counter
from dataclasses import asdict, dataclass

import crosslock._native
from support.workers import BUILT, ROOT

OUTPUT = BUILT.parent / "faults"


@dataclass
class Summary:
    store: str
    size: str
    seed: int
    commit: str
    is_clean: bool
    profile: str
    # Each of these by its heading in the report.
    figures: dict
    failovers: dict
    # By mode, and by kind of fault.
    grants: dict
    hits: dict
    violations: list

    def save(self):
        (OUTPUT / self.store / "summary.json").write_text(json.dumps(asdict(self), indent=1))

    @classmethod
    def load(cls, store):
        """`None` unless the store's latest run came to an end."""
        path = OUTPUT / store / "summary.json"
        return cls(**json.loads(path.read_text())) if path.exists() else None


def source():
    """What is being tested, as fields of a `Summary`."""

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).strip()

    # The packages keep the native modules of the latest `make build`, whatever the profile is now.
    is_installed = filecmp.cmp(BUILT / "libcrosslock_python.so", crosslock._native.__file__)
    return {
        "commit": git("rev-parse", "HEAD"),
        "is_clean": not git("status", "--porcelain"),
        "profile": BUILT.name if is_installed else "mixed",
    }


def summarise(history, verdict, seconds, **about):
    grants = Counter()
    for (_, mode), count in history.grants.items():
        grants[mode] += count
    hits = Counter(fault.kind for fault in history.faults if fault.hit)
    figures = {
        "Grants": grants.total(),
        "Faults": hits.total(),
        "Violations": len(verdict.violations),
        "Tokens": history.counts["token"],
        "Losses": sum(hold.outcome == "raised" and not hold.has_max_hold for hold in history.holds.values()),
        "Stale writes": sum(not write.accepted for write in history.writes),
        "Windows": len(verdict.windows),
        "Unreported": sum(window.is_unreported for window in verdict.windows),
        "Longest window, s": max((float(window.length) for window in verdict.windows), default=None),
        "Succession, s": max(verdict.successions, default=None),
        "Recovery, s": verdict.recovery,
        "Time, s": round(seconds),
    }
    return Summary(
        figures=figures,
        failovers=_failovers(history, verdict) if history.cut_offs else {},
        grants=dict(grants),
        hits=dict(hits),
        violations=[f"{each.rule}: {each.text}" for each in verdict.violations],
        **about,
    )


def _failovers(history, verdict):
    """What a primary did while it was cut off, and what came of all failovers."""
    grants = [delay for delays in verdict.cut_off_grants for delay in delays]
    return {
        "Primaries cut off": len(history.cut_offs),
        "Earliest successor, s": min(cut.promoted - cut.start for cut in history.cut_offs),
        "Grants while cut off": len(grants),
        "Latest of those, s": max(grants, default=None),
        "Tokens out of order": verdict.excused["token"],
        "Stale writes accepted": verdict.excused["stale-write"],
        "Marks missed": verdict.excused["mark"],
    }
