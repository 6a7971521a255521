"""One run: servers and clients start, faults are injected until the goal is met, and all must recover."""

import contextlib
import math
import shutil
import tempfile
import time
from pathlib import Path
from random import Random

import crosslock
from servers.install import install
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

# For each of a language's two clients. Rust takes the most, because its locks cost the least.
_SHARE_OF_PACE = {"rust": 0.3, "python": 0.1, "node": 0.1}


def run(store, seed, goal, folder, flaw=None):
    """Gives the history and its verdict. The clients' own records and logs stay in `folder`."""
    install(["faketime"])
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

        def make_plan(client, label):
            rng = Random(f"{seed}/{store}/{label}")
            # A flaw shows only in a hold that outlasts the fault.
            steps = plan.Steps(rng, kind, client.name, max(setup.rest, goal.rest), longest=5 if flaw else 2)
            modes = plan.modes(kind, client.language, forks=not client.has_own_clock)
            modes = [mode for mode in modes if mode in (goal.modes or modes)]
            tasks = steps.tasks(modes, goal.pace * _SHARE_OF_PACE[client.language])
            terms = steps.terms() if "lead" in modes else []
            history.workloads |= {(client.language, mode) for mode in plan.modes_in([*tasks, terms])}
            return plan.complete(flags, label, client.url, tasks, terms=terms, flaw=flaw, kind=kind)

        languages = ["python"] * 4 if flaw else LANGUAGES * 2
        names = {f"{language}-{number}": language for number, language in enumerate(languages, 1)}
        # A fork could copy libfaketime's mutex while it is locked, so the client that forks goes without.
        forker = max(name for name in names if names[name] == "python")
        clients = [
            cleanup.enter_context(Client(name, language, topology, folder, make_plan, name != forker))
            for name, language in names.items()
        ]
        state = RunState(kind, topology, clients, history, writes)
        faults = client_faults(kind) | leader_faults(kind) | topology.faults
        faults = {name: faults[name] for name in (faults if goal.kinds is None else goal.kinds)}
        for client in clients:
            state.wait_until_working(client)
        Scheduler(state, faults, goal, f"{seed}/{store}").run()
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
        0.5,
    )
    (flags / "stop").touch()
    if not state.wait_for(lambda: state.catch_up().counts["idle"] == len(state.clients), 2 * patience):
        state.report_problem(f"some clients never went idle; open are {list(history.open)}")
    state.inspect_clients()

    names = [*plan.NAMES, *(plan.own_name("all", client.name) for client in state.clients)]
    with crosslock.connect(state.direct_url) as inspector:

        def is_free():
            history.left_held = [name for name in names if inspector.holder(name)]
            return not history.left_held

        state.wait_for(is_free, checker.RECOVERY_MARGIN, 0.1)
