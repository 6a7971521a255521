"""The checker catches flawed locks in real runs, and passes the same lock without its flaw."""

import pytest

from .run import run
from .scheduler import Goal

# For each flaw: the fault that exposes it, and the rule that it then breaks.
FLAWS = {
    "no-owner-check": ("pause holder", "overlap"),
    "validity-from-reply": ("delay then silence", "overlap"),
    "token-not-durable": ("restart empty", "token"),
    "reader-frees-all": ("pause holder", "beside-reader"),
    "reader-reuses-token": ("pause holder", "token"),
    "no-second-look": ("pause runner", "ran-again"),
    "always-marks-last": ("kill runner", "ran-twice"),
    "leader-ignores-loss": ("silence elected", "two-leaders"),
    "leader-outlasts-ttl": ("kill elected", "no-leader"),
}
# Those that the lock of flawed_lock.py has.
MODES = ("lock", "shared", "once", "lead")
SEED = 1

pytestmark = [pytest.mark.slow, pytest.mark.timeout(240)]


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_lock_with_a_flaw_is_caught(flaw, tmp_path):
    fault, rule = FLAWS[flaw]
    goal = Goal(grants=0, faults=10**6, seconds=120, kinds=(fault,), until_broken=rule, modes=MODES)
    _, verdict = run("redis", SEED, goal, tmp_path, flaw=flaw)
    assert rule in verdict.broken_rules


def test_readers_that_take_turns_are_caught(tmp_path):
    goal = Goal(grants=100, faults=1, seconds=120, kinds=("pause holder",), modes=MODES)
    _, verdict = run("redis", SEED, goal, tmp_path, flaw="readers-take-turns")
    assert verdict.broken_rules == {"readers-apart"}


def test_the_same_lock_without_a_flaw_passes_under_the_same_faults(tmp_path):
    kinds = tuple(fault for fault, _ in FLAWS.values())
    goal = Goal(grants=100, faults=9, seconds=120, kinds=kinds, modes=MODES)
    _, verdict = run("redis", SEED, goal, tmp_path, flaw="none")
    assert verdict.violations == []
