"""The checker catches a flaw in each call that is built on the lock, in real runs."""

import pytest

from .network import in_new_process
from .run import run
from .scheduler import Goal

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


@pytest.mark.parametrize("flaw", CALL_FLAWS)
def test_a_call_with_a_flaw_is_caught(flaw, tmp_path):
    modes, rule = CALL_FLAWS[flaw]
    goal = Goal(grants=10**6, faults=0, seconds=120, kinds=(), until_broken=rule, modes=modes)
    store = "postgres" if "transaction" in modes else "redis"
    _, verdict = in_new_process(run, store, SEED, goal, tmp_path, flaw)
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
