"""Judges a history by the guarantees. It goes by what clients were told, never by what the store thinks."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from . import call_rules
from .history import ALONE, QUICK, ROUND_TRIP, History

# Once faults stop, every name and every client must get a grant within `ttl` and this.
RECOVERY_MARGIN = 8
# A new leader is due within `ttl`, the store's lateness and this: a round trip, and a pause after an error.
SUCCESSION_MARGIN = 2
# The rule that an overlap breaks, by the earlier hold's mode. The first two go for the later hold as well.
_OVERLAP_RULES = {"lead": "two-leaders", "shared": "beside-reader", "lease": "lease-cut", "run": "job-alive"}


@dataclass(frozen=True)
class Violation:
    rule: str
    time: float
    text: str


@dataclass(frozen=True)
class Window:
    """Two valid holds, of which the store had dropped one."""

    cause: str
    name: str
    start: float
    length: float
    # The dropped hold ended before its validity did, and the store stayed silent, so its holder never knew.
    is_unreported: bool


@dataclass
class Verdict:
    violations: list = field(default_factory=list)
    windows: list = field(default_factory=list)
    # From the end of the faults until every name and every client had been granted again.
    recovery: float | None = None
    # How many readers were granted a name that a reader in another process validly held.
    readers_together: int = 0
    # For each ousted leader, how long it took until another led.
    successions: list = field(default_factory=list)
    # For each cut-off primary, how long after the cut it made each of its grants.
    cut_off_grants: list = field(default_factory=list)
    # How often a fault excused a "token" out of order, a "stale-write" or a lost "mark".
    excused: Counter = field(default_factory=Counter)

    @property
    def broken_rules(self):
        return {violation.rule for violation in self.violations}

    def fail(self, rule, time, text):
        self.violations.append(Violation(rule, time, text))


def check(history: History):
    verdict = Verdict()
    names = history.grants_by_name()
    for rule in (_exclusion, _tokens, _marks):
        rule(history, verdict, names)
    for rule in (
        _writes,
        _losses,
        _silences,
        _recovery,
        _leftovers,
        _successions,
        _cut_offs,
        *call_rules.ALL,
    ):
        rule(history, verdict)
    for time, text in history.problems:
        verdict.fail("unexpected", time, text)
    verdict.violations.sort(key=lambda violation: violation.time)
    return verdict


def _overlaps(holds):
    """Each hold of one name, with each other that was granted while it was valid."""
    valid = []
    for later in holds:
        valid = [hold for hold in valid if hold.valid_until > later.granted]
        for earlier in valid:
            # A grant that was never seen valid may be an old one, recorded after a pause.
            if later.valid_until is not None or later.asked > earlier.granted:
                yield earlier, later
        if later.valid_until is not None:
            valid.append(later)


def _are_readers(*holds):
    return all(hold.mode == "shared" for hold in holds)


def _exclusion(history, verdict, names):
    together = set()
    for name, holds in names.items():
        for earlier, later in _overlaps(holds):
            if not _are_readers(earlier, later):
                _judge_overlap(history, verdict, name, earlier, later)
            elif earlier.client != later.client:
                together.add(later.id)
    verdict.readers_together = len(together)
    # Readers that only ever take turns would pass every other rule.
    has_readers = any(hold.mode == "shared" for hold in history.holds.values())
    if has_readers and history.faults_ended is not None and not together:
        verdict.fail("readers-apart", history.faults_ended, "no two processes ever shared a lock")


def _judge_overlap(history, verdict, name, earlier, later):
    start, both = later.granted, f"{earlier.id} and {later.id} both held {name}"
    # The one that was recorded later can be the one that was dropped, if its grant was then on the way.
    suspects = [earlier, later] if later.asked < earlier.granted else [earlier]
    causes = [
        (hold, drop)
        for hold in suspects
        for drop in history.drops
        if drop.start < start and drop.could_take(hold)
    ]
    if not causes:
        length = min(earlier.valid_until, later.valid_until or start) - start
        mode = later.mode if later.mode in ("lead", "shared") else earlier.mode
        rule = _OVERLAP_RULES.get(mode, "overlap")
        return verdict.fail(rule, start, f"{both} for {length:.3f} s")

    def length(hold):
        return (hold.valid_until or start) - start

    hold, drop = min(causes, key=lambda pair: (pair[0].outcome == "released", -pair[1].notice))
    is_unreported, is_cut_off = hold.outcome == "released", drop.notice >= history.ttl
    verdict.windows.append(Window(drop.kind, name, start, length(hold), is_unreported))
    if hold.mode == "lease":
        return  # Nothing is promised to tell its owner.
    notice = drop.notice + (call_rules.KILL_GRACE if hold.mode == "run" else 0)
    split_lasted = max(0, drop.end - start) if drop.splits else 0
    if length(hold) > split_lasted + notice + ROUND_TRIP:
        verdict.fail("window", start, f"{both}, and {hold.id} was valid for {length(hold):.3f} s more")
    if is_unreported and not is_cut_off:
        verdict.fail("silent-loss", hold.release, f"{both} after {drop.kind}, yet {hold.id} released cleanly")


def _were_split(history, earlier, later):
    """Whether a failover that does not wait for replicas may have kept one of them from the other."""
    splits = (drop for drop in history.drops if drop.splits and drop.start < later.granted)
    return any(drop.could_take(earlier) for drop in splits)


def _began_late(history, job, other):
    """A job records its grant after its token is drawn, and the store may drop its lock in between."""
    is_late = job.mode == "run" and job.asked < other.granted < job.granted
    return is_late and history.could_have_dropped(job, other.granted)


def _tokens(history, verdict, names):
    """A token is confirmed after its grant was recorded, so those records are in the store's order."""
    for name, holds in names.items():
        fenced = [hold for hold in holds if hold.token is not None and hold.name == name]
        for hold in fenced:
            if not 0 < hold.token < 2**63:
                verdict.fail("token", hold.granted, f"{hold.id} got {hold.token}, which is out of range")
        for earlier, later in _in_token_order(fenced):
            if later.token > earlier.token or _began_late(history, later, earlier):
                continue
            if _were_split(history, earlier, later):
                verdict.excused["token"] += 1
            else:
                text = (
                    f"{later.id} got {later.token} for {later.name}, after {earlier.id} got {earlier.token}"
                )
                verdict.fail("token", later.granted, text)


