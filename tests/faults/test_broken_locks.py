"""The checker catches flawed locks in real runs, and passes the same lock without its flaw."""

import pytest

from servers.install import install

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
# For each flaw of flawed_calls.py: the workloads that it needs, and the rule that it breaks without a fault.
CALL_FLAWS = {
    "one-slot-too-many": (("semaphore",), "over-limit"),
    "keeps-a-part": (("lock", "all"), "kept-part"),
    "locks-only-the-first": (("lock", "all"), "overlap"),
    "lease-too-long": (("lease",), "lease-outlived"),
    "lease-too-short": (("lease",), "lease-cut"),
    "renewal-does-nothing": (("lease",), "lease-cut"),
    "max-hold-ignored": (("max-hold",), "past-max-hold"),
    "transaction-on-another-key": (("lock", "transaction"), "overlap"),
    "child-inherits": (("once", "fork"), "child-holds"),
    "child-releases-at-exit": (("once", "fork"), "parent-lost"),
    "child-cannot-lock": (("once", "fork"), "child-stuck"),
}
SEED = 1

pytestmark = [pytest.mark.slow, pytest.mark.timeout(240)]


@pytest.fixture(autouse=True, scope="module")
def faketime():
    install(["faketime"])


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


@pytest.mark.parametrize("flaw", CALL_FLAWS)
def test_a_call_with_a_flaw_is_caught(flaw, tmp_path):
    modes, rule = CALL_FLAWS[flaw]
    goal = Goal(grants=10**6, faults=0, seconds=120, kinds=(), until_broken=rule, modes=modes)
    _, verdict = run("postgres" if "transaction" in modes else "redis", SEED, goal, tmp_path, flaw=flaw)
    assert rule in verdict.broken_rules


@pytest.mark.parametrize("fault", ["kill wrapper", "pause wrapper"])
def test_a_job_that_escapes_its_wrapper_is_caught(fault, tmp_path):
    goal = Goal(grants=0, faults=10**6, seconds=120, kinds=(fault,), until_broken="job-alive", modes=("run",))
    _, verdict = run("redis", SEED, goal, tmp_path, flaw="job-escapes")
    assert "job-alive" in verdict.broken_rules


@pytest.mark.parametrize(
    ("flaw", "rule"), [("one-slot-only", "never-full"), ("never-a-slot", "never-granted")]
)
def test_a_semaphore_that_admits_too_few_is_caught(flaw, rule, tmp_path):
    goal = Goal(grants=50, faults=0, seconds=5, kinds=(), modes=("lock", "semaphore"))
    _, verdict = run("redis", SEED, goal, tmp_path, flaw=flaw)
    assert rule in verdict.broken_rules


@pytest.mark.parametrize("setup", ["redis_sentinel", "redis_cluster"])
def test_a_url_without_replicas_is_caught_where_no_failover_is_excused(setup, tmp_path, monkeypatch):
    monkeypatch.setitem(SETUPS, setup, replace(SETUPS[setup], options={}))
    goal = Goal(grants=0, faults=3, seconds=150, kinds=("cut off primary",))
    _, verdict = run(setup, SEED, goal, tmp_path)
    assert "unconfirmed" in verdict.broken_rules
    assert verdict.broken_rules & {"overlap", "two-leaders"}
