"""The servers of each run, and the faults that they can have."""

import contextlib
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import servers
from support import KINDS

from . import partitions, replicated_redis
from .network import Network


@dataclass
class Topology:
    url: str
    # The `host:port` of each node, as it stands in `url`.
    addresses: list = field(default_factory=list)
    # By kind. Each takes an `Injection`.
    faults: dict = field(default_factory=dict)
    # The addresses of the nodes whose replies name other nodes.
    announcers: list = field(default_factory=list)


@dataclass(frozen=True)
class Setup:
    start: Callable
    # The mean rest of a task between two acquisitions.
    rest: float = 0.04
    # Not the variants of other stores, nor a Cassandra ring, which takes a minute to form.
    is_in_short_runs: bool = True
    # How many such runs fit on two cores. With more, a request can take as long as `ttl`.
    most_at_once: int = sys.maxsize
    # Its row of support/kinds.py, if that has another name, and what it adds to that row's options.
    kind: str | None = None
    options: dict = field(default_factory=dict)


def _restart(pick, *, drops=False, forgets=False, while_down=lambda: None, rejoin=None):
    def fault(injection):
        with injection.on_server(alone=drops):
            server = pick(injection)
            with injection.dropping(forgets=forgets) if drops else contextlib.nullcontext():
                server.kill()
            while_down()
            time.sleep(injection.rng.choice([0, 0.2, 1.2]) * injection.ttl)
            (rejoin or server.start)()

    return fault


def _pause(pick, *, rejoin=lambda: None):
    def fault(injection):
        with injection.on_server():
            server = pick(injection)
            server.freeze()
            time.sleep(injection.duration())
            server.thaw()
            rejoin()

    return fault


def _single(server, *, drops):
    faults = {"restart": _restart(lambda _: server, drops=drops), "pause server": _pause(lambda _: server)}
    return Topology(server.url, [server.address], faults)


def _files(_cleanup, folder):
    return Topology((folder / "locks").as_uri())


def _mysql(server_class, *, drops=True):
    return lambda cleanup, _: _single(cleanup.enter_context(server_class()), drops=drops)


def _redis(cleanup, _):
    server = cleanup.enter_context(servers.Redis(appendonly=True))
    topology = _single(server, drops=False)
    topology.faults["restart empty"] = _restart(
        lambda _: server,
        drops=True,
        forgets=True,
        while_down=lambda: shutil.rmtree(server.folder / "appendonlydir"),
    )
    return topology


def _replicated_redis(deployment_class, cleanup, _, *, drops):
    network = Network(cleanup, "redis")
    deployment = cleanup.enter_context(network.admit(deployment_class()))
    faults = replicated_redis.faults_of(deployment, network, drops=drops)
    announcers = [node.address for node in deployment.announcers]
    addresses = [node.address for node in deployment.nodes]
    return Topology(deployment.url, addresses, faults, announcers=announcers)


def _with_and_without_replicas(kind, deployment_class, replicas):
    """No failover excuses anything when each write waits for all the `replicas` of its primary."""
    start = partial(_replicated_redis, deployment_class)
    return {
        kind: Setup(partial(start, drops=False), options={"replicas": replicas}),
        f"{kind}_async": Setup(partial(start, drops=True), kind=kind, is_in_short_runs=False),
    }


def _azure(cleanup, _):
    server = cleanup.enter_context(servers.Azurite())

    def restart(injection):
        # Killed, the emulator would forget writes that it has acknowledged, which Azure does not.
        # Even stopped it ends every lease: it reads their ends back as text, and takes that for the past.
        with injection.on_server(alone=True), injection.dropping():
            server.stop()
            server.start()

    return Topology(
        server.url, [server.address], {"restart": restart, "pause server": _pause(lambda _: server)}
    )