def _in_token_order(holds):
    """Pairs whose tokens must rise. Readers that hold together may draw theirs in either order."""
    writer, readers = [], []
    for later in holds:
        is_reader = _are_readers(later)
        before = [hold for hold in readers if not is_reader or hold.token_drawn < later.granted]
        if earlier := max(writer + before, key=lambda hold: hold.token, default=None):
            yield earlier, later
        writer, readers = (writer, [*readers, later]) if is_reader else ([later], [])


def _writes(history, verdict):
    newest = {}
    for write in history.writes:
        if not write.accepted:
            continue
        hold = history.holds[write.hold]
        successor = newest.setdefault(hold.name, hold)
        if hold.granted >= successor.granted or _began_late(history, successor, hold):
            newest[hold.name] = hold
        elif _were_split(history, hold, successor):
            verdict.excused["stale-write"] += 1
        else:
            verdict.fail("stale-write", write.time, f"{hold.id} wrote to {hold.name} after {successor.id}")


def _losses(history, verdict):
    dropped = {drop.hold: drop for drop in history.drops}
    for hold in history.holds.values():
        drop = dropped.get(hold.id)
        if drop and hold.outcome == "released" and hold.release > drop.end:
            verdict.fail("silent-loss", hold.release, f"{hold.id} released cleanly after {drop.kind}")
        if hold.lost is None:
            continue
        if hold.outcome == "released":
            verdict.fail("silent-loss", hold.release, f"{hold.id} was lost, and released cleanly")
        elif (hold.valid_until or 0) > hold.lost:
            verdict.fail("revival", hold.valid_until, f"{hold.id} was lost, and then valid again")
        if hold.release is not None and not hold.told:
            verdict.fail("silent-loss", hold.lost, f"the loss of {hold.id} was never announced")


def _silences(history, verdict):
    """A grant during a silence was either made up, or came by a way that the faults do not reach."""
    silences = defaultdict(list)
    for fault in history.faults:
        if fault.silence:
            silences[fault.client].append((fault.kind, *fault.silence))
    for hold in history.holds.values():
        for kind, start, end in silences[hold.client] if hold.granted is not None else ():
            if start < hold.asked and hold.granted < end:
                verdict.fail("bypass", hold.granted, f"{hold.id} was granted during {kind}")


