"""One run: servers and clients start, faults are injected until the goal is met, and all must recover."""

import contextlib
import math
import shutil
import tempfile
import time
from pathlib import Path
from random import Random

import crosslock
from support import KINDS, LANGUAGES, urls

from . import checker, plan
from .clients import Client
from .fenced import FencedResource
from .history import History
from .injection import Injection, NoTarget, client_faults, kill
from .oustings import leader_faults
from .scheduler import Scheduler
from .state import RunState
from .topologies import SETUPS


def run(store, seed, goal, folder, flaw=None):
    """Gives the history and its verdict. The clients' own records and logs stay in `folder`."""
    setup = SETUPS[store]
    kind = KINDS[setup.kind or store]
    history = History(ttl=kind.short_ttl, lateness=kind.lateness)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with contextlib.ExitStack() as cleanup:
        # Short enough for the path of a socket.
        flags = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="crosslock-", dir="/tmp")))
        topology = setup.start(cleanup, flags)
        topology.url = urls.with_options(topology.url, ttl=kind.short_ttl, **kind.options, **setup.options)
        writes = []
        cleanup.enter_context(FencedResource(flags / "resource", writes.append))

        def make_plan(label, url):
            # A flaw shows only in a hold that outlasts the fault.
            longest = 5 if flaw else 2
            rng = Random(f"{seed}/{store}/{label}")
            tasks = plan.contend(rng, history.ttl, setup.rest, longest, kind.readers)
            return plan.complete(flags, label, url, tasks, terms=plan.lead(rng, history.ttl), flaw=flaw)

        languages = ["python"] * 4 if flaw else LANGUAGES * 2
        clients = [
            cleanup.enter_context(Client(f"{language}-{number}", language, topology, folder, make_plan))
            for number, language in enumerate(languages, 1)
        ]
        state = RunState(kind, topology, clients, history, writes)
        faults = client_faults(kind) | leader_faults(kind) | topology.faults
        faults = {name: faults[name] for name in goal.kinds or faults}
        for client in clients:
            state.wait_until_working(client)
        Scheduler(state, faults, goal, f"{seed}/{store}").run(setup.concurrency)
        _recover(state, flags, Random(seed))
        state.catch_up()
    return history, checker.check(history)


def _recover(state, flags, rng):
    history, patience = state.history, state.history.ttl + checker.RECOVERY_MARGIN
    # The last fault leaves a lock behind, so the recovery includes a takeover.
    with contextlib.suppress(NoTarget):
        kill("holder", Injection(state, "kill holder", rng), for_good=True)
    history.faults_ended = time.monotonic()
    (flags / "faults_ended").touch()
    state.wait_for(
        lambda: math.inf not in checker.waits_since_faults(state.catch_up()).values(),
        patience + plan.WITHIN * history.ttl,
        0.2,
    )
    (flags / "stop").touch()
    if not state.wait_for(lambda: state.catch_up().counts["idle"] == len(state.clients), 2 * patience):
        state.report_problem(f"some clients never went idle; open are {list(history.open)}")
    state.inspect_clients()

    with crosslock.connect(state.direct_url) as inspector:

        def is_free():
            history.left_held = [name for name in plan.NAMES if inspector.holder(name)]
            return not history.left_held

        state.wait_for(is_free, checker.RECOVERY_MARGIN, 0.1)
