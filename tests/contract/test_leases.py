"""Leases: locks of a named owner that are renewed only on request. The vectors are LACK's."""

import time

import pytest

import crosslock
from support import PATIENCE, in_parallel, run_python, stopwatch, wait_until

from .checks import assert_free, assert_taken

with_leases = pytest.mark.stores(leases=True)


def acquired(leases, name):
    try:
        leases.acquire(name)
    except crosslock.LockTimeout:
        return False
    return True


@pytest.mark.stores(leases=False)
def test_leases_are_unsupported_where_a_lock_ends_with_its_holder(store, name):
    with pytest.raises(crosslock.Unsupported):
        store.connect().leases("a", 30).acquire(name)


@with_leases
def test_owner_cannot_acquire_twice_but_can_claim_twice(store, name):
    a, b = store.connect().leases("a", 30), store.connect().leases("b", 30)
    a.claim(name)
    a.claim(name)
    assert not acquired(a, name)
    assert not acquired(b, name)
    with pytest.raises(crosslock.LockTimeout, match='"a" holds it'):
        b.claim(name)
    a.release(name)
    assert acquired(b, name)
    b.release(name)


@with_leases
def test_only_the_owner_of_a_live_lease_can_renew_or_release_it(store, name):
    client = store.connect()
    a, b = client.leases("a", 30), client.leases("b", 30)

    def assert_not_theirs(leases):
        for call in (leases.renew, leases.release):
            with pytest.raises(crosslock.LockLost):
                call(name)

    assert_not_theirs(a)
    a.acquire(name)
    assert_not_theirs(b)
    a.renew(name)
    a.release(name)
    assert_not_theirs(a)
    assert_free(client, name)


@with_leases
def test_leases_and_locks_exclude_each_other(store, name):
    client = store.connect()
    leases = client.leases('o\'wner "\u00e9"\n', 30)
    with client.lock(name):
        assert not acquired(leases, name)
        with pytest.raises(crosslock.LockLost):
            leases.release(name)
    leases.acquire(name)
    assert_taken(client, name)
    assert client.holder(name).id == leases.owner
    leases.release(name)
    assert_free(client, name)


@with_leases
def test_one_of_many_contenders_gets_the_lease(store, name):
    clients = [store.connected() for _ in range(2)]
    contenders = [clients[number % 2].leases(f"owner-{number}", 30) for number in range(8)]
    results = in_parallel(lambda leases: acquired(leases, name), contenders)
    assert results.count(True) == 1
    contenders[results.index(True)].release(name)


@with_leases
def test_lease_lasts_a_ttl_from_its_last_renewal_and_then_cannot_be_renewed(store, name):
    ttl = max(store.short_ttl, 3)
    a, b = store.connected().leases("a", ttl), store.connected().leases("b", ttl)

    def runs_out(renewal):
        lease, elapsed = f"{name}-{renewal}", stopwatch()
        a.acquire(lease)
        if renewal:
            time.sleep(2)
            elapsed = stopwatch()
            getattr(a, renewal)(lease)
        answered = elapsed()
        wait_until(lambda: acquired(b, lease), ttl + PATIENCE, every=0.1)
        assert ttl <= elapsed() < answered + ttl + store.lateness
        with pytest.raises(crosslock.LockLost):
            a.release(lease)
        b.release(lease)

    def lapses_with_no_rival():
        a.acquire(name)
        time.sleep(ttl + store.lateness)
        for call in (a.renew, a.release):
            with pytest.raises(crosslock.LockLost):
                call(name)
        a.claim(name)
        a.release(name)

    cases = [lambda how=how: runs_out(how) for how in (None, "renew", "claim")]
    in_parallel(lambda case: case(), [*cases, lapses_with_no_rival])


@pytest.mark.stores(leases=True, shared=True)
def test_lease_outlives_its_process_and_is_released_in_another(store, name):
    program = "import crosslock, sys; crosslock.leases('job-7', 30).acquire(sys.argv[1])"
    run_python(program, store.url(), name)
    client = store.connect()
    assert_taken(client, name)
    client.leases("job-7", 30).renew(name)
    client.leases("job-7", 30).release(name)
    assert_free(client, name)


@pytest.mark.stores(leases=True, networked=True)
def test_lease_whose_reply_is_lost_is_not_busy_with_itself(store, name):
    def lose_a_reply(spared):
        route, lease = store.proxied(), f"{name}-{spared}"
        leases = route.connected().leases("a", 30)
        for call in (leases.acquire, leases.renew, leases.release):
            route.fault(f"cut-after-request {spared}")
            call(lease)
            assert spared or route.fault("count traps") == 0
        assert_free(store.connect(), lease)

    in_parallel(lose_a_reply, range(3))


@with_leases
def test_lease_that_the_store_cannot_keep_is_refused(store):
    too_long = (store.longest_ttl or 7 * 24 * 3600) + 1
    for owner, ttl in [("", 30), ("a", 0), ("a", too_long)]:
        with pytest.raises(crosslock.ConfigError):
            store.connect().leases(owner, ttl)
