"""What happened in a run. Every time is in seconds on CLOCK_MONOTONIC, which all processes share.

A workload appends each event with one system call, as `TIME EVENT HOLD DETAIL`, so SIGKILL loses nothing.
A hold's id is `CLIENT.INCARNATION.TASK.NUMBER`. The events, and when their time is read:

    ask NAME MODE       before the acquire; `once` adds its `within`
    grant WALL-CLOCK    after it; or else busy, skip, cancel, outage MESSAGE (retryable) or error MESSAGE
    token NUMBER        after it was drawn; or else lost, outage or error
    valid               before a check that found the hold valid
    lost                after a check that found it lost
    told                after the loss was announced, by `wait_lost` or the abort signal
    release             before the release
    released, raised    after it returned, or raised LockLost
    ended               in place of those, when a term ends, or a run of `once` or its mark fails
    idle                when all the process's tasks have ended

The modes are lock, shared, once, no-retry (`once` with `retry=False`) and lead (a term of an election).
"""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Hold:
    """One acquisition, granted or not."""

    id: str
    name: str
    asked: float
    mode: str = "lock"
    within: float = 0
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

    @property
    def client(self):
        return self.id.partition(".")[0]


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
    holds: dict = field(default_factory=dict)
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
        time, event, id, detail = [*line.split(maxsplit=3), ""][:4]
        time = float(time)
        self.counts[event] += 1
        if event == "ask":
            name, mode, within = [*detail.split(), 0][:3]
            self.holds[id] = self.open[id] = Hold(id, name, time, mode, float(within))
        if event == "error":
            self.problems.append((time, f"{id} got the error {detail}"))
        if event in ("ask", "idle"):
            return
        hold = self.holds[id]
        match event:
            case "grant":
                hold.granted, hold.wall_clock = time, float(detail)
                self.counts[f"{hold.mode} grant"] += 1
            case "token":
                hold.token, hold.token_drawn = int(detail), time
            case "valid":
                hold.valid_until = time
            case "lost":
                hold.lost = hold.lost or time
            case "told":
                hold.told = True
            case "release":
                hold.release = time
            case "outage" | "error" if hold.granted is not None:
                pass
            case "busy" | "skip" | "cancel" | "outage" | "error" | "released" | "raised" | "ended":
                hold.outcome, hold.ended = event, time
                del self.open[id]
                if event == "released":
                    hold.valid_until = hold.release
            case _:
                raise ValueError(f"unknown event in {line!r}")

    def end_holds_of(self, client):
        """Ends the open holds of a client that has been killed."""
        for hold in [hold for hold in self.open.values() if hold.client == client]:
            hold.outcome = "killed"
            del self.open[hold.id]

    def grants_by_name(self):
        """Each name's granted holds, in order."""
        names = {hold.name: [] for hold in self.holds.values()}
        granted = (hold for hold in self.holds.values() if hold.granted is not None)
        for hold in sorted(granted, key=lambda hold: hold.granted):
            names[hold.name].append(hold)
        return names
