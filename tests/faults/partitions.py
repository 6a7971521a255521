"""Faults that separate the nodes of a cluster from each other, while clients still reach every node."""

import contextlib
import itertools
import time


@contextlib.contextmanager
def partition(injection, network, links):
    """Within `on_server`. The fault counts only if packets were dropped."""
    before = network.dropped()
    with network.cut(links):
        yield
    injection.fault.hit = injection.fault.hit and network.dropped() > before


def links_of(node, nodes):
    return [(node, other) for other in nodes if other is not node]


def all_links(nodes):
    return list(itertools.combinations(nodes, 2))


def for_a_while(network, pick_links, *, rejoin):
    def fault(injection):
        with injection.on_server():
            with partition(injection, network, pick_links(injection)):
                time.sleep(injection.duration())
            rejoin()

    return fault


def among_peers(network, nodes, *, rejoin, leader=None):
    """Where there is a `leader()`, the minority is a follower, and the one link leads to the leader."""

    def two_nodes(injection):
        first = leader() if leader else injection.rng.choice(nodes)
        return injection.rng.choice(links_of(first, nodes))

    picks = {
        "isolate minority": lambda injection: links_of(two_nodes(injection)[1], nodes),
        "isolate all": lambda _: all_links(nodes),
        "cut one link": lambda injection: [two_nodes(injection)],
    }
    return {kind: for_a_while(network, pick, rejoin=rejoin) for kind, pick in picks.items()}


def with_leader(network, nodes, leader, *, rejoin, title="leader"):
    """`leader(other_than=old)` waits for the successor of `old`."""

    def depose(injection):
        with injection.on_server():
            old = leader()
            with partition(injection, network, links_of(old, nodes)):
                leader(other_than=old)
                time.sleep(injection.duration() / 2)
            rejoin()

    return {f"isolate {title}": depose, **among_peers(network, nodes, rejoin=rejoin, leader=leader)}
