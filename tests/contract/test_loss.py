"""A hold lasts while it can be vouched for, and says so when it no longer can."""

import threading
import time

import pytest

import crosslock
from support import PATIENCE, Background, in_parallel, stopwatch, wait_until

from .checks import assert_free, assert_freed, assert_taken

# What a busy machine may add to a promised time.
SLACK = 0.5


def succeed(rival, name, predecessor):
    """Wait for the lock, and make sure that the earlier holder knew of its loss by then."""
    held = rival.lock(name, timeout=3 * predecessor.ttl + PATIENCE).acquire()
    assert predecessor.lost, "two valid holders"
    return held


def test_ttl_in_force_is_the_one_asked_for_within_the_limits_of_the_store(store, name):
    def in_force(client, **options):
        with client.lock(name, **options) as held:
            return held.ttl

    client = store.connect(ttl="20s")
    assert in_force(store.connect()) == 30
    assert in_force(client) == 20
    assert in_force(client, ttl=40) == 40
    assert 1.5 <= in_force(client, ttl=1.5) <= store.short_ttl
    assert in_force(client, ttl=3600) == (store.longest_ttl or 3600)


@pytest.mark.stores(networked=False)
def test_idle_hold_outlives_its_ttl(store, name):
    with store.connect().lock(name, ttl=1) as held:
        assert not held.wait_lost(2.5)
        assert_taken(store.connect(), name)


@pytest.mark.stores(networked=True)
def test_holds_outlive_their_ttl_through_an_outage_of_a_third_of_it(store, name):
    ttl, rival = max(store.short_ttl, 6), store.connect()

    def survive(outage):
        route, names = store.proxied(), [f"{name}-{outage}-{number}" for number in range(2)]
        with route.connected().lock_all(names, ttl=ttl) as held:
            # Just before the first renewal, when an outage costs most.
            time.sleep(ttl / 4)
            if outage == "closed":
                route.proxy.close()
            elif outage != "none":
                route.fault(outage)
            time.sleep(ttl / 3)
            route.proxy.reopen()
            route.proxy.unfreeze()
            assert not held.wait_lost(ttl * 0.8)
            for each in names:
                assert_taken(rival, each)

    # A lease does not depend on its connection, so that may also break, or hang for good.
    broken = [] if store.ends_with_holder else ["closed", "reset", "strand", "swallow-reply"]
    in_parallel(survive, ["none", "silence both", "silence down", *broken])


@pytest.mark.stores(networked=True)
def test_holder_cut_off_in_silence_is_lost_for_good_before_a_rival_can_acquire(store, name):
    def give_way(way):
        route, lock, rival = store.proxied(), f"{name}-{way}", store.connected()
        held = route.connect().lock(lock, ttl=store.short_ttl).acquire()
        token, told = held.fencing_token(), threading.Event()
        held.on_lost(lambda *_: told.set())
        route.fault(f"silence {way}")
        if way == "down":
            # Its renewals arrive, though it cannot know that. They must stop with the loss.
            assert held.wait_lost(held.ttl + SLACK)
        with succeed(rival, lock, held) as successor:
            assert told.wait(PATIENCE)
            route.fault("heal")
            assert successor.fencing_token() > token
            with pytest.raises(crosslock.LockLost) as loss:
                held.release()
            assert loss.value.name == lock
            held.release()
            assert held.lost
            assert_taken(route.connect(), lock)

    in_parallel(give_way, ["both", "up", "down"])


@pytest.mark.stores(networked=True)
def test_lapsed_hold_is_not_brought_back_and_the_next_one_is_renewed(store, name):
    route, rival = store.proxied(), store.connect()
    lock = route.connect().lock(name, ttl=store.short_ttl)
    held = lock.acquire()
    route.proxy.freeze()
    assert held.wait_lost(held.ttl + SLACK)
    wait_until(lambda: rival.holder(name) is None)
    # Now the renewals that were held up arrive.
    route.proxy.unfreeze()
    if store.renews_late:
        # The release comes right behind them, and far sooner than another ttl and its lateness.
        time.sleep(0.5)
        wait_until(lambda: rival.holder(name) is None, timeout=held.ttl)
    for _ in range(10):
        assert rival.holder(name) is None
        time.sleep(0.05)
    with pytest.raises(crosslock.LockLost):
        held.check()

    with lock as again:
        assert not again.wait_lost(again.ttl + 0.2)
        with pytest.raises(crosslock.LockLost):
            held.release()
        assert_taken(rival, name)


