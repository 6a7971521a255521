"""Redis under Sentinel and as a Cluster: their failovers, partitions and moves of slots."""

import binascii
import contextlib
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import crosslock
import servers
from servers.cluster import until
from servers.redis_topologies import SLOTS

from .checker import ROUND_TRIP
from .history import CutOff
from .injection import NoTarget
from .partitions import all_links, for_a_while, links_of, partition
from .plan import ELECTION, LONG_NAMES, ONCE_NAMES, SHARED_NAMES

# Shorter than `ttl`, so that holds are still valid when their primary has been replaced.
DOWN_AFTER = 1
FENCE_KEY = "crosslock:fence"


class Sentinel(servers.RedisSentinel):
    def __init__(self):
        super().__init__(down_after=DOWN_AFTER)

    def start(self):
        super().start()
        # An old primary is then made a replica after 2 to 3 s. By default that takes up to 20 s.
        for sentinel in self.sentinels:
            sentinel.command("SENTINEL", "DEBUG", "INFO-PERIOD", "1000", "PUBLISH-PERIOD", "500")

    @property
    def announcers(self):
        return self.sentinels

    def primary_of(self, _key):
        return self.primary()

    def hand_over(self, _key):
        self.failover()

    def await_successor(self, old, _replicas):
        self.successor(old)

    def is_whole(self):
        primary = self.primary()
        views = [sentinel.command("SENTINEL", "REPLICAS", "main").splitlines() for sentinel in self.sentinels]
        is_known = all(primary.address not in view and view.count("ok") == self._replicas for view in views)
        states = "".join(sentinel.command("SENTINEL", "MASTER", "main") for sentinel in self.sentinels)
        is_calm = not re.search("s_down|o_down|failover_in_progress", states)
        return is_known and is_calm and len(self.replicas_of(primary)) == self._replicas


class Cluster(servers.RedisCluster):
    def __init__(self):
        super().__init__(down_after=DOWN_AFTER)

    @property
    def announcers(self):
        return self.nodes

    def slot(self, key):
        """A mark's key has a NUL, which cannot be an argument of `redis-cli`."""
        return binascii.crc_hqx(key.encode(), 0) % SLOTS

    def primary_of(self, key):
        return self.primary(key)

    def hand_over(self, key):
        self.failover(key)

    def await_successor(self, _old, replicas):
        until("a new primary", lambda: any(node.command("ROLE").startswith("master") for node in replicas))

    def is_whole(self):
        has_replicas = all(len(self.replicas_of(node)) == self._replicas for node in self.primaries())
        return has_replicas and all(map(self._is_ready, self.nodes))


def _holder_and_name(injection):
    """A client with a long lock or the leadership, which it means to keep through a failover."""
    state, names = injection.state, (*LONG_NAMES, ELECTION)

    def find():
        for client in injection.rng.sample(state.clients, len(state.clients)):
            for hold in state.open_holds(client):
                is_held = hold.name in names and hold.valid_until and not (hold.lost or hold.release)
                if is_held and client.planned_end(hold) > time.monotonic() + 1.6 * injection.ttl:
                    return client, hold.name

    if found := state.wait_for(find, 5 * injection.ttl):
        return found
    raise NoTarget


def _failover(act, deployment, drops, injection):
    """`act` has the primary of a held lock replaced. The fault lasts until that one is a replica."""
    with injection.on_server(alone=True):
        client, name = _holder_and_name(injection)
        old = deployment.primary_of(name)
        replaced = partial(deployment.await_successor, old, deployment.replicas_of(old))
        # A holder that hears nothing from the old primary has only its ttl to go by.
        dropping = injection.dropping(notice=injection.ttl, forgets=True, splits=True)
        with dropping if drops else contextlib.nullcontext():
            act(deployment, injection, old=old, replaced=replaced, client=client, name=name, drops=drops)
            # For the clients to hear of it. A sentinel's old primary takes writes for longer.
            time.sleep(ROUND_TRIP)
        old.start()
        until("the old primary to rejoin", deployment.is_whole)


def _kill(_deployment, _injection, *, old, replaced, **_):
    old.kill()
    replaced()


def _pause(_deployment, _injection, *, old, replaced, **_):
    old.freeze()
    replaced()
    old.thaw()


def _hand_over(deployment, _injection, *, name, **_):
    deployment.hand_over(name)


