"""Many holds, and many waiters, in one Python process. Each measurement has a fresh process."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from ..harness import FULL, Bench, Worker, fresh_name
from ..relay import relaying
from ..results import Row, Target, at_least, at_most, interleave
from ..stores import TABLE

GROWING_HOLDS = {"postgres": 10_000, "redis": 100_000}
# How many are kept idle, and the most that they may take: bytes each, and % of a core.
IDLE_HOLDS = {"postgres": (10_000, 2000, 10), "redis": (1_000_000, 1500, 25), TABLE: (100_000, 2000, 10)}
WAITERS = 10_000
# These are long, so they get fewer rounds.
MOST_ROUNDS = 3
# The default `max_connections`.
CONNECTIONS = 4
GROWTH = at_most(12)

Figures = Mapping[str, float]


@contextlib.contextmanager
def start_crowd(bench: Bench, name: str, url: str | None = None, ttl: float = FULL.ttl) -> Iterator[Worker]:
    url = url or bench.url
    options = f"{'&' if '?' in url else '?'}max_held=2000000&ttl={ttl}"
    with bench.python("crowd", name, url + options) as crowd:
        crowd.ask(["warm_up"])
        yield crowd


def _compare(
    bench: Bench, noun: str, sizes: tuple[int, int], measure: Callable[[Bench, int], Figures]
) -> Callable[[str, str, Target], Row]:
    """Measures at both sizes, and gives a function that makes the row of one figure."""
    large, small = (f"{size:,} {noun}{'s' if size > 1 else ''}" for size in sizes)
    runs = {large: partial(measure, bench, sizes[0]), small: partial(measure, bench, sizes[1])}
    outcomes = interleave(runs, min(bench.plan.rounds, MOST_ROUNDS))

    def row(key: str, case: str, target: Target) -> Row:
        ours, theirs = ([figures[key] for figures in outcomes[size]] for size in (large, small))
        return Row(bench.store, f"{large}: {case}", ours, {f"{small}:": theirs}, target)

    return row


def _take_and_release(bench: Bench, count: int) -> Figures:
    with start_crowd(bench, fresh_name()) as crowd:
        crowd.ask(["use_up_slack"])
        taken, released = crowd.ask(["hold", count]), crowd.ask(["release"])
    if released["valid"] < count:
        raise RuntimeError(f"only {released['valid']} of {count} holds were valid until their release")
    return {**taken, "kB": taken["bytes"] / 1000, "seconds": taken["seconds"] + released["seconds"]}


def _queue_and_serve(bench: Bench, count: int) -> Figures:
    name = fresh_name()
    with start_crowd(bench, name) as crowd:
        crowd.ask(["use_up_slack"])
        crowd.ask(["hold", 1])
        queued, served = crowd.ask(["queue", count, f"{name}-0", 0]), crowd.ask(["serve"])
    return {"kB": queued["bytes"] / 1000, "seconds": queued["seconds"] + served["seconds"]}


def _wait_behind_another_process(bench: Bench, count: int) -> Figures:
    name = fresh_name()
    with start_crowd(bench, name) as holder, relaying(bench.url) as relay:
        holder.ask(["hold", 1])
        with start_crowd(bench, fresh_name(), relay.url) as crowd:
            before = relay.bytes_sent
            waiting = crowd.ask(["queue", count, f"{name}-0", 6 * bench.plan.seconds])
            return {**waiting, "sent": relay.bytes_sent - before}


def idle_holds(bench: Bench) -> Iterator[Row]:
    count, most_bytes, most_cpu = IDLE_HOLDS[bench.store]
    count //= bench.plan.shrink
    with start_crowd(bench, fresh_name(), ttl=bench.plan.ttl) as crowd:
        crowd.ask(["hold", count])
        idle, released = crowd.ask(["idle", 3 * bench.plan.ttl]), crowd.ask(["release"])
    for case, value, target in (
        (f"valid after {3 * bench.plan.ttl:g} s", released["valid"], at_least(count)),
        ("threads", idle["threads"], None),
        ("connections", idle["connections"], at_most(2 if bench.store == TABLE else CONNECTIONS)),
        ("bytes each", idle["bytes"] / count, at_most(most_bytes)),
        ("% of a core", 100 * idle["cpu"], at_most(most_cpu)),
    ):
        yield Row(bench.store, f"{count:,} holds: {case}", [value], target=target)


def waiters(bench: Bench) -> Iterator[Row]:
    row = _compare(bench, "waiter", (WAITERS // bench.plan.shrink, 1), _wait_behind_another_process)
    # A waiter polls at random intervals, so even two single waiters differ.
    yield row("sent", "bytes sent to the store", at_most(1.25))
    yield row("connections", "connections", at_most(1))


def growth(bench: Bench) -> Iterator[Row]:
    count = GROWING_HOLDS[bench.store] // bench.plan.shrink
    row = _compare(bench, "hold", (count, count // 10), _take_and_release)
    yield row("seconds", "seconds to take and release", GROWTH)
    yield row("kB", "memory, kB", GROWTH)
    yield row("threads", "threads", at_most(1))
    count = WAITERS // bench.plan.shrink
    row = _compare(bench, "waiter", (count, count // 10), _queue_and_serve)
    yield row("seconds", "seconds to queue and serve", GROWTH)
    yield row("kB", "memory, kB", GROWTH)
