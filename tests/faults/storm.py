"""Deals faults from a deck that the seed shuffles, several at a time, until the run's goal is met."""

import contextlib
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass
from random import Random

from . import checker
from .strikes import Missed, Strike


@dataclass(frozen=True)
class Goal:
    """Besides these counts, each kind of fault must hit once. A run that is not there in `seconds` fails."""

    grants: int
    faults: int
    seconds: float
    # Only these kinds of fault.
    kinds: tuple = ()
    # The faults end as soon as this rule is broken.
    until_broken: str | None = None


class Storm:
    def __init__(self, stage, faults, goal, seed):
        self._stage, self._faults, self._goal, self._seed = stage, faults, goal, seed
        self._dice, self._deck, self._dealt = Random(seed), [], Counter()

    def rage(self, lanes):
        deadline, under_way = time.monotonic() + self._goal.seconds, {}
        with ThreadPoolExecutor(lanes) as pool:
            while (lacking := self._lacking()) and not self._is_broken() and time.monotonic() < deadline:
                # Faults hold the clients up, so they thin out once only grants are lacking.
                is_lull = lacking == {"grants"}
                room = 1 if is_lull else lanes
                while len(under_way) < room and (kind := self._deal(lacking, set(under_way.values()))):
                    self._dealt[kind] += 1
                    dice = Random(f"{self._seed}/{kind}/{self._dealt[kind]}")
                    under_way[pool.submit(self._strike, kind, dice, is_lull)] = kind
                for done in wait(under_way, return_when=FIRST_COMPLETED).done:
                    del under_way[done]
                    done.result()
        for done in under_way:
            done.result()
        if (lacking := self._lacking()) and not self._goal.until_broken:
            self._stage.surprise(f"after {self._goal.seconds} s the run still lacked {sorted(lacking)}")

    def _strike(self, kind, dice, is_lull):
        with contextlib.suppress(Missed):
            self._faults[kind](Strike(self._stage, kind, dice))
        time.sleep(dice.uniform(0, 1))
        if is_lull:
            self._stage.wait_for(lambda: not self._lacking(), 3 * self._stage.history.ttl, every=0.5)
        # Above all when a node comes and goes, a driver might look for another way.
        if kind in self._stage.topology.faults:
            self._stage.inspect_clients()

    def _lacking(self):
        history = self._stage.catch_up()
        hits = Counter(fault.kind for fault in history.faults if fault.hit)
        is_short = {
            "grants": history.counts["grant"] < self._goal.grants,
            "faults": hits.total() < self._goal.faults,
            **{kind: not hits[kind] for kind in self._faults},
        }
        return {what for what in is_short if is_short[what]}

    def _is_broken(self):
        with self._stage.lock:
            rule = self._goal.until_broken
            return rule and rule in checker.check(self._stage.catch_up()).broken_rules

    def _deal(self, lacking, under_way):
        """The first playable card. Once the counts are met, only kinds that have yet to hit are playable."""
        playable = set(self._faults) if lacking & {"grants", "faults"} else lacking - under_way
        of_servers = {*self._stage.topology.faults, "force release"}
        if under_way & of_servers:
            playable -= of_servers
        if not playable:
            return None
        if not playable & set(self._deck):
            played = [kind for kind in self._faults if kind not in self._deck]
            self._deck += self._dice.sample(played, len(played))
        kind = next(kind for kind in self._deck if kind in playable)
        self._deck.remove(kind)
        return kind
