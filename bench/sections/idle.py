"""One Python process that waits for many names, all of which another process holds."""

import contextlib
import math
from collections.abc import Iterator
from functools import partial

from ..harness import Bench, fresh_name
from ..relay import relaying
from ..results import Row, at_least, at_most, interleave
from ..stores import POOLED
from .scale import MOST_ROUNDS, WAITERS, start_crowd

# Each lock takes a place in the server's shared memory.
FEWER_WAITERS = {"postgres": 3000, POOLED: 3000}
OWN_HOLDS = 100
FREED = 20
# In seconds. A waiter that has not had its name by then counts as never getting it.
LONGEST_DELAY = 20
# One would use too little CPU to measure, and a thousand can fill a core on both sides.
CANDIDATES = 100


def waiters(bench: Bench) -> Iterator[Row]:
    count, name = FEWER_WAITERS.get(bench.store, WAITERS) // bench.plan.shrink, fresh_name()
    ttl, freed_count = bench.plan.ttl, min(FREED, count)
    with start_crowd(bench, name) as holder, start_crowd(bench, fresh_name(), ttl=ttl) as crowd:
        holder.ask(["hold", count])
        crowd.ask(["hold", OWN_HOLDS])
        crowd.ask(["wait_for_each", count, name])
        # The first attempts are not idling. A whole ttl follows, so that a hold without renewals is lost.
        crowd.ask(["keep_waiting", ttl / 6])
        cpu = crowd.ask(["keep_waiting", ttl])
        pause = bench.plan.seconds / 4
        crowd.send(["await_grants", freed_count, freed_count * pause + LONGEST_DELAY])
        freed, granted = holder.ask(["free_some", freed_count, pause]), crowd.receive()
        valid = crowd.ask(["release"])["valid"]
    delay = max(granted.get(each, math.inf) - moment for each, moment in freed.items())
    for case, value, target in (
        ("% of a core", 100 * cpu, at_most(10)),
        ("longest from a release to its waiter, s", delay, at_most(2)),
        (f"still valid of {OWN_HOLDS} holds", valid, at_least(OWN_HOLDS)),
    ):
        yield Row(bench.store, f"{count:,} waiters: {case}", [value], target=target)


def _cost(bench: Bench, how: str, count: int, name: str) -> dict[str, float]:
    with contextlib.ExitStack() as running:
        relay = None if bench.store == "file" else running.enter_context(relaying(bench.url))
        crowd = running.enter_context(start_crowd(bench, fresh_name(), relay.url if relay else None))
        before = relay.bytes_sent if relay else 0
        crowd.ask([how, count, name])
        crowd.ask(["keep_waiting", 3 * bench.plan.seconds])
        cpu = {"% of a core": 100 * crowd.ask(["keep_waiting", 6 * bench.plan.seconds])}
        return {**cpu, "bytes sent to the store": relay.bytes_sent - before} if relay else cpu


def candidates(bench: Bench) -> Iterator[Row]:
    count, name = max(10, CANDIDATES // bench.plan.shrink), fresh_name()
    with start_crowd(bench, name) as holder:
        holder.ask(["hold", count])
        runs = {how: partial(_cost, bench, how, count, name) for how in ("stand_for_each", "wait_for_each")}
        standing, waiting = interleave(runs, min(bench.plan.rounds, MOST_ROUNDS)).values()
    for case in standing[0]:
        ours, theirs = ([figures[case] for figures in side] for side in (standing, waiting))
        # Polls come at random intervals, so even two sets of waiters differ.
        yield Row(bench.store, f"{count:,} candidates: {case}", ours, {"waiters": theirs}, at_most(1.25))
