"""Seeing who holds a lock, and breaking it."""

import os
import socket
import time

import pytest

import crosslock
from support import PATIENCE

from .checks import assert_free, assert_freed, assert_taken


def test_holder_tells_what_the_store_knows(store, name):
    observer = store.connect()
    metadata = "'\"\\ \r\n\x1b\u00e9\U0001f512 ".encode().ljust(4096, b"x").decode()
    assert observer.holder(name) is None
    with store.connect().lock(name, metadata=metadata):
        holder = observer.holder(name)
        assert holder.id
        assert (holder.name, holder.id) == (name, observer.holder(name).id)
        facts = {"host": socket.gethostname(), "pid": os.getpid(), "metadata": metadata}
        for field in facts.keys() & store.knows:
            assert getattr(holder, field) == facts[field]
        if "since" in store.knows:
            assert abs(holder.since.timestamp() - time.time()) < PATIENCE
    assert observer.holder(name) is None


def test_holders_lists_what_is_held_under_the_prefix(store, name):
    client, observer = store.connect(), store.connect()
    names = [name, f"{name}/child", ("\U0001f512" if store.lists_emoji else "é") + " ./" + "x" * 900]
    with client.lock_all(names), store.connect(lock_prefix=f"other-{store.prefix}").lock(name):
        keys = {observer.holder(each).key for each in names}
        listed = observer.holders()
        assert len(keys) == len(names)
        assert keys <= {holder.key for holder in listed}
        if "name" in store.knows:
            assert sorted(holder.name for holder in listed if holder.name) == sorted(names)
    assert not keys & {holder.key for holder in observer.holders()}


def test_force_release_says_what_it_broke(store, name):
    operator = store.connect()
    assert operator.force_release(name) is None
    held = store.connect().lock(name).acquire()
    holder = operator.holder(name)
    assert operator.force_release(name, holder_id=holder.id).id == holder.id
    assert_freed(operator, name)
    with pytest.raises(crosslock.LockLost):
        held.release()


def test_force_release_spares_a_holder_that_came_after_the_look(store, name):
    operator, first, second = store.connect(), store.connect(), store.connect()
    # Keeps the first client's connection from passing to the second behind a pooler.
    with first.lock(f"{name}-other"):
        with first.lock(name):
            seen = operator.holder(name)
        with second.lock(name) as held:
            with pytest.raises(crosslock.LockError, match="changed"):
                operator.force_release(name, holder_id=seen.id)
            held.fencing_token()


def test_force_release_takes_other_locks_along_only_when_told_to(store, name):
    client, operator = store.connect(), store.connect()
    held, other = client.lock(name).acquire(), client.lock(f"{name}-other").acquire()
    if store.sql:
        with pytest.raises(crosslock.LockError, match="whole.connection"):
            operator.force_release(name)
        assert_taken(operator, name)
    assert operator.force_release(name, whole_connection=True)
    with pytest.raises(crosslock.LockLost):
        held.release()
    if store.sql:
        assert other.wait_lost(PATIENCE)
    else:
        other.release()


@pytest.mark.stores(leases=True)
def test_force_release_breaks_a_lease(store, name):
    client = store.connect()
    leases = client.leases("owner", 30)
    leases.acquire(name)
    assert client.force_release(name).id == "owner"
    with pytest.raises(crosslock.LockLost):
        leases.renew(name)
    assert_free(client, name)
