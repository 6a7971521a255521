"""Judges a history by the guarantees. It goes by what clients were told, never by what the store thinks."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, field

from .history import History

# Once faults stop, every name and every client must get a grant within `ttl` and this.
RECOVERY_MARGIN = 8
# Added to the time within which a dropped lock must be noticed, for a round trip on a busy machine.
ROUND_TRIP = 1
# A new leader is due within `ttl`, the store's lateness and this: a round trip, and a pause after an error.
SUCCESSION_MARGIN = 2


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
    for rule in (_exclusion, _tokens, _writes, _losses, _silences, _recovery, _leftovers):
        rule(history, verdict)
    for rule in (_sharing, _marks, _successions, _cut_offs):
        rule(history, verdict)
    for time, text in history.problems:
        verdict.fail("unexpected", time, text)
    verdict.violations.sort(key=lambda violation: violation.time)
    return verdict


def _overlaps(history):
    """Each hold, with each other that was granted its name while it was valid."""
    for holds in history.grants_by_name().values():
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


def _exclusion(history, verdict):
    for earlier, later in _overlaps(history):
        if not _are_readers(earlier, later):
            _judge_overlap(history, verdict, earlier, later)


def _sharing(history, verdict):
    """Readers that only ever take turns would pass every other rule."""
    pairs = (pair for pair in _overlaps(history) if _are_readers(*pair))
    verdict.readers_together = len({later.id for earlier, later in pairs if earlier.client != later.client})
    has_readers = any(map(_are_readers, history.holds.values()))
    if has_readers and history.faults_ended is not None and not verdict.readers_together:
        verdict.fail("readers-apart", history.faults_ended, "no two processes ever shared a lock")


def _judge_overlap(history, verdict, earlier, later):
    start, both = later.granted, f"{earlier.id} and {later.id} both held {later.name}"
    # The one that was recorded later can be the one that was dropped, if its grant was then on the way.
    suspects = [earlier, later] if later.asked < earlier.granted else [earlier]
    causes = [
        (hold, drop)
        for hold in suspects
        for drop in history.drops
        if drop.start < start and _could_drop(drop, hold)
    ]
    if not causes:
        length = min(earlier.valid_until, later.valid_until or start) - start
        modes = {earlier.mode, later.mode}
        rule = "two-leaders" if "lead" in modes else "beside-reader" if "shared" in modes else "overlap"
        return verdict.fail(rule, start, f"{both} for {length:.3f} s")

    def length(hold):
        return (hold.valid_until or start) - start

    hold, drop = min(causes, key=lambda pair: (pair[0].outcome == "released", -pair[1].notice))
    is_unreported, is_cut_off = hold.outcome == "released", drop.notice >= history.ttl
    verdict.windows.append(Window(drop.kind, hold.name, start, length(hold), is_unreported))
    split_lasted = max(0, drop.end - start) if drop.splits else 0
    if length(hold) > split_lasted + drop.notice + ROUND_TRIP:
        verdict.fail("window", start, f"{both}, and {hold.id} was valid for {length(hold):.3f} s more")
    if is_unreported and not is_cut_off:
        verdict.fail("silent-loss", hold.release, f"{both} after {drop.kind}, yet {hold.id} released cleanly")


def _could_drop(drop, hold):
    if drop.hold is not None:
        return drop.hold == hold.id
    existed = hold.asked < drop.end and hold.granted < drop.end + ROUND_TRIP
    return existed and drop.client in (None, hold.client)


def _were_split(history, earlier, later):
    """Whether a failover that does not wait for replicas may have kept one of them from the other."""
    splits = (drop for drop in history.drops if drop.splits and drop.start < later.granted)
    return any(_could_drop(drop, earlier) for drop in splits)


def _tokens(history, verdict):
    """A token is confirmed after its grant was recorded, so those records are in the store's order."""
    for holds in history.grants_by_name().values():
        fenced = [hold for hold in holds if hold.token is not None]
        for hold in fenced:
            if not 0 < hold.token < 2**63:
                verdict.fail("token", hold.granted, f"{hold.id} got {hold.token}, which is out of range")
        for earlier, later in _in_token_order(fenced):
            if later.token > earlier.token:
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
        if hold.granted >= successor.granted:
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
    granted = list(itertools.chain(*history.grants_by_name().values()))
    for fault in history.faults:
        if fault.silence:
            start, end = fault.silence
            for hold in granted:
                if start < hold.asked and hold.granted < end and hold.client == fault.client:
                    verdict.fail("bypass", hold.granted, f"{hold.id} was granted during {fault.kind}")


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


def _marks(history, verdict):
    for runs in history.grants_by_name().values():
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
    was_dropped = any(drop.start < later.granted and _could_drop(drop, earlier) for drop in history.drops)
    return earlier.outcome == "released" and later.valid_until is not None and not was_dropped


def _forgot(history, earlier, later):
    first_asked = min(earlier.asked, later.asked)
    return any(d.forgets and first_asked < d.end and d.start < later.granted for d in history.drops)


def succession_limit(history):
    return history.ttl + history.lateness + SUCCESSION_MARGIN


def wait_for_successor(history, ousting):
    """How long after the ousting another client led."""
    terms = (hold for hold in history.holds.values() if hold.mode == "lead" and hold.client != ousting.client)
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
        for who in (hold.name, hold.client):
            waits[who] = min(
                waits.get(who, math.inf), hold.granted - history.faults_ended if is_new else math.inf
            )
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
