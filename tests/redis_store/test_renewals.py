"""Renewing many holds with one request."""

import time

import pytest

from support import wait_until

pytestmark = pytest.mark.stores("redis")


def test_many_holds_stay_valid_with_few_requests(private, server):
    with private.connect().lock_all([f"job-{number}" for number in range(600)], ttl=2) as held:
        server.command("CONFIG", "RESETSTAT")
        time.sleep(2.5)
        held.check()
        lines = (line.split(":calls=") for line in server.command("INFO", "commandstats").split()[2:])
        calls = {command: int(rest.split(",")[0]) for command, rest in lines}
    assert calls["cmdstat_pexpire"] > 20 * calls["cmdstat_eval"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda db, key: db.delete(key),
        lambda db, key: db.set(key, "another holder", px=60_000),
        lambda db, key: db.pipeline().delete(key).zadd(key, {"another holder": 1}).expire(key, 60).execute(),
    ],
    ids=["deleted", "taken", "of another type"],
)
def test_loss_in_a_batch_is_that_holds_alone(store, db, spoil):
    client, key = store.connect(), f"{store.prefix}job-3"
    holds = [client.lock(f"job-{number}", ttl=2).acquire() for number in range(8)]
    reader = client.lock("read", ttl=2, shared=True).acquire()
    spoil(db, key)
    wait_until(lambda: holds[3].lost)
    time.sleep(2)
    assert [held.name for held in [*holds, reader] if held.lost] == ["job-3"]
    assert not 0 <= db.pttl(key) < 10_000
