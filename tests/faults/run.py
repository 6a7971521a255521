"""One run: servers and clients start, faults strike until the goal is met, and then all must recover."""

import contextlib
import math
import shutil
import tempfile
import time
from pathlib import Path
from random import Random

import crosslock
from support import KINDS, LANGUAGES, urls

from . import checker, plan, strikes
from .clients import Client
from .fenced import FencedResource
from .history import History
from .stage import Stage
from .storm import Storm
from .strikes import Missed, Strike
from .topologies import SETUPS


def run(store, seed, goal, folder, imitation=None):
    """Gives the history and its verdict. The clients' own records and logs stay in `folder`."""
    kind, setup = KINDS[store], SETUPS[store]
    history = History(ttl=kind.short_ttl)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with contextlib.ExitStack() as cleanup:
        # Short enough for the path of a socket.
        flags = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="crosslock-", dir="/tmp")))
        topology = setup.start(cleanup, flags)
        topology.url = urls.with_options(topology.url, ttl=kind.short_ttl, **kind.options)
        writes = []
        cleanup.enter_context(FencedResource(flags / "resource", writes.append))

        def make_plan(label, url):
            # A flaw shows only in a hold that outlasts the fault.
            longest = 5 if imitation else 2
            tasks = plan.contend(Random(f"{seed}/{store}/{label}"), history.ttl, setup.rest, longest)
            return plan.complete(flags, label, url, tasks, imitation=imitation)

        languages = ["python"] * 4 if imitation else LANGUAGES * 2
        clients = [
            cleanup.enter_context(Client(f"{language}-{number}", language, topology, folder, make_plan))
            for number, language in enumerate(languages, 1)
        ]
        stage = Stage(kind, topology, clients, history, writes)
        faults = strikes.of_clients(kind) | topology.faults
        faults = {name: faults[name] for name in goal.kinds or faults}
        for client in clients:
            stage.wait_until_working(client)
        Storm(stage, faults, goal, f"{seed}/{store}").rage(setup.lanes)
        _recover(stage, flags, Random(seed))
        stage.catch_up()
    return history, checker.check(history)


def _recover(stage, flags, dice):
    history, patience = stage.history, stage.history.ttl + checker.RECOVERY_MARGIN
    # The last fault leaves a lock behind, so the recovery includes a takeover.
    with contextlib.suppress(Missed):
        strikes.kill("holder", Strike(stage, "kill holder", dice), for_good=True)
    history.calm = time.monotonic()
    (flags / "calm").touch()
    stage.wait_for(lambda: math.inf not in checker.waits_since_calm(stage.catch_up()).values(), patience, 0.2)
    (flags / "stop").touch()
    if not stage.wait_for(lambda: stage.catch_up().counts["idle"] == len(stage.clients), 2 * patience):
        stage.surprise(f"some clients never went idle; open are {list(history.open)}")
    stage.inspect_clients()

    with crosslock.connect(stage.direct_url) as inspector:

        def is_free():
            history.left_held = [name for name in plan.NAMES if inspector.holder(name)]
            return not history.left_held

        stage.wait_for(is_free, checker.RECOVERY_MARGIN, 0.1)
