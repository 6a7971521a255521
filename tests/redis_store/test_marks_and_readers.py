"""`once` and shared locks, beside redis-py and under an ACL."""

import time

import pytest

from contract.checks import assert_free
from support import Background, wait_until

from .checks import documented_rights

pytestmark = pytest.mark.stores("redis")


def test_readers_and_redis_py_exclude_each_other(store, db, name):
    reader, theirs = store.connect().lock(name, shared=True), db.lock(store.prefix + name, timeout=30)
    for held in [reader.acquire(), reader.acquire()]:
        assert not theirs.acquire(blocking=False)
        held.release()
    assert theirs.acquire(blocking=False)
    assert reader.try_acquire() is None
    theirs.release()
    reader.try_acquire().release()


def test_user_with_the_documented_rights_can_mark_and_share(private, server):
    server.command("ACL", "SETUSER", "app", "on", ">password", *documented_rights())
    app = private.at(f"redis://app:password@{server.address}")
    client, other = (app.connect(lock_prefix="locks:") for _ in range(2))

    work = client.once("job", 60)(lambda: "ran")
    assert [work(), work(), client.clear_once("job")] == ["ran", None, True]

    reader = client.lock("job", shared=True, ttl=1)
    first, second = reader.acquire(), reader.acquire()
    assert len(client.holders()) == 2
    writer = Background(other.lock("job").acquire)
    wait_until(lambda: "writers" in str(server.command("KEYS", "*")))
    assert reader.try_acquire() is None
    time.sleep(1)  # Only renewals keep them for so long.
    first.release()
    second.check()
    assert client.force_release("job")
    writer.result().release()
    assert_free(client, "job")
    assert "app" not in str(server.command("ACL", "LOG"))
