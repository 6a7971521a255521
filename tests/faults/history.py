"""What happened in a run. Every time is in seconds on CLOCK_MONOTONIC, which all processes share.

A workload appends each event with one system call, as `TIME EVENT HOLD DETAIL`, so SIGKILL loses nothing.
A hold's id is `CLIENT.INCARNATION.TASK.NUMBER`. The events, and when their time is read:

    ask NAME MODE LIMIT before the acquire
    grant WALL SLOT     after it, with the time of day; or else busy, skip, cancel, outage MESSAGE (which is
                        retryable) or error MESSAGE
    token NUMBER        after it was drawn; or else lost, outage or error
    valid               before a check that found the hold valid
    renewed             before the call that renewed a lease
    inherited           after a forked child found its parent's hold valid
    lost                after a check or a lease's renewal that found it lost
    told                after the loss was announced, by `wait_lost` or the abort signal
    release             before the release
    released, raised    after it returned, or raised LockLost
    ended               in place of those, when there is no such answer; it changes no earlier outcome
    idle                when all the process's tasks have ended

plan.py lists the modes, and what the limit of each is.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from sys import intern

# Added to the time within which something must be noticed, for a round trip on a busy machine.
ROUND_TRIP = 1
# A lease may be this much shorter than its ttl, for the rounding of the store's clock.
LEASE_MARGIN = 0.05
# The start of the names that only one client uses. It sorts before the other names.
ALONE = "alone-"
# The start of the names that the quick lanes compete for.
QUICK = "quick-"


@dataclass(slots=True)
class Hold:
    """One acquisition, granted or not."""

    id: str
    client: str
    # The lock that its token belongs to. Once a semaphore is granted, that is the lock of its slot.
    name: str
    asked: float
    mode: str = "lock"
    limit: float = 0
    # The other names of a `lock_all`.
    others: tuple = ()
    slot: int = 0
    granted: float | None = None
    # Lost is final, so the hold was valid from `granted` to this.
    valid_until: float | None = None
    lost: float | None = None
    token: int | None = None
    token_drawn: float | None = None
    told: bool = False
    release: float | None = None
    # The event that ended it. One whose process was killed has "killed".
    outcome: str | None = None
    ended: float | None = None
    wall_clock: float | None = None
    # Until when the store has said that a lease lasts.
    promised: float | None = None
    # When a forked child found it valid.
    inherited: float | None = None

    @property
    def within(self):
        return self.limit if self.mode in ("once", "no-retry") else 0

    @property
    def has_max_hold(self):
        return self.mode in ("max-hold", "run") and self.limit > 0

    @property
    def workload(self):
        return self.client.partition("-")[0], self.mode


@dataclass
class Fault:
    kind: str
    start: float
    end: float
    # The client, if it was not a fault of the server.
    client: str | None
    # It was seen to have the effect that its kind names.
    hit: bool
    # Nothing passed between the client and the store, in at least one direction, between these times.
    silence: tuple | None = None


@dataclass
class Drop:
    """At some moment from `start` to `end`, a fault made the store drop locks outright."""

    kind: str
    start: float
    end: float
    # How soon the holders must learn of it.
    notice: float
    # It took only this client's locks, or only this one.
    client: str | None = None
    hold: str | None = None
    # It lost all its data, and so the marks of `once` too.
    forgets: bool = False
    # Two primaries may each have granted locks and tokens until `end`, so `notice` counts from then.
    splits: bool = False

    def could_take(self, hold):
        if self.hold is not None:
            return self.hold == hold.id
        existed = hold.asked < self.end and hold.granted < self.end + ROUND_TRIP
        return existed and self.client in (None, hold.client)


@dataclass
class CutOff:
    """From `start` to `end`, a primary and one client reached each other and nothing else."""

    client: str
    start: float
    # When another primary was seen to have taken over.
    promoted: float
    end: float
    # Its grants do not wait for replicas.
    may_grant: bool
    # When each lock was asked for and granted that a probe took through that client's proxies.
    probes: list = field(default_factory=list)


@dataclass
class Ousting:
    """From `time` on, the elected leader was dead, frozen or cut off, and there was no other fault."""

    kind: str
    time: float
    client: str


@dataclass
class Write:
    time: float
    hold: str
    accepted: bool


@dataclass
class History:
    ttl: float
    # How long after the ttl the store may still keep the lock of a silent holder.
    lateness: float = 1
    # Each pair of a language and a mode that must get a grant, and how many grants each has had.
    workloads: set = field(default_factory=set)
    grants: Counter = field(default_factory=Counter)
    holds: dict = field(default_factory=dict)
    # Those of the election.
    terms: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    drops: list = field(default_factory=list)
    oustings: list = field(default_factory=list)
    cut_offs: list = field(default_factory=list)
    # In the order in which the resource took them.
    writes: list = field(default_factory=list)
    # Errors that no fault explains, and processes that misbehaved, as (time, text).
    problems: list = field(default_factory=list)
    # When the last fault ended.
    faults_ended: float | None = None
    # The client that the last fault killed, which is not replaced.
    not_replaced: str | None = None
    # The names that were still held after the clients had gone idle.
    left_held: list = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)
    # The holds without an outcome yet.
    open: dict = field(default_factory=dict)

    def add(self, line):
        time, event, id, *details = line.split()
        time = float(time)
        self.counts[event] += 1
        if event == "ask":
            return self._ask(id, time, *details)
        if event == "idle":
            return
        hold = self.holds[id]
        if event == "error":
            self.problems.append((time, f"{id} got the error {' '.join(details)}"))
        match event:
            case "valid":
                hold.valid_until = time
            case "grant":
                self._grant(hold, time, *details)
            case "release":
                hold.release = time
            case "token":
                hold.token, hold.token_drawn = int(details[0]), time
            case "renewed":
                hold.promised = time + self.ttl - LEASE_MARGIN
            case "inherited":
                hold.inherited = time
            case "lost":
                hold.lost = hold.lost or time
            case "told":
                hold.told = True
            case "outage" | "error" if hold.granted is not None:
                pass
            case "released" | "busy" | "skip" | "cancel" | "outage" | "error" | "raised" | "ended":
                if self.open.pop(id, None):
                    hold.outcome, hold.ended = event, time
                if event == "released":
                    hold.valid_until = hold.release
            case _:
                raise ValueError(f"unknown event in {line!r}")
        if hold.promised:
            # Nobody checks a lease. It counts for as long as it was promised, even if its process is dead.
            end = min(each for each in (hold.promised, hold.release, hold.lost) if each)
            hold.valid_until = end if end > hold.granted else None

    def _ask(self, id, time, names, mode, limit=0):
        name, *others = map(intern, names.split(","))
        client = intern(id.partition(".")[0])
        self.holds[id] = self.open[id] = Hold(id, client, name, time, intern(mode), float(limit), (*others,))
        if mode == "lead":
            self.terms.append(self.holds[id])

    def _grant(self, hold, time, wall_clock, slot=0):
        hold.granted, hold.wall_clock, hold.slot = time, float(wall_clock), int(slot)
        self.grants[hold.workload] += 1
        if hold.slot > 1:
            hold.name += f"#{hold.slot}"
        if hold.mode == "lease":
            hold.promised = hold.asked + self.ttl - LEASE_MARGIN

    def never_granted(self):
        return {workload for workload in self.workloads if not self.grants[workload]}

    def could_have_dropped(self, hold, before):
        return any(drop.start < before and drop.could_take(hold) for drop in self.drops)

    def end_holds_of(self, client):
        """Ends the open holds of a client that has been killed."""
        for hold in [hold for hold in self.open.values() if hold.client == client]:
            hold.outcome = "killed"
            del self.open[hold.id]

    def grants_by_name(self):
        """Each name's granted holds, in order."""
        names = defaultdict(list)
        granted = (hold for hold in self.holds.values() if hold.granted is not None)
        for hold in sorted(granted, key=lambda hold: hold.granted):
            for name in (hold.name, *hold.others):
                names[name].append(hold)
        return dict(names)
