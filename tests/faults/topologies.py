"""The servers of each run, and the faults that can befall them."""

import contextlib
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import servers
from support import KINDS


@dataclass
class Topology:
    url: str
    # The `host:port` of each node, as it stands in `url`.
    addresses: list = field(default_factory=list)
    # By kind. Each takes a `Strike`.
    faults: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Setup:
    start: Callable
    # What a full run must reach, and the mean rest of a task between two acquisitions.
    grants: int = 10_000
    rest: float = 0.04
    # How many faults may be under way at once.
    lanes: int = 2
    # Not the variants of other stores, nor a Cassandra ring, which takes a minute to form.
    is_in_short_runs: bool = True
    # A Cassandra ring that shares two cores with other runs answers too slowly to keep a lock.
    runs_alone: bool = False


def _restart(pick, *, drops=False, while_down=lambda: None, rejoin=None):
    def fault(strike):
        with strike.on_server(alone=drops):
            server = pick(strike)
            with strike.dropping() if drops else contextlib.nullcontext():
                server.kill()
            while_down()
            time.sleep(strike.dice.choice([0, 0.2, 1.2]) * strike.ttl)
            (rejoin or server.start)()

    return fault


def _pause(pick):
    def fault(strike):
        with strike.on_server():
            server = pick(strike)
            server.freeze()
            time.sleep(strike.duration())
            server.thaw()

    return fault


def _single(server, *, drops):
    faults = {"restart": _restart(lambda _: server, drops=drops), "pause server": _pause(lambda _: server)}
    return Topology(server.url, [server.address], faults)


def _files(_cleanup, folder):
    return Topology((folder / "locks").as_uri())


def _mysql(server_class):
    return lambda cleanup, _: _single(cleanup.enter_context(server_class()), drops=True)


def _redis(cleanup, _):
    server = cleanup.enter_context(servers.Redis(appendonly=True))
    topology = _single(server, drops=False)
    topology.faults["restart empty"] = _restart(
        lambda _: server, drops=True, while_down=lambda: shutil.rmtree(server.folder / "appendonlydir")
    )
    return topology


def _azure(cleanup, _):
    server = cleanup.enter_context(servers.Azurite())

    def restart(strike):
        # Killed, the emulator would forget writes that it has acknowledged, which Azure does not.
        # Even stopped it ends every lease: it reads their ends back as text, and takes that for the past.
        with strike.on_server(alone=True), strike.dropping():
            server.stop()
            server.start()

    return Topology(
        server.url, [server.address], {"restart": restart, "pause server": _pause(lambda _: server)}
    )


def _postgres(cleanup, _):
    primary = cleanup.enter_context(servers.Postgres(settings={"wal_retrieve_retry_interval": "100ms"}))
    standby = primary.standby(synchronous=True)

    def fail_over(strike, *, silently=False):
        nonlocal primary, standby
        with strike.on_server(alone=True):
            # A holder that hears nothing from the old primary has only its ttl to go by.
            with strike.dropping(notice=strike.ttl if silently else None):
                (primary.freeze if silently else primary.kill)()
                standby.promote()
                strike.redirect(standby.address)
                if silently:
                    strike.reconnect_waiters()
            if silently:
                time.sleep(strike.ttl)
                primary.kill()
            primary, standby = standby, standby.standby(synchronous=True)

    faults = {
        "restart": _restart(lambda _: primary, drops=True),
        "pause server": _pause(lambda _: primary),
        "promote": fail_over,
        "promote silently": lambda strike: fail_over(strike, silently=True),
    }
    return Topology(primary.url, [primary.address], faults)


def _pgbouncer(*, by_session):
    def start(cleanup, _):
        postgres = cleanup.enter_context(servers.Postgres())
        pooler = cleanup.enter_context(servers.PgBouncer(postgres.url))
        faults = _single(postgres, drops=True).faults | {
            "kill pooler": _restart(lambda _: pooler, drops=True)
        }
        return Topology(pooler.session_url if by_session else pooler.url, [pooler.address], faults)

    return start


def _cluster(cluster, **picks):
    faults = {}
    for role, pick in picks.items():
        faults[f"kill {role}"] = _restart(pick, rejoin=cluster.start)
        faults[f"pause {role}"] = _pause(pick)
    return Topology(cluster.url, [node.address for node in cluster.nodes], faults)


def _zookeeper(cleanup, _):
    cluster = cleanup.enter_context(servers.ZooKeeperCluster())

    def follower(strike):
        leader = cluster.leader()
        return strike.dice.choice([node for node in cluster.nodes if node is not leader])

    return _cluster(cluster, leader=lambda _: cluster.leader(), minority=follower)


def _cassandra(cleanup, _):
    cluster = cleanup.enter_context(servers.CassandraCluster())
    return _cluster(cluster, minority=lambda strike: strike.dice.choice(cluster.nodes))


# By row of support/kinds.py, the slowest first.
SETUPS = {
    "cassandra": Setup(_cassandra, grants=1000, rest=1.5, is_in_short_runs=False, runs_alone=True),
    "azure": Setup(_azure, grants=1000, rest=1.5, lanes=4),
    "zookeeper": Setup(_zookeeper),
    "postgres": Setup(_postgres),
    "mysql": Setup(_mysql(servers.MySQL)),
    "mariadb": Setup(_mysql(servers.MariaDB)),
    "pgbouncer": Setup(_pgbouncer(by_session=False)),
    "pgbouncer_session": Setup(_pgbouncer(by_session=True), is_in_short_runs=False),
    "cassandra_lack": Setup(_cassandra, grants=1000, rest=1.5, is_in_short_runs=False, runs_alone=True),
    "redis": Setup(_redis),
    "file": Setup(_files),
}
assert set(SETUPS) == {kind.name for kind in KINDS.values() if kind.shared}, "a store has no fault run"
