"""Redis as it is run in production: under Sentinel, and as a Cluster."""

from __future__ import annotations

import itertools
import re
import secrets
from collections.abc import Iterator, Sequence
from typing import Any

from .base import Settings
from .cluster import Cluster, until
from .host import LOOPBACK, Command, ServerError
from .redis import Redis

SERVICE = "main"
SLOTS = 16384
_NEVER_MS = 86_400_000
_REPLICATION = {"repl-diskless-sync-delay": 0, "repl-ping-replica-period": 1, "repl-timeout": 600}


class _Topology(Cluster[Redis]):
    """Primaries with `replicas` replicas each. They are `servers`, the first primaries first."""

    def __init__(self, servers: Sequence[Redis], others: Sequence[Redis], replicas: int) -> None:
        super().__init__([*servers, *others])
        self.servers = list(servers)
        self.password = servers[0].password
        self._replicas = replicas
        self._formed = False
        for node in self.servers:
            own = {"masterauth": self.password or "", "replica-announce-ip": node.host}
            node.settings = {**_REPLICATION, **own, "tls-replication": node.tls, **node.settings}

    def replicas_of(self, primary: Redis) -> list[Redis]:
        """The servers that `primary` is sending its writes to."""
        lines = primary.command("INFO", "replication").splitlines()
        online = [line for line in lines if "state=online" in line]
        return [node for node in self.servers if any(f"port={node.port}," in line for line in online)]

    def _await_replicas(self, primary: Redis) -> None:
        until("the replicas to connect", lambda: len(self.replicas_of(primary)) >= self._replicas)


class _Rewritten(Redis):
    """It rewrites its own configuration, which a restart must keep."""

    def _configure(self) -> Command:
        path = self.folder / "redis.conf"
        return [self._program(), path] if path.exists() else super()._configure()


class _Sentinel(_Rewritten):
    def _configure(self) -> Command:
        return [*super()._configure(), "--sentinel"]


class RedisSentinel(_Topology):
    """A primary, its replicas and three `sentinels`, which call it `main`.

    They replace a primary that is silent for `down_after` seconds, and by default never.
    `hosts` has the primary's, then each replica's, then each sentinel's; a short list is repeated.
    `auth` gives the servers a password, and `sentinel_auth` gives the sentinels another.
    """

    kind = "redis_sentinel"

    def __init__(
        self,
        *,
        settings: Settings | None = None,
        tls: bool = False,
        auth: bool = False,
        sentinel_auth: bool = False,
        appendonly: bool = False,
        valkey: bool = False,
        replicas: int = 2,
        down_after: float | None = None,
        host: str = LOOPBACK,
        hosts: Sequence[str] = (),
    ) -> None:
        places = itertools.cycle(hosts or [host])
        common: dict[str, Any] = {"tls": tls, "valkey": valkey}
        own = {"settings": settings, "auth": auth, "appendonly": appendonly, **common}
        servers = [_Rewritten(host=next(places), **own) for _ in range(1 + replicas)]
        self.sentinels: list[Redis] = [_Sentinel(host=next(places), **common) for _ in range(3)]
        super().__init__(servers, self.sentinels, replicas)
        self.sentinel_password = secrets.token_hex(12) if sentinel_auth else None
        first = f"{servers[0].host} {servers[0].port}"
        for replica in servers[1:]:
            replica.settings["replicaof"] = first
        ids = {sentinel: secrets.token_hex(20) for sentinel in self.sentinels}
        for sentinel in self.sentinels:
            sentinel.password = self.sentinel_password
            sentinel.settings = {
                "tls-replication": tls,
                "sentinel myid": ids[sentinel],
                "sentinel announce-ip": sentinel.host,
                f"sentinel monitor {SERVICE}": f"{first} 2",
                f"sentinel down-after-milliseconds {SERVICE}": _milliseconds(down_after),
                f"sentinel failover-timeout {SERVICE}": max(5000, 3000 * int(down_after or 20)),
                **({f"sentinel auth-pass {SERVICE}": self.password} if auth else {}),
                # They would take seconds to find each other.
                **{
                    f"sentinel known-sentinel {SERVICE} {other.host} {other.port}": ids[other]
                    for other in self.sentinels
                    if other is not sentinel
                },
            }

    @property
    def url(self) -> str:
        scheme = "rediss" if self.nodes[0].tls else "redis"
        login = f":{self.password}@" if self.password else ""
        query = f"?sentinel_password={self.sentinel_password}" if self.sentinel_password else ""
        addresses = ",".join(sentinel.address for sentinel in self.sentinels)
        return f"{scheme}+sentinel://{login}{addresses}/{SERVICE}{query}"

    def start(self) -> None:
        if not self._formed:
            # A sentinel that finds no replica asks again only after ten seconds.
            for server in self.servers:
                server.start()
            self._await_replicas(self.servers[0])
            self._formed = True
        super().start()

    def primary(self) -> Redis:
        """The server named by the sentinel with the newest news. None of them may be frozen."""
        answers = []
        for sentinel in self.sentinels:
            if sentinel.pid is not None:
                state = sentinel.command("SENTINEL", "MASTER", SERVICE).splitlines()
                port = sentinel.command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE).split()[1]
                answers.append((int(state[state.index("config-epoch") + 1]), int(port)))
        if not answers:
            raise ServerError("no sentinel is running")
        return next(server for server in self.servers if server.port == max(answers)[1])

    def failover(self) -> Redis:
        """`SENTINEL FAILOVER`. Gives the new primary, while the old one still takes writes."""
        old, sentinel = self.primary(), next(node for node in self.sentinels if node.pid is not None)
        until("a failover to begin", lambda: sentinel.command("SENTINEL", "FAILOVER", SERVICE) == "OK")
        return self.successor(old)

    def successor(self, old: Redis) -> Redis:
        """Wait until another server than `old` is the primary."""
        return until("a new primary", lambda: new if (new := self.primary()) is not old else None)


