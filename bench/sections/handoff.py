"""Processes that take turns at one name."""

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial

from ..harness import Bench, Worker, fresh_name
from ..results import HandOff, Row, at_least, at_most, interleave
from ..workers.libraries import PEERS

PROCESSES = 4
# In seconds. Shares of fewer turns would be down to chance.
SHORTEST_ROUND = 1.0
# A quarter of a fair share, in percent.
STARVING = 100 / PROCESSES / 4


def _one_round(group: list[Worker], seconds: float) -> HandOff:
    # Each takes one turn first, so that all are connected.
    for process in group:
        process.ask(0)
    end = time.monotonic() + seconds
    for process in group:
        process.send(end)
    return HandOff.of([process.receive() for process in group], end)


def hand_off(bench: Bench) -> Iterator[Row]:
    with contextlib.ExitStack() as running:
        rounds = {}
        for library in ("crosslock", *PEERS[bench.store]):
            arguments = ("turns", library, bench.url, fresh_name())
            group = [running.enter_context(bench.python(*arguments)) for _ in range(PROCESSES)]
            rounds[library] = partial(_one_round, group, max(SHORTEST_ROUND, bench.plan.seconds))
        outcomes = interleave(rounds, bench.plan.rounds)

    def split(read: Callable[[list[HandOff]], list[float]]) -> tuple[list[float], dict[str, list[float]]]:
        figures = {library: read(each) for library, each in outcomes.items()}
        return figures.pop("crosslock"), figures

    ours, peers = split(lambda rounds: [1000 * each.median_gap for each in rounds])
    yield Row(bench.store, "median idle gap, ms", ours, peers, at_most(1.1))
    ours, peers = split(lambda rounds: [100 * min(each.smallest_share for each in rounds)])
    yield Row(bench.store, "smallest share of a round's turns, %", ours, {}, at_least(STARVING), peers)
    ours, peers = split(lambda rounds: [1000 * max(each.longest_wait for each in rounds)])
    yield Row(bench.store, "longest wait, ms", ours, context=peers)
