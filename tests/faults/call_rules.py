"""The rules of the calls that are built on the lock. Their holds must pass those of checker.py as well."""

from .history import ROUND_TRIP

# The longest that `crosslock run` waits between TERM and KILL: after a drop, and as a share of the ttl.
KILL_GRACE, KILL_GRACE_PER_TTL = 0.5, 0.15
# How long a forked child may take to connect and lock.
AT_ONCE = 8
# Times are recorded to the microsecond, and Node's durations to the millisecond.
_ROUNDING = 0.001


def lingering(ttl, lateness):
    """How long a store may keep a lock that nobody renews, counted from the request."""
    return ttl + lateness + 2 * ROUND_TRIP


def _was_calm(history, hold, start, end):
    """No fault of its client or of the servers can have left a request or a lock behind."""
    faults = (fault for fault in history.faults if fault.client in (None, hold.client))
    return not any(fault.start < end and start < fault.end for fault in faults)


def _holds(history, *modes):
    return [hold for hold in history.holds.values() if hold.mode in modes]


def _semaphores(history, verdict):
    """Each slot is checked as a lock, so there are too many holders only if there are too many slots."""
    holds = sorted((hold for hold in _holds(history, "semaphore") if hold.granted), key=lambda h: h.granted)
    valid, was_full = [], False
    for hold in holds:
        if not 1 <= hold.slot <= hold.limit:
            verdict.fail("over-limit", hold.granted, f"{hold.id} got slot {hold.slot} of {hold.limit:.0f}")
        valid = [each for each in (*valid, hold) if (each.valid_until or 0) > hold.granted]
        was_full |= len({each.slot for each in valid}) >= hold.limit
    if holds and history.faults_ended is not None and not was_full:
        verdict.fail("never-full", history.faults_ended, "the semaphore never had all its slots in use")


def _probes(history, verdict):
    """A probe waits for a name that only its client uses, after a lease or a `lock_all` has had it."""
    for probe in _holds(history, "after-lease", "after-all"):
        if probe.outcome != "busy":
            continue
        if _was_calm(history, probe, probe.ended - lingering(history.ttl, history.lateness), probe.ended):
            rule = "lease-outlived" if probe.mode == "after-lease" else "kept-part"
            text = f"{probe.id} found {probe.name} still taken after {probe.ended - probe.asked:.3f} s"
            verdict.fail(rule, probe.ended, text)


def _leases(history, verdict):
    """One that another holder cuts short is an overlap. This finds those that only their owner misses."""
    for lease in _holds(history, "lease"):
        if lease.lost and lease.lost < lease.promised and not history.could_have_dropped(lease, lease.lost):
            text = f"{lease.id} could not be renewed {lease.promised - lease.lost:.3f} s before its end"
            verdict.fail("lease-cut", lease.lost, text)


def _max_holds(history, verdict):
    """It starts before the grant is recorded. A job is killed a little later, and takes time to die."""
    for hold in _holds(history, "max-hold", "run"):
        grace = KILL_GRACE_PER_TTL * history.ttl + ROUND_TRIP if hold.mode == "run" else _ROUNDING
        if (
            hold.has_max_hold
            and hold.valid_until
            and (length := hold.valid_until - hold.granted) > hold.limit + grace
        ):
            text = f"{hold.id} was valid for {length:.3f} s, with a max_hold of {hold.limit} s"
            verdict.fail("past-max-hold", hold.valid_until, text)


def _forks(history, verdict):
    before = lingering(history.ttl, history.lateness)
    for parent in _holds(history, "fork"):
        if parent.inherited:
            verdict.fail("child-holds", parent.inherited, f"{parent.id} was valid in a forked child")
        lost = parent.lost or (parent.ended if parent.outcome == "raised" else None)
        # Any later, it may have lapsed because the machine was too busy to renew it.
        is_early = lost and lost < parent.asked + 0.9 * history.ttl
        if is_early and _was_calm(history, parent, parent.asked - before, lost):
            verdict.fail("parent-lost", lost, f"{parent.id} was lost after its fork, without a fault")
    for child in _holds(history, "child"):
        if child.outcome is None:
            continue
        answered, due = child.granted or child.ended or float("inf"), child.asked + AT_ONCE
        is_stuck = child.outcome == "busy" or answered > due
        if is_stuck and _was_calm(history, child, child.asked - before, min(answered, due)):
            verdict.fail("child-stuck", child.asked, f"{child.id} could not take a free name at once")


def _workloads(history, verdict):
    """A call that always fails would pass every other rule."""
    if history.faults_ended is not None:
        for language, mode in sorted(history.never_granted()):
            verdict.fail("never-granted", history.faults_ended, f"{mode} was never granted in {language}")


ALL = (_semaphores, _probes, _leases, _max_holds, _forks, _workloads)
