"""Faults that take the elected leader away, and last until another leads or that is overdue."""

import math
import time

from . import checker
from .history import Ousting


def _await_successor(injection, client, *, is_killed=False):
    state, history = injection.state, injection.state.history
    ousting = Ousting(injection.kind, time.monotonic(), client.name)
    with state.lock:
        injection.fault.hit = state.has_role(client, "leader")
        if is_killed:
            history.end_holds_of(client.name)

    def is_replaced():
        with state.lock:
            return checker.wait_for_successor(state.catch_up(), ousting) < math.inf

    if injection.fault.hit:
        state.wait_for(is_replaced, checker.succession_limit(history), every=0.1)
        history.oustings.append(ousting)


def _kill(injection):
    with injection.on_leader() as client:
        client.require_alive()
        client.kill()
        _await_successor(injection, client, is_killed=True)
        client.start()
        injection.state.wait_until_working(client)


def _pause(injection):
    with injection.on_leader() as client:
        client.freeze()
        _await_successor(injection, client)
        client.thaw()


def _silence(injection):
    with injection.on_leader() as client:
        client.network("silence both")
        start = time.monotonic()
        _await_successor(injection, client)
        injection.fault.silence = (start, time.monotonic())
        client.network("heal")


OUSTINGS = {"kill elected": _kill, "pause elected": _pause, "silence elected": _silence}


def leader_faults(kind):
    """On files, a frozen holder keeps its lock."""
    return OUSTINGS if kind.networked else {"kill elected": _kill}