def _cut_offs(history, verdict):
    """No replica can confirm what such a primary grants."""
    for cut in history.cut_offs:
        own = (hold for hold in history.holds.values() if hold.client == cut.client and hold.granted)
        times = [*cut.probes, *((hold.asked, hold.granted) for hold in own)]
        grants = sorted(granted for asked, granted in times if cut.start < asked and granted < cut.end)
        verdict.cut_off_grants.append([granted - cut.start for granted in grants])
        if grants and not cut.may_grant:
            text = f"a primary that was cut off with {cut.client} granted {len(grants)} locks"
            verdict.fail("unconfirmed", grants[0], text)


def _marks(history, verdict, names):
    for runs in names.values():
        marked = []
        for later in (run for run in runs if run.within):
            # A run starts after it was asked for, so its mark lasts at least this long.
            marked = [run for run in marked if later.granted < run.asked + run.within]
            for earlier in marked:
                if not _had_to_see_mark(history, earlier, later):
                    continue
                if _forgot(history, earlier, later):
                    verdict.excused["mark"] += 1
                else:
                    rule = "ran-twice" if earlier.mode == "no-retry" else "ran-again"
                    gap = later.granted - earlier.granted
                    text = f"{later.id} ran {later.name} {gap:.3f} s after {earlier.id}, whose mark lasted"
                    verdict.fail(rule, later.granted, text)
            marked.append(later)


def _had_to_see_mark(history, earlier, later):
    if earlier.mode == "no-retry":
        # After a pause, the one that was recorded second can be the one whose mark ran out.
        return later.granted < later.asked + later.within
    if earlier.outcome not in ("released", "raised"):
        return False
    if later.asked > earlier.ended:
        return True
    # It was already waiting. The mark comes before the release, so only a lock that ended early lets it by.
    was_dropped = history.could_have_dropped(earlier, later.granted)
    return earlier.outcome == "released" and later.valid_until is not None and not was_dropped


def _forgot(history, earlier, later):
    first_asked = min(earlier.asked, later.asked)
    return any(d.forgets and first_asked < d.end and d.start < later.granted for d in history.drops)


def succession_limit(history):
    return history.ttl + history.lateness + SUCCESSION_MARGIN


def wait_for_successor(history, ousting):
    """How long after the ousting another client led."""
    terms = (term for term in history.terms if term.client != ousting.client)
    starts = (term.granted for term in terms if (term.valid_until or 0) > ousting.time)
    return max(0, min(starts, default=math.inf) - ousting.time)


def _successions(history, verdict):
    for ousting in history.oustings:
        wait, limit = wait_for_successor(history, ousting), succession_limit(history)
        verdict.successions.append(float(wait))
        if wait > limit:
            text = f"nobody led within {limit} s of {ousting.kind}, which hit {ousting.client}"
            verdict.fail("no-leader", ousting.time, text)


def waits_since_faults(history):
    """For each name and each client, how long after the faults it got its first grant."""
    waits = {}
    for hold in history.holds.values():
        is_new = (
            hold.granted is not None and hold.granted > history.faults_ended and hold.valid_until is not None
        )
        wait = hold.granted - history.faults_ended if is_new else math.inf
        for who in (hold.name, hold.client):
            if wait <= waits.get(who, math.inf):
                waits[who] = wait
    # Nobody need ask for these again: a semaphore's later slots, a dead client's names, or each quick name.
    waits = {
        who: wait for who, wait in waits.items() if "#" not in who and not who.startswith((ALONE, QUICK))
    }
    waits.pop(history.not_replaced, None)
    return waits


def _recovery(history, verdict):
    if history.faults_ended is None:
        return
    waits = waits_since_faults(history)
    # Work that is done once also has to wait for its last mark to run out.
    marks = {hold.name: hold.within for hold in history.holds.values() if hold.within}
    verdict.recovery = max((wait for who, wait in waits.items() if who not in marks), default=math.inf)
    for who, wait in waits.items():
        limit = history.ttl + RECOVERY_MARGIN + marks.get(who, 0)
        if wait > limit:
            verdict.fail(
                "recovery", history.faults_ended, f"{who} had no grant within {limit} s of the last fault"
            )


def _leftovers(history, verdict):
    for name in history.left_held:
        verdict.fail(
            "left-held", history.faults_ended, f"{name} was still held after all clients had released"
        )