@pytest.mark.stores(networked=True)
def test_slow_grant_is_valid_from_its_request_and_never_handed_out_expired(store, name):
    ttl, delay = max(store.short_ttl, 3), 0.6

    def granted_but_not_told(lock, then):
        route, rival = store.proxied(), store.connected()
        client = route.connect(connect_timeout=120, ttl=ttl)
        # Leaves no first-time work for the slow network.
        assert_free(client, lock)
        # Look-ups have a connection of their own on SQL stores, and its login could outlast the delay.
        assert rival.holder(lock) is None
        route.fault(f"delay down {delay}")
        acquiring = Background(client.lock(lock).acquire)
        wait_until(lambda: rival.holder(lock))
        route.fault(then)
        return route, rival, acquiring

    def reply_is_late():
        lock = f"{name}-late"
        _, rival, acquiring = granted_but_not_told(lock, "silence up")
        with rival.lock(lock, timeout=ttl + PATIENCE):
            assert not acquiring.done() or acquiring.result().lost, "two valid holders"

    def reply_is_too_late():
        lock = f"{name}-expired"
        route, rival, acquiring = granted_but_not_told(lock, "silence both")
        with rival.lock(lock, timeout=ttl + PATIENCE):
            route.fault("heal")
            time.sleep(1)
            assert not acquiring.done(), "an expired grant was handed out"
        acquiring.result().release()

    in_parallel(lambda case: case(), [reply_is_late, reply_is_too_late])


def test_release_that_meets_a_renewal_is_clean(store, name):
    route = store.proxied() if store.networked else store
    client, ttl = route.connected(), max(store.short_ttl, 3)
    holds = [client.lock(f"{name}-{number}", ttl=ttl).acquire() for number in range(20)]
    losses = []
    if store.networked:
        route.fault("delay both 40ms")

    def release_around_the_first_renewal(number):
        holds[number].on_lost(lambda *_: losses.append(number))
        time.sleep(ttl * (0.15 + number / 100))
        holds[number].release()
        assert not holds[number].wait_lost(0)

    in_parallel(release_around_the_first_renewal, range(len(holds)))
    time.sleep(0.3)
    rival = store.connect()
    assert (losses, [held for held in holds if held.lost]) == ([], [])
    assert [held for held in holds if rival.holder(held.name)] == []


def test_forced_release_is_noticed_and_the_old_holder_leaves_its_successor_alone(store, name):
    # A long ttl on SQL stores, whose promise does not depend on it.
    held = store.connect().lock(name, ttl=30 if store.sql or store.rows else store.short_ttl).acquire()
    rival = store.connect()
    assert rival.force_release(name)
    assert held.wait_lost((1.5 if store.sql or store.rows else held.ttl / 3) + SLACK)
    with rival.lock(name):
        with pytest.raises(crosslock.LockLost), held:
            pass
        held.release()
        assert_taken(store.connect(), name)


def test_release_reports_a_loss_that_no_renewal_has_found_yet(store, name):
    held, rival = store.connect().lock(name).acquire(), store.connect()
    rival.force_release(name)
    with rival.lock(name):
        with pytest.raises(crosslock.LockLost):
            held.release()
        assert_taken(store.connect(), name)


@pytest.mark.stores(sql=True)
def test_broken_connection_is_a_loss_within_a_second_and_a_half(store, name):
    route = store.proxied()
    held = route.connect().lock(name).acquire()
    route.fault("reset")
    assert held.wait_lost(1.5 + SLACK)
    assert_freed(store.connect(), name)


def test_second_release_leaves_the_next_hold_alone(store, name):
    client = store.connect()
    first = client.lock(name).acquire()
    first.release()
    with client.lock(name):
        first.release()
        assert_taken(store.connect(), name)


def test_hold_past_max_hold_is_lost_but_kept_until_its_block_ends(store, name):
    client, rival = store.connected(), store.connected()
    elapsed = stopwatch()
    held = client.lock(name, max_hold=0.5).acquire()
    assert held.wait_lost(PATIENCE)
    assert elapsed() >= 0.5
    assert_taken(rival, name)
    with pytest.raises(crosslock.LockLost, match="max_hold"):
        held.release()
    assert_free(rival, name)


def test_block_that_never_ends_gives_way_a_ttl_after_max_hold(store, name):
    client, rival = store.connected(), store.connected()
    elapsed = stopwatch()
    held = client.lock(name, max_hold=0.2, ttl=store.short_ttl).acquire()
    succeed(rival, name, held).release()
    assert elapsed() >= 0.2 + held.ttl


def test_set_max_hold_moves_the_end_either_way_but_revives_nothing(store, name):
    held = store.connected().lock(name, max_hold=0.5).acquire()
    held.set_max_hold(60)
    assert not held.wait_lost(0.7)
    held.set_max_hold(0.05)
    assert held.wait_lost(PATIENCE)
    with pytest.raises(crosslock.LockLost):
        held.set_max_hold(60)


def test_leaving_a_lost_block_raises_unless_the_body_raised_first(store, name):
    lock = store.connect().lock(name, max_hold=0.05)

    def body(failure=None):
        with lock as held:
            assert held.wait_lost(PATIENCE)
            if failure:
                raise failure

    with pytest.raises(crosslock.LockLost):
        body()
    with pytest.raises(KeyError):
        body(KeyError())
    assert_free(store.connect(), name)