class RedisCluster(_Topology):
    """Three primaries, each with `replicas` replicas.

    A replica replaces a primary that is silent for `down_after` seconds, and by default never.
    `hosts` has the three primaries', and then a replica's for each in turn; a short list is repeated.
    Methods that look for a key's node ask every running node, so none may be frozen.
    """

    kind = "redis_cluster"

    def __init__(
        self,
        *,
        settings: Settings | None = None,
        tls: bool = False,
        auth: bool = False,
        appendonly: bool = False,
        valkey: bool = False,
        replicas: int = 1,
        down_after: float | None = None,
        host: str = LOOPBACK,
        hosts: Sequence[str] = (),
    ) -> None:
        own: dict[str, Any] = {"tls": tls, "auth": auth, "appendonly": appendonly, "valkey": valkey}
        places = itertools.islice(itertools.cycle(hosts or [host]), 3 * (1 + replicas))
        super().__init__([Redis(settings=settings, host=place, **own) for place in places], [], replicas)
        self._down_after = down_after
        for node in self.nodes:
            node.settings = {
                "cluster-enabled": True,
                "cluster-port": node._claim_port(),
                "cluster-announce-ip": node.host,
                "cluster-node-timeout": _milliseconds(down_after),
                "cluster-allow-replica-migration": False,
                "cluster-replica-validity-factor": 0,
                "tls-cluster": tls,
                **node.settings,
            }

    @property
    def url(self) -> str:
        """It names the three first primaries."""
        first = self.nodes[0]
        return first.url.replace(first.address, ",".join(node.address for node in self.nodes[:3]))

    def start(self) -> None:
        super().start()
        if not self._formed:
            self._form()
            self._formed = True

    def slot(self, key: str) -> int:
        return int(next(self._running()).command("CLUSTER", "KEYSLOT", key))

    def primaries(self) -> list[Redis]:
        """The running nodes that claim any slot."""
        return [node for node in self._running() if _claims(node)[1]]

    def primary(self, key: str) -> Redis:
        """The node that has `key`, once one that is running claims it."""
        slot = self.slot(key)

        def owner() -> Redis | None:
            claims = [(*_claims(node), node) for node in self._running()]
            owners = {epoch: node for epoch, runs, node in claims if any(slot in run for run in runs)}
            return owners[max(owners)] if owners else None

        return until(f"a primary for slot {slot}", owner)

    def failover(self, key: str) -> Redis:
        """`CLUSTER FAILOVER` on a replica of the node that has `key`. Gives the new primary.

        A node stands for election only once in four times `down_after`, so by default only once.
        """
        old = self.primary(key)
        new = until("a replica", lambda: self.replicas_of(old))[0]
        new.command("CLUSTER", "FAILOVER")
        until("the failover", lambda: _claims(new)[1] and not _claims(old)[1])
        return new

    def move_slot(self, key: str, target: Redis | None = None) -> Redis:
        """Move the slot of `key`, with its keys, to `target` or any other primary. Gives that node."""
        source = self.primary(key)
        target = self.begin_move(key, target)
        self.move_keys(key, source, target)
        self.end_move(key, target)
        return target

    def begin_move(self, key: str, target: Redis | None = None) -> Redis:
        """The first step of `move_slot`: from now on, a key that the old node lacks gets `ASK`."""
        slot, source = str(self.slot(key)), self.primary(key)
        target = target or next(node for node in self.primaries() if node is not source)
        # After a failover, they may not know each other as primaries yet.
        until("an import", lambda: target.command("CLUSTER", "SETSLOT", slot, "IMPORTING", _id(source)))
        until("an export", lambda: source.command("CLUSTER", "SETSLOT", slot, "MIGRATING", _id(target)))
        return target

    def move_keys(self, key: str, source: Redis, target: Redis) -> None:
        """The second step: every key in the slot of `key` goes over."""
        login = f" AUTH {self.password}" if self.password else ""
        listing = ("--no-raw", "CLUSTER", "GETKEYSINSLOT", str(self.slot(key)), "100")
        # Quoted, because some keys have a NUL.
        while '"' in (found := source.command(*listing)):
            keys = " ".join(line[line.index('"') :] for line in found.splitlines())
            reply = source.commands(f'MIGRATE {target.host} {target.port} "" 0 10000{login} KEYS {keys}')
            if reply not in ("OK", "NOKEY"):
                raise ServerError(reply)

    def end_move(self, key: str, target: Redis) -> None:
        """The last step: the old node answers `MOVED`."""
        slot, others = str(self.slot(key)), [node for node in self.primaries() if node is not target]
        for node in (target, *others):
            node.command("CLUSTER", "SETSLOT", slot, "NODE", _id(target))

    def _running(self) -> Iterator[Redis]:
        return (node for node in self.nodes if node.pid is not None)

    def _form(self) -> None:
        for number, node in enumerate(self.nodes):
            node.command("CLUSTER", "SET-CONFIG-EPOCH", str(number + 1))
            # News travels at a pace that is set by the timeout.
            node.command(
                "CONFIG", "SET", "cluster-replica-no-failover", "yes", "cluster-node-timeout", "1000"
            )
        for number, node in enumerate(self.nodes[:3]):
            first, end = number * SLOTS // 3, (number + 1) * SLOTS // 3
            node.command("CLUSTER", "ADDSLOTSRANGE", str(first), str(end - 1))
        until("the nodes to meet", self._meet)
        for replica, primary in zip(self.nodes[3:], itertools.cycle(self.nodes[:3])):
            replica.command("CLUSTER", "REPLICATE", _id(primary))
        for primary in self.nodes[:3]:
            self._await_replicas(primary)
        until("the Cluster to form", lambda: all(map(self._is_ready, self.nodes)))
        for node in self.nodes:
            timeout = str(node.settings["cluster-node-timeout"])
            stays = "yes" if self._down_after is None else "no"
            node.command(
                "CONFIG", "SET", "cluster-node-timeout", timeout, "cluster-replica-no-failover", stays
            )
        until("the Cluster to serve", lambda: all(map(self._is_ready, self.nodes)))

    def _meet(self) -> bool:
        have_met = True
        for node in self.nodes:
            known = node.command("CLUSTER", "NODES")
            have_met &= "handshake" not in known
            for other in self.nodes:
                if f":{other.port}@" not in known and other is not node:
                    bus = str(other.settings["cluster-port"])
                    node.command("CLUSTER", "MEET", other.host, str(other.port), bus)
                    have_met = False
        return have_met

    def _is_ready(self, node: Redis) -> bool:
        known = node.command("CLUSTER", "NODES")
        knows_roles = known.count("slave") == len(self.nodes) - 3 and not re.search(r"\bfail\b", known)
        return knows_roles and "cluster_state:ok" in node.command("CLUSTER", "INFO")


def _id(node: Redis) -> str:
    return node.command("CLUSTER", "MYID")


def _claims(node: Redis) -> tuple[int, list[range]]:
    """A node's epoch, and the slots that it takes for its own."""
    own = next(line for line in node.command("CLUSTER", "NODES").splitlines() if "myself" in line).split()
    runs = [run.split("-") for run in own[8:] if not run.startswith("[")]
    return int(own[6]), [range(int(run[0]), int(run[-1]) + 1) for run in runs]


def _milliseconds(down_after: float | None) -> int:
    return _NEVER_MS if down_after is None else int(down_after * 1000)
