"""The results that are published, from made-up summaries."""

from dataclasses import replace

import pytest

from . import checker, report
from .goals import goal_for
from .history import Fault
from .summary import summarise
from .test_checker import A, B, clean, history_of
from .topologies import SETUPS

ABOUT = {"size": "full", "seed": 7, "commit": "a" * 40, "is_clean": True, "profile": "release"}


def summary_of(store, second_start):
    holds = clean(A, 1, 3), clean(B, second_start, 5, mode="thread")
    history = history_of(*holds, faults=[Fault("reset", 1, 2, None, hit) for hit in (True, False)])
    return summarise(history, checker.check(history), 60, store=store, **ABOUT)


def test_results_add_up_and_hide_neither_a_violation_nor_a_missing_run():
    text = " ".join(report.results([summary_of("file", 4), summary_of("redis", 2)]).split())
    assert "4 grants through 2 faults, with 1 violations" in text
    assert "| `redis` | 2 | 1 | 1 |" in text and "| **All** | 4 | 2 | 1 |" in text
    assert "`lock` 2, `thread` 2." in text and "`reset` 2." in text
    assert "`postgres`" in text.partition("no finished run of")[2]


@pytest.mark.parametrize(
    "change", [{"commit": "b" * 40}, {"is_clean": False}, {"profile": "debug"}, {"size": "short"}]
)
def test_only_full_runs_of_one_clean_commits_release_build_are_published(change):
    with pytest.raises(report.NotPublishable, match=r"^redis "):
        report.results([summary_of("file", 4), replace(summary_of("redis", 4), **change)])


def test_only_the_block_between_the_markers_is_replaced():
    page = report.PAGE.read_text()
    once = report.with_results(page, "first")
    assert report.with_results(once, "second") == once.replace("\n\nfirst\n\n", "\n\nsecond\n\n") != once
    assert once.startswith(page.partition(report.BEGIN)[0]) and once.endswith(page.partition(report.END)[2])


def test_a_full_run_has_a_million_grants_and_three_thousand_faults():
    goals = [goal_for("full", store) for store in SETUPS]
    assert sum(goal.grants for goal in goals) >= 1_000_000
    assert sum(goal.faults for goal in goals) >= 3000
