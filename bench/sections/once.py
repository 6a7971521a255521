"""What `once` costs when it skips its work."""

import time
from collections.abc import Iterator

from ..harness import Bench, Worker, fresh_name
from ..relay import Relay, relaying
from ..results import Row, at_most

CALLS_A_ROUND = 3
# In seconds, so that what a call leaves to the background counts as well.
AFTERMATH = 0.05


def _round_trips(caller: Worker, relay: Relay, name: str) -> int:
    relay.from_client.clear()
    if caller.ask(["once", name]):
        raise RuntimeError("the work was not skipped")
    time.sleep(AFTERMATH)
    if not (count := relay.round_trips):
        raise RuntimeError("the call went round the relay")
    return count


def skipped(bench: Bench) -> Iterator[Row]:
    with (
        relaying(bench.url) as relay,
        bench.python("once", "rival", bench.url) as rival,
        bench.python("once", "caller", relay.url) as caller,
    ):
        for case, action in (("marked", "once"), ("busy", "hold")):
            rival.ask([action, name := fresh_name()])
            # The first call connects.
            _, *counts = (
                _round_trips(caller, relay, name) for _ in range(1 + CALLS_A_ROUND * bench.plan.rounds)
            )
            yield Row(bench.store, f"round trips when {case}", counts, target=at_most(3))