def _postgres(cleanup, _, *, drops=True, splits=False, synchronous=True):
    """With `splits`, a standby is also promoted while its primary still serves, which only rows survive."""
    network = Network(cleanup, "postgres")
    primary = servers.Postgres(settings={"wal_retrieve_retry_interval": "100ms"})
    primary.group = network.new_group()
    cleanup.enter_context(primary)

    def standby_of(server):
        return server.standby(synchronous=synchronous, group=network.new_group())

    standby = standby_of(primary)

    def fail_over(injection, *, silently=False):
        nonlocal primary, standby
        with injection.on_server(alone=True):
            # A holder that hears nothing from the old primary has only its ttl to go by.
            dropping = injection.dropping(notice=injection.ttl if silently else None)
            with dropping if drops else contextlib.nullcontext():
                (primary.freeze if silently else primary.kill)()
                standby.promote()
                injection.redirect(standby.address)
                if silently:
                    injection.reconnect_waiters()
            if silently:
                time.sleep(injection.ttl)
                primary.kill()
            primary, standby = standby, standby_of(standby)

    def split(injection):
        """Half of the clients, with a holder among them, stay with the old primary until it is killed."""
        nonlocal primary, standby
        state = injection.state
        with injection.on_server(alone=True):
            with partitions.partition(injection, network, [(primary, standby)]):
                standby.promote()
                for client in sorted(state.clients, key=state.is_holder, reverse=True)[1::2]:
                    client.network(f"target {standby.address}")
                    client.network("reset")
                time.sleep(injection.duration())
                primary.kill()
                injection.redirect(standby.address)
            primary, standby = standby, standby_of(standby)

    faults = {
        "restart": _restart(lambda _: primary, drops=drops),
        "pause server": _pause(lambda _: primary),
        "promote": fail_over,
        "promote silently": lambda injection: fail_over(injection, silently=True),
        "isolate standby": partitions.for_a_while(
            network, lambda _: [(primary, standby)], rejoin=lambda: None
        ),
        **({"isolate primary": split} if splits else {}),
    }
    return Topology(primary.url, [primary.address], faults)


def _pgbouncer(*, by_session=False, drops=True):
    def start(cleanup, _):
        postgres = cleanup.enter_context(servers.Postgres())
        pooler = cleanup.enter_context(servers.PgBouncer(postgres.url))
        faults = _single(postgres, drops=drops).faults | {
            "kill pooler": _restart(lambda _: pooler, drops=drops)
        }
        return Topology(pooler.session_url if by_session else pooler.url, [pooler.address], faults)

    return start


def _cluster(cluster, **picks):
    faults = {}
    for role, pick in picks.items():
        faults[f"kill {role}"] = _restart(pick, rejoin=cluster.start)
        faults[f"pause {role}"] = _pause(pick)
    return Topology(cluster.url, [node.address for node in cluster.nodes], faults)


def _roles(cluster, find_leader):
    def follower(injection):
        leader = find_leader()
        return injection.rng.choice([node for node in cluster.nodes if node is not leader])

    return {"leader": lambda _: find_leader(), "minority": follower}


def _zookeeper(cleanup, _):
    network = Network(cleanup, "zookeeper")
    # A silent leader is given up after 1.5 s, so that holds are still valid then.
    cluster = cleanup.enter_context(network.admit(servers.ZooKeeperCluster(settings={"syncLimit": 3})))
    topology = _cluster(cluster, **_roles(cluster, cluster.leader))
    topology.faults |= partitions.with_leader(network, cluster.nodes, cluster.leader, rejoin=cluster.start)
    return topology


def _hand_over(act, *, rejoin):
    def fault(injection):
        with injection.on_server():
            act()
            rejoin()

    return fault


def _etcd_faults(network, cluster, *, rejoin):
    """Each lasts until `rejoin` returns, so that the next fault does not begin during an election."""
    faults = {"hand over": _hand_over(cluster.hand_over, rejoin=rejoin)}
    for role, pick in _roles(cluster, cluster.leader).items():
        faults[f"kill {role}"] = _restart(pick, rejoin=rejoin)
        faults[f"pause {role}"] = _pause(pick, rejoin=rejoin)
    return faults | partitions.with_leader(network, cluster.nodes, cluster.leader, rejoin=rejoin)


def _etcd(cleanup, _):
    network = Network(cleanup, "etcd")
    cluster = cleanup.enter_context(network.admit(servers.EtcdCluster()))
    faults = _etcd_faults(network, cluster, rejoin=cluster.start) | {"restart": _restart(lambda _: cluster)}
    return Topology(cluster.url, [node.address for node in cluster.nodes], faults)