@contextlib.contextmanager
def _probing(url, name):
    """Keeps taking free names in the slot of `name`. A client's own tasks soon all wait for other shards."""
    grants, is_over = [], threading.Event()

    def take():
        asked = time.monotonic()
        lock = probe.lock(f"{{{name}}}{time.time_ns()}", timeout=0)
        with contextlib.suppress(crosslock.StoreError, crosslock.LockLost), lock:
            grants.append((asked, time.monotonic()))

    def keep_taking():
        while not is_over.wait(0.05):
            take()

    with crosslock.connect(url) as probe, ThreadPoolExecutor(1) as pool:
        take()
        if not grants:
            raise NoTarget
        taking = pool.submit(keep_taking)
        try:
            yield grants
        finally:
            is_over.set()
        taking.result()


def _isolate(network, deployment, injection, *, old, replaced, **_):
    with partition(injection, network, links_of(old, deployment.nodes)):
        replaced()
        time.sleep(injection.duration() / 2)


def _isolate_all(network, deployment, injection, **_):
    """Every node is taken for dead, so a failover may follow once they are back in touch."""
    with partition(injection, network, all_links(deployment.nodes)):
        time.sleep(injection.duration())
    until("the nodes to agree", deployment.is_whole)


def _cut_off(network, deployment, injection, *, old, replaced, client, name, drops):
    """`client` reaches only the old primary, and everyone else reaches everything else."""
    severed = [
        proxy
        for each in injection.state.clients
        for address, proxy in each.proxy_to.items()
        if (each is client) != (address == old.address)
    ]
    links = links_of(old, deployment.nodes)
    with _probing(client.url, name) as probes, partition(injection, network, links):
        for proxy in severed:
            proxy.freeze()
        start = time.monotonic()
        replaced()
        promoted = time.monotonic()
        time.sleep(3 * injection.ttl)
        cut = CutOff(client.name, start, promoted, time.monotonic(), drops, probes)
        injection.state.history.cut_offs.append(cut)
        for proxy in severed:
            proxy.unfreeze()


def _long_name_in_use(injection):
    state = injection.state
    holds = (hold for client in list(state.clients) for hold in state.open_holds(client))
    if names := [hold.name for hold in holds if hold.name in LONG_NAMES and hold.granted]:
        return injection.rng.choice(names)
    raise NoTarget


def _move_slot(pick, cluster, injection):
    """It stops half-way twice: before the keys have moved, and before the slot has."""
    with injection.on_server():
        key = pick(injection)
        source = cluster.primary(key)
        target = injection.rng.choice([node for node in cluster.primaries() if node is not source])
        cluster.begin_move(key, target)
        time.sleep(injection.duration() / 2)
        cluster.move_keys(key, source, target)
        time.sleep(injection.duration() / 2)
        cluster.end_move(key, target)


_MOVES = {
    "move held slot": _long_name_in_use,
    "move fence slot": lambda _: FENCE_KEY,
    "move shared slot": lambda injection: injection.rng.choice(SHARED_NAMES),
    "move leader slot": lambda _: ELECTION,
    "move mark slot": lambda injection: f"{injection.rng.choice(list(ONCE_NAMES))}\0once",
}


def faults_of(deployment, network, *, drops):
    """With `drops`, a failover excuses what it causes. Moving a slot or cutting a replica off never does."""

    def primary_and_replica(injection):
        primary = deployment.primary_of(injection.rng.choice(LONG_NAMES))
        return primary, injection.rng.choice(deployment.replicas_of(primary))

    failovers = {
        "kill primary": _kill,
        "pause primary": _pause,
        "hand over": _hand_over,
        "cut off primary": partial(_cut_off, network),
        "isolate primary": partial(_isolate, network),
        "isolate all": partial(_isolate_all, network),
    }
    cuts = {
        "isolate minority": lambda injection: links_of(primary_and_replica(injection)[1], deployment.nodes),
        "cut one link": lambda injection: [primary_and_replica(injection)],
    }
    rejoin = partial(until, "the replica to rejoin", deployment.is_whole)
    faults = {kind: partial(_failover, act, deployment, drops) for kind, act in failovers.items()}
    faults |= {kind: for_a_while(network, pick, rejoin=rejoin) for kind, pick in cuts.items()}
    if isinstance(deployment, Cluster):
        faults |= {kind: partial(_move_slot, pick, deployment) for kind, pick in _MOVES.items()}
    return faults
