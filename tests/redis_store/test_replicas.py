"""`?replicas=N`: nothing counts that the replicas do not have."""

import pytest

import servers
from contract.checks import assert_free, assert_freed, assert_rising
from crosslock import LockLost, StoreError
from support import in_parallel, wait_until
from support.doctor import doctor
from support.redis_nodes import node_at

from .checks import draw, refusal

pytestmark = pytest.mark.stores("redis_sentinel")


@pytest.fixture
def group():
    with servers.RedisSentinel() as group:
        yield group


@pytest.fixture
def private(store, group):
    return store.at(group.url)


def test_no_grant_counts_while_a_replica_is_frozen_and_none_is_left_behind(private, group):
    def refused(take):
        with pytest.raises(StoreError, match=r"only 1 replica.* replicas=2") as raised:
            take(private.connect(replicas=2, connect_timeout=3))
        assert raised.value.retryable

    assert_free(private.connect(replicas=2), "job")
    group.servers[1].freeze()
    takes = [
        lambda client: client.lock("tried").try_acquire(),
        lambda client: client.lock("awaited").acquire(),
        lambda client: client.lock("read", shared=True).try_acquire(),
        lambda client: client.leases("owner", 30).acquire("leased"),
    ]
    in_parallel(refused, takes)
    wait_until(lambda: not group.servers[0].command("KEYS", "*"))
    assert_free(private.connect(replicas=1), "job")
    group.servers[1].thaw()
    private.connect(replicas=2).lock("job").acquire().release()


def test_no_renewal_token_or_mark_counts_while_a_replica_is_frozen(private, group):
    fencing, marking = (private.connect(replicas=2, connect_timeout=2) for _ in range(2))
    short = private.connect(replicas=2).lock("short", ttl=3).acquire()
    long = fencing.lock("long").acquire()
    with pytest.raises(StoreError, match="replicas=2"), marking.once("work", 60) as first:
        assert first
        group.servers[1].freeze()
    with pytest.raises(StoreError, match="replicas=2"):
        long.fencing_token()
    assert short.wait_lost(3)
    with pytest.raises(LockLost):
        short.release()
    wait_until(lambda: group.servers[0].command("EXISTS", f"{private.prefix}short") == "0")
    group.servers[1].thaw()
    assert long.fencing_token() > 0
    long.release()


def test_every_replica_has_a_lock_by_the_time_that_it_is_granted(private, group):
    client = private.connect(replicas=2)

    def take(number):
        for _ in range(10):
            with client.lock(f"job-{number}"):
                assert all(replica.exists(f"{private.prefix}job-{number}") for replica in replicas)

    with node_at(group.servers[1].address) as one, node_at(group.servers[2].address) as other:
        replicas = (one, other)
        in_parallel(take, range(8))


def test_deposed_primary_grants_nothing_even_to_a_client_that_knows_no_sentinel(store):
    with servers.RedisSentinel(replicas=1) as group:
        direct = store.at(group.primary().url).connect(replicas=1)
        before = draw(direct)
        held = direct.lock("held", ttl=3).acquire()
        group.failover()
        with pytest.raises(StoreError, match="only 0 replica"):
            direct.lock("job").try_acquire()
        with store.at(group.url).connect().lock("held") as successor:
            assert held.lost
            assert_rising([before, successor.fencing_token()])


def test_doctor_says_whether_a_failover_can_lose_locks(store):
    (code, none), (_, some), (_, every) = (doctor(store.url(replicas=count)) for count in (None, 1, 2))
    assert code == 0
    for report in (none, some):
        assert report["replica"].startswith("warn")
        assert "can lose locks that are held, unless the URL has replicas=2" in report["replica"]
    assert every["replica"] == "ok all 2 replica(s) confirm each write, so a failover loses no lock"
    code, report = doctor(store.url(replicas=3, connect_timeout=1))
    assert (code, report["replicas"][:4]) == (69, "FAIL")


def test_user_who_may_not_wait_is_told_so_and_holds_nothing(private, group):
    group.servers[0].command("ACL", "SETUSER", "default", "-wait")
    assert "replicas=1 needs WAIT" in refusal(private.connect(replicas=1))
    assert_freed(private.connect(), "job")