def _kubernetes(cleanup, _):
    network = Network(cleanup, "kubernetes")
    server = servers.Kubernetes(etcd_cluster=True)
    network.admit(server.etcd)
    cleanup.enter_context(server)
    topology = _single(server, drops=False)
    topology.faults |= _etcd_faults(network, server.etcd, rejoin=server.start)
    topology.faults["restart etcd"] = _restart(lambda _: server.etcd, rejoin=server.start)
    return topology


def _s3(cleanup, _):
    """Killed, SeaweedFS keeps what it has acknowledged. Writes then stall for 20 s, and are made late."""
    return _single(cleanup.enter_context(servers.SeaweedFS()), drops=False)


def _mongodb(cleanup, _):
    network = Network(cleanup, "mongodb")
    members = cleanup.enter_context(network.admit(servers.MongoReplicaSet()))

    def depose(injection, *, is_killed):
        """It stays away until it has been replaced, which a fault of the usual length seldom sees."""
        with injection.on_server():
            old = members.primary()
            (old.kill if is_killed else old.freeze)()
            members.primary(other_than=old)
            old.thaw()
            members.start()

    secondary = _roles(members, members.primary)["minority"]
    faults = {
        "hand over": _hand_over(members.step_down, rejoin=members.start),
        "kill primary": partial(depose, is_killed=True),
        "pause primary": partial(depose, is_killed=False),
        "kill minority": _restart(secondary, rejoin=members.start),
        "pause minority": _pause(secondary, rejoin=members.start),
        **partitions.with_leader(
            network, members.nodes, members.primary, rejoin=members.start, title="primary"
        ),
    }
    addresses = [node.address for node in members.nodes]
    return Topology(members.url, addresses, faults, announcers=addresses)


def _cassandra(cleanup, _):
    network = Network(cleanup, "cassandra")
    cluster = cleanup.enter_context(network.admit(servers.CassandraCluster()))
    topology = _cluster(cluster, minority=lambda injection: injection.rng.choice(cluster.nodes))
    topology.faults |= partitions.among_peers(network, cluster.nodes, rejoin=cluster.start)
    return topology


def _rows(kind):
    """No restart or failover excuses an overlap here."""
    start = {
        "POSTGRES": partial(_postgres, drops=False, splits=True),
        "PGBOUNCER": _pgbouncer(drops=False),
        "MYSQL": _mysql(servers.MySQL, drops=False),
        "MARIADB": _mysql(servers.MariaDB, drops=False),
    }[kind.server]
    return Setup(start, is_in_short_runs=kind.name == "postgres_table")


_costly = partial(Setup, rest=0.8, most_at_once=2)

# By row of support/kinds.py, the slowest first.
SETUPS = {
    "cassandra": Setup(_cassandra, rest=1.5, is_in_short_runs=False, most_at_once=1),
    "azure": Setup(_azure, rest=1.5),
    "kubernetes": _costly(_kubernetes),
    "s3": _costly(_s3),
    "mongodb": _costly(_mongodb),
    "etcd": _costly(_etcd),
    **_with_and_without_replicas("redis_sentinel", replicated_redis.Sentinel, replicas=2),
    **_with_and_without_replicas("redis_cluster", replicated_redis.Cluster, replicas=1),
    "zookeeper": _costly(_zookeeper),
    "postgres": Setup(_postgres),
    "mysql": Setup(_mysql(servers.MySQL)),
    "mariadb": Setup(_mysql(servers.MariaDB)),
    "pgbouncer": Setup(_pgbouncer(by_session=False)),
    "pgbouncer_session": Setup(_pgbouncer(by_session=True), is_in_short_runs=False),
    "cassandra_lack": Setup(_cassandra, rest=1.5, is_in_short_runs=False, most_at_once=1),
    **{kind.name: _rows(kind) for kind in KINDS.values() if kind.rows},
    "redis": Setup(_redis),
    "file": Setup(_files),
}
assert set(SETUPS) >= {kind.name for kind in KINDS.values() if kind.shared}, "a store has no fault run"
