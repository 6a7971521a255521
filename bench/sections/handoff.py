"""Processes that take turns at one name."""

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial

import redis

from ..harness import FULL, Bench, Worker, fresh_name
from ..results import HandOff, Row, Target, at_least, at_most, interleave
from ..workers.libraries import PEERS

PROCESSES = 4
# In seconds. Shares of fewer turns would be down to chance.
SHORTEST_ROUND = 1.0
# A quarter of a fair share, in percent.
STARVING = 100 / PROCESSES / 4
CROWD = 50
CROWD_SECONDS = 15


def _start(bench: Bench, running: contextlib.ExitStack, library: str, count: int) -> list[Worker]:
    arguments = ("turns", library, bench.url, fresh_name())
    return [running.enter_context(bench.python(*arguments)) for _ in range(count)]


def _connect(group: list[Worker]) -> None:
    for process in group:
        process.ask(0)


def _one_round(group: list[Worker], seconds: float) -> HandOff:
    _connect(group)
    return _take_turns(group, seconds)


def _take_turns(group: list[Worker], seconds: float) -> HandOff:
    end = time.monotonic() + seconds
    for process in group:
        process.send(end)
    return HandOff.of([process.receive() for process in group], end)


def hand_off(bench: Bench) -> Iterator[Row]:
    with contextlib.ExitStack() as running:
        rounds = {}
        for library in ("crosslock", *PEERS[bench.store]):
            # Processes that are still starting would take the cores from the first round.
            _connect(group := _start(bench, running, library, PROCESSES))
            rounds[library] = partial(_one_round, group, max(SHORTEST_ROUND, bench.plan.seconds))
        # A server's first turns are its slowest, whichever library takes them.
        interleave(rounds, 1)
        outcomes = interleave(rounds, bench.plan.rounds)

    def split(read: Callable[[list[HandOff]], list[float]]) -> tuple[list[float], dict[str, list[float]]]:
        figures = {library: read(each) for library, each in outcomes.items()}
        return figures.pop("crosslock"), figures

    ours, peers = split(lambda rounds: [1000 * each.median_gap for each in rounds])
    yield Row(bench.store, "median idle gap, ms", ours, peers, at_most(1.1))
    ours, peers = split(lambda rounds: [100 * min(each.smallest_share for each in rounds)])
    yield Row(bench.store, "smallest share of a round's turns, %", ours, {}, at_least(STARVING), peers)
    ours, peers = split(lambda rounds: [1000 * max(each.longest_wait for each in rounds)])
    yield Row(bench.store, "longest wait, ms", ours, peers, at_most(1.5))


def redis_commands(url: str) -> int:
    """All that the server has run, also inside scripts, apart from this question."""
    with redis.Redis.from_url(url) as server:
        stats = server.info("commandstats")
    return sum(each["calls"] for command, each in stats.items() if command != "cmdstat_info")


def fairness(bench: Bench) -> Iterator[Row]:
    count, is_redis = max(PROCESSES, CROWD // bench.plan.shrink), bench.store == "redis"
    with contextlib.ExitStack() as running:
        _connect(group := _start(bench, running, "crosslock", count))
        before = redis_commands(bench.url) if is_redis else 0
        outcome = _take_turns(group, CROWD_SECONDS * bench.plan.seconds / FULL.seconds)
        commands = redis_commands(bench.url) - before if is_redis else 0

    def row(case: str, value: float, target: Target | None = None) -> Row:
        return Row(bench.store, f"{count} processes: {case}", [value], target=target)

    yield row("fewest grants over the mean", outcome.smallest_share * count, at_least(0.5))
    yield row("grants", outcome.grants)
    yield row("longest wait, ms", 1000 * outcome.longest_wait)
    if is_redis:
        yield row("commands a grant", commands / outcome.grants, at_most(20))
