"""Lost replies, lost sessions and restarts."""

import json
import time

import pytest

from contract.checks import assert_free, assert_freed, assert_rising, assert_taken
from crosslock import LockLost, LockTimeout
from support import PATIENCE, Background, wait_until

from .nodes import base_of, kazoo_at, node_of

TRAPS = ["cut-after-request", "swallow-reply"]


@pytest.fixture
def private(zookeeper, private_server):
    private_server.start()
    return zookeeper.at(private_server.url)


def sessions(kazoo, store):
    return {
        child for child in kazoo.get_children(f"{base_of(store.base_url)}/.crosslock") if "session" in child
    }


def write_as_jfix(kazoo, path, year, metadata=""):
    """A lock that was renewed once, and so has the version of a new one of crosslock's."""
    body = {"uuid": "u", "expirationTimestamp": f"{year}-01-01T00:00:00.000Z", "metadata": metadata}
    kazoo.set(kazoo.create(path), json.dumps(body).encode())


@pytest.mark.parametrize("trap", TRAPS)
def test_a_create_whose_reply_is_lost_is_recognised_as_its_own(zookeeper, kazoo, name, trap):
    route = zookeeper.proxied()
    client = route.connected()
    route.fault(f"{trap} 0 expirationTimestamp")
    with client.lock(name, timeout=PATIENCE, ttl=600):
        assert route.fault("count traps") == 0
        assert_taken(zookeeper.connect(), name)
    assert not kazoo.exists(node_of(zookeeper, name))


def test_a_create_that_is_held_up_until_after_the_release_takes_nothing(zookeeper, kazoo, name):
    route = zookeeper.proxied()
    client = route.connected()
    route.fault("strand")
    client.lock(name, timeout=PATIENCE, ttl=600).acquire().release()
    answered = route.fault("count bytes down")
    route.fault("heal")
    wait_until(lambda: route.fault("count bytes down") > answered or route.fault("count open") == 1)
    time.sleep(0.3)
    assert not kazoo.exists(node_of(zookeeper, name))


@pytest.mark.parametrize("successor", ["crosslock", "jfix"])
def test_a_repeated_release_spares_a_successor_with_the_same_version(zookeeper, kazoo, name, successor):
    route, path = zookeeper.proxied(), node_of(zookeeper, name)
    held = route.connect().lock(name, ttl=600).acquire()
    version = kazoo.exists(path).version
    route.fault("silence down")
    release = Background(held.release)
    wait_until(lambda: not kazoo.exists(path))
    if successor == "crosslock":
        kept = zookeeper.connect().lock(name, ttl=600).acquire()
    else:
        write_as_jfix(kazoo, path, 2999)
    before = kazoo.get(path)
    assert before[1].version == version
    connections = route.fault("count connections")
    route.fault("reset")
    route.fault("heal")
    release.result()
    wait_until(lambda: route.fault("count connections") > connections)
    time.sleep(0.5)
    assert kazoo.get(path) == before
    if successor == "crosslock":
        kept.release()


@pytest.mark.parametrize(("successor", "is_answered"), [("crosslock", True), ("jfix", True), ("jfix", False)])
def test_a_late_takeover_is_not_granted_over_a_new_lock_with_the_same_version(
    zookeeper, kazoo, name, successor, is_answered
):
    route, path, rival = zookeeper.proxied(), node_of(zookeeper, name), zookeeper.connected()
    client, size = route.connected(connect_timeout=60), 20_000
    write_as_jfix(kazoo, path, 2020, "m" * size)
    received = route.fault("count bytes down")
    route.fault("delay up 500ms")
    if not is_answered:
        # The first write expects no node, and the second is the takeover.
        route.fault("cut-after-request 1 expirationTimestamp")
    attempt = Background(client.lock(name).try_acquire)
    # It has read that the lock is expired.
    wait_until(lambda: route.fault("count bytes down") > received + size)
    route.fault("silence up")
    kazoo.delete(path)
    kept = rival.lock(name).acquire() if successor == "crosslock" else write_as_jfix(kazoo, path, 2999)
    assert kazoo.exists(path).version == 1
    route.fault("heal")
    assert attempt.result() is None
    assert route.fault("count traps") == 0
    assert_taken(zookeeper.connect(), name)
    if kept:
        kept.release()


def test_a_release_during_an_outage_is_repeated_until_the_node_is_gone(zookeeper, name):
    route, rival = zookeeper.proxied(), zookeeper.connect()
    held = route.connect().lock(name, ttl=600).acquire()
    route.proxy.close()
    held.release()
    assert_taken(rival, name)
    route.proxy.reopen()
    assert_freed(rival, name)


def test_a_waiter_that_loses_its_connection_leaves_the_holders_node_alone(zookeeper, kazoo, name):
    route = zookeeper.proxied()
    waiter = route.connected()
    with zookeeper.connect().lock(name, ttl=600):
        before = kazoo.get(node_of(zookeeper, name))
        route.fault("cut-after-request 0 expirationTimestamp")
        with pytest.raises(LockTimeout):
            waiter.lock(name, timeout=2).acquire()
        waiter.close()
        assert (route.fault("count traps"), kazoo.get(node_of(zookeeper, name))) == (0, before)


def test_a_cut_off_holder_is_lost_before_a_rival_is_granted_though_its_session_lives(zookeeper, kazoo, name):
    route, rival = zookeeper.proxied(), zookeeper.connected()
    held = route.connect().lock(name, ttl=2).acquire()
    route.proxy.freeze()
    with rival.lock(name, timeout=PATIENCE):
        assert held.lost
        route.proxy.unfreeze()
        with pytest.raises(LockLost):
            held.release()


def test_a_hold_survives_the_end_of_its_session_in_an_outage_of_a_third_of_its_ttl(private, name):
    route, ttl = private.proxied(), 6
    with kazoo_at(private.base_url) as kazoo, route.connect().lock(name, ttl=ttl) as held:
        token, first_sessions = held.fencing_token(), sessions(kazoo, private)
        assert first_sessions
        route.proxy.freeze()
        time.sleep(ttl / 3)
        wait_until(lambda: not sessions(kazoo, private) & first_sessions)
        route.proxy.unfreeze()
        assert not held.wait_lost(ttl)
        assert_taken(private.connect(), name)
        assert held.fencing_token() == token


def test_a_waiter_is_woken_by_a_watch_also_after_a_new_session(private, private_server, name):
    def is_watched():
        paths = private_server.command("wchp").splitlines()
        return any("/.crosslock/lock-" in path and name in path for path in paths)

    route = private.proxied()
    with private.connect().lock(name):
        waiter = Background(route.connect().lock(name).acquire)
        wait_until(is_watched)
        route.proxy.close()
        wait_until(lambda: not is_watched())
        route.proxy.reopen()
        wait_until(is_watched)
    waiter.result().release()


def test_holds_leases_and_the_order_of_tokens_survive_a_crash(private, private_server, name):
    client, tokens = private.connect(connect_timeout=60), []

    def draw():
        with client.lock("fenced") as held:
            tokens.append(held.fencing_token())

    leases = client.leases("owner", 600)
    leases.acquire("leased")
    with client.lock(name, ttl=600) as held:
        draw()
        draw()
        private_server.kill()
        private_server.start()
        draw()
        tokens.append(held.fencing_token())
        assert_taken(private.connect(), name)
    leases.release("leased")
    assert_free(client, name)
    assert_rising(tokens)
