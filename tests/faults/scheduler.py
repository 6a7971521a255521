"""Injects faults in an order that the seed shuffles, several at a time, until the run's goal is met."""

import contextlib
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass
from random import Random

from . import checker
from .injection import Injection, NoTarget
from .oustings import OUSTINGS


@dataclass(frozen=True)
class Goal:
    """Besides these counts, each kind of fault must hit and each workload be granted, within `seconds`."""

    grants: int
    faults: int
    seconds: float
    # Only these kinds of fault.
    kinds: tuple | None = None
    # The faults end as soon as this rule is broken.
    until_broken: str | None = None
    # Only the tasks that begin with one of these modes.
    modes: tuple = ()
    # How many faults may be under way at once.
    concurrency: int = 2
    # The least mean rest of a task between two plain locks. A slow set-up asks for more.
    rest: float = 0.04
    # How many locks the quick lanes of all clients ask for in a second.
    pace: float = 60


class Scheduler:
    def __init__(self, state, faults, goal, seed):
        self._state, self._faults, self._goal, self._seed = state, faults, goal, seed
        self._rng, self._queue, self._started = Random(seed), [], Counter()

    def run(self):
        concurrency = self._goal.concurrency
        deadline, under_way = time.monotonic() + self._goal.seconds, {}
        with ThreadPoolExecutor(concurrency) as pool:
            while (lacking := self._lacking()) and not self._is_broken() and time.monotonic() < deadline:
                # Faults hold the clients up, so they thin out once only grants are lacking.
                is_throttled = lacking <= {"grants", "workloads"}
                room = 1 if is_throttled else concurrency
                while len(under_way) < room and (kind := self._next_kind(lacking, set(under_way.values()))):
                    self._started[kind] += 1
                    rng = Random(f"{self._seed}/{kind}/{self._started[kind]}")
                    under_way[pool.submit(self._inject, kind, rng, is_throttled)] = kind
                if not under_way:
                    time.sleep(0.2)
                for done in wait(under_way, return_when=FIRST_COMPLETED).done:
                    del under_way[done]
                    done.result()
        for done in under_way:
            done.result()
        if (lacking := self._lacking()) and not self._goal.until_broken:
            self._state.report_problem(f"after {self._goal.seconds} s the run still lacked {sorted(lacking)}")

    def _inject(self, kind, rng, is_throttled):
        with contextlib.suppress(NoTarget):
            self._faults[kind](Injection(self._state, kind, rng))
        time.sleep(rng.uniform(0, 0.5))
        if is_throttled:
            self._state.wait_for(lambda: not self._lacking(), 3 * self._state.history.ttl, every=0.5)
        # Above all when a node comes and goes, a driver might look for another way.
        if kind in self._state.topology.faults:
            self._state.inspect_clients()

    def _lacking(self):
        history = self._state.catch_up()
        hits = Counter(fault.kind for fault in history.faults if fault.hit)
        is_short = {
            "grants": history.counts["grant"] < self._goal.grants,
            "workloads": history.never_granted(),
            "faults": hits.total() < self._goal.faults,
            **{kind: not hits[kind] for kind in self._faults},
        }
        return {what for what in is_short if is_short[what]}

    def _is_broken(self):
        if not self._goal.until_broken:
            return False
        # A lease seems to overlap its successor until its release has been read.
        settled = time.monotonic() - 1
        with self._state.lock:
            violations = checker.check(self._state.catch_up()).violations
        return any(each.rule == self._goal.until_broken and each.time < settled for each in violations)

    def _next_kind(self, lacking, under_way):
        """The first eligible kind in the queue. Once the counts are met, that is one that has yet to hit."""
        is_any_useful = lacking & {"grants", "faults"} or lacking == {"workloads"}
        eligible = set(self._faults) if is_any_useful else lacking - under_way - {"workloads"}
        of_servers = {*self._state.topology.faults, "force release", *OUSTINGS}
        if under_way & of_servers:
            eligible -= of_servers
        if not eligible:
            return None
        if not eligible & set(self._queue):
            unqueued = [kind for kind in self._faults if kind not in self._queue]
            # Faults of clients come twice as often, because they are short and can overlap.
            unqueued += [kind for kind in unqueued if kind not in of_servers and self._goal.faults]
            self._queue += self._rng.sample(unqueued, len(unqueued))
        kind = next(kind for kind in self._queue if kind in eligible)
        self._queue.remove(kind)
        return kind
