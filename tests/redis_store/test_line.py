"""The list beside a lock, in which its waiters stand."""

import re
from concurrent.futures import wait

import pytest

from support import Background, wait_until
from support.contents import count_entries
from support.doctor import doctor
from support.redis_nodes import node_at, primaries

EVERY_TOPOLOGY = pytest.mark.stores("redis", "redis_sentinel", "redis_cluster")


def line_of(store, name):
    """Its key, its entries and the milliseconds that it has left."""
    for address in primaries(store.base_url):
        with node_at(address) as node:
            for key in node.keys(f"{store.prefix}{name}\0line:*"):
                return key.decode(), node.lrange(key, 0, -1), node.pttl(key)
    return None, [], 0


def await_length(store, name, length):
    wait_until(lambda: len(line_of(store, name)[1]) == length)


@EVERY_TOPOLOGY
def test_waiters_stand_in_a_list_that_ends_with_the_last_of_them(store):
    def take_turn(number):
        with store.connect().lock("job"):
            turns.append(number)

    turns, waiters = [], []
    with store.connect().lock("job"):
        for number in range(4):
            waiters.append(Background(take_turn, number))
            await_length(store, "job", number + 1)
        key, entries, remaining_ms = line_of(store, "job")
        assert re.fullmatch(rf"{store.prefix}job\0line:\d+[0-9A-Za-z]{{2}}", key)
        assert all(re.fullmatch(rb"[0-9a-f-]{36}:\d+", entry) for entry in entries)
        assert 0 < remaining_ms <= 60_000
    for waiter in waiters:
        waiter.result()
    assert sorted(turns) == [0, 1, 2, 3]
    wait_until(lambda: count_entries(store) == 0)


@EVERY_TOPOLOGY
def test_waiters_that_die_or_give_up_leave_nothing_and_hold_nobody_up(store):
    with store.connect().lock("job"):
        doomed = store.worker()
        doomed.send("acquire", "job")
        await_length(store, "job", 1)
        with pytest.raises(TimeoutError):
            store.connect().lock("job", timeout=0.3).acquire()
        await_length(store, "job", 1)
        waiter = Background(store.connect().lock("job").acquire)
        await_length(store, "job", 2)
        doomed.kill()
    waiter.result().release()
    wait_until(lambda: count_entries(store) == 0)


@pytest.mark.stores("redis")
@pytest.mark.parametrize("denied", ["-@list", "-lrem", "resetchannels"])
def test_user_without_the_rights_for_a_line_gets_its_turn_and_joins_no_more(private, server, denied):
    def wait_for_a_turn():
        with private.connect().lock("job"):
            waiter = Background(client.lock("job").acquire)
            assert not wait([waiter], 0.4).done
        waiter.result().release()

    server.command("ACL", "SETUSER", "default", denied)
    client = private.connect()
    wait_for_a_turn()
    wait_until(lambda: server.command("ACL", "LOG"))
    server.command("CONFIG", "RESETSTAT")
    wait_for_a_turn()
    assert "rpush" not in server.command("INFO", "commandstats")
    assert doctor(private.url())[1]["rights"].startswith("warn waiters")
