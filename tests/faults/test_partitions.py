"""Partitions drop the right packets, leave nothing behind, and expose set-ups that are unsafe."""

import contextlib
import os
import signal
import subprocess
import threading
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

import servers
from servers.cluster import until

from .network import Network, in_new_process
from .run import run
from .scheduler import Goal
from .topologies import SETUPS

SEED = 1

pytestmark = [pytest.mark.slow, pytest.mark.timeout(240)]


def start_redis(cleanup, network):
    server = servers.Redis()
    server.group = network.new_group()
    return cleanup.enter_context(server)


def reaches(source, target):
    source.command("SET", "key", "value")
    with contextlib.suppress(servers.ServerError):
        return source.command("MIGRATE", target.host, str(target.port), "key", "0", "500", "REPLACE") == "OK"
    return False


def cut_one_link_of_three():
    with contextlib.ExitStack() as cleanup:
        network = Network(cleanup, "redis")
        a, b, c = (start_redis(cleanup, network) for _ in range(3))
        # Redis keeps this connection, so both an old one and a new one are tried.
        assert reaches(a, b)
        assert network.dropped() == 0
        with network.cut([(a, b)]):
            assert not reaches(a, b)
            assert not reaches(b, a)
            assert all(reaches(node, c) and reaches(c, node) for node in (a, b))
            for node in (a, b):
                assert subprocess.check_output(["redis-cli", "-p", str(node.port), "PING"]) == b"PONG\n"
        assert network.dropped() > 0
        assert reaches(a, b)
        assert reaches(b, a)


def test_a_cut_stops_its_own_link_both_ways_and_no_other_link_or_client():
    in_new_process(cut_one_link_of_three)


def die_during_a_cut(note):
    with contextlib.ExitStack() as cleanup:
        network = Network(cleanup, "redis")
        a, b = (start_redis(cleanup, network) for _ in range(2))
        b.freeze()
        client = subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True)
        client.send_signal(signal.SIGSTOP)
        with network.cut([(a, b)]):
            namespace = os.readlink("/proc/self/ns/net")
            note.write_text(f"{namespace} {a.folder.parent} {a.pid} {b.pid} {client.pid}")
            signal.raise_signal(signal.SIGKILL)


def test_a_run_that_is_killed_leaves_no_process_in_its_namespace(tmp_path):
    with pytest.raises(BrokenProcessPool):
        in_new_process(die_during_a_cut, tmp_path / "note")
    namespace, folder, *pids = (tmp_path / "note").read_text().split()
    assert namespace != os.readlink("/proc/self/ns/net")
    until("its processes to end", lambda: not any(os.path.exists(f"/proc/{pid}/ns/net") for pid in pids))
    assert not Path(folder).exists()


def enter_beside_a_thread():
    threading.Thread(target=signal.pause, daemon=True).start()
    Network(contextlib.ExitStack())


def test_the_main_process_and_one_with_other_threads_are_refused():
    with pytest.raises(servers.ServerError, match="needs a new process"):
        Network(contextlib.ExitStack())
    with pytest.raises(servers.ServerError, match="needs a new process"):
        in_new_process(enter_beside_a_thread)


def broken_rules(setup, goal, folder, start_options, changes):
    usual = SETUPS[setup]
    SETUPS[setup] = replace(usual, start=partial(usual.start, **start_options), **changes)
    return run(setup, SEED, goal, folder)[1].broken_rules


@pytest.mark.parametrize(
    ("setup", "start_options"),
    [("postgres_table", {"synchronous": False}), ("postgres", {"splits": True})],
    ids=["rows with an asynchronous standby", "advisory locks"],
)
def test_a_promotion_beside_a_primary_that_still_grants_is_caught(setup, start_options, tmp_path):
    goal = Goal(grants=0, faults=10**6, seconds=120, kinds=("isolate primary",), until_broken="overlap")
    assert "overlap" in in_new_process(broken_rules, setup, goal, tmp_path, start_options, {})


def test_rows_with_a_synchronous_standby_pass_under_the_same_promotion(tmp_path):
    goal = Goal(grants=100, faults=4, seconds=120, kinds=("isolate primary",))
    assert in_new_process(broken_rules, "postgres_table", goal, tmp_path, {}, {}) == set()


@pytest.mark.parametrize("setup", ["redis_sentinel", "redis_cluster"])
def test_a_url_without_replicas_is_caught_where_no_failover_is_excused(setup, tmp_path):
    goal = Goal(grants=0, faults=3, seconds=150, kinds=("cut off primary",))
    rules = in_new_process(broken_rules, setup, goal, tmp_path, {}, {"options": {}})
    assert "unconfirmed" in rules
    assert rules & {"overlap", "two-leaders"}
