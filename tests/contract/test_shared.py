"""Any number of readers, or one writer."""

import asyncio
import os
import threading
import time

import pytest

import crosslock
from support import LANGUAGES, PATIENCE, Background, in_parallel, stopwatch, wait_until

from .checks import Occupancy, assert_free, assert_freed, assert_rising, assert_taken

with_readers = pytest.mark.stores(readers=True)


def can_read(client, name):
    held = client.lock(name, shared=True).try_acquire()
    return held is not None and held.release() is None


def readers_of(client, name):
    key = (holder := client.holder(name)) and holder.key
    return [holder for holder in client.holders() if holder.key == key]


@pytest.mark.stores(readers=False)
def test_store_on_which_readers_could_not_overlap_names_one_that_can(store, name):
    with pytest.raises(crosslock.Unsupported, match="layout=table") as failure:
        store.connect().lock(name, shared=True).acquire()
    assert failure.value.name == name


@with_readers
def test_readers_overlap_and_the_last_one_frees_the_lock(store, name):
    first, second, writer = store.connect(), store.connect(), store.connect()
    holds = [client.lock(name, shared=True, timeout=0).acquire() for client in (first, first, second, first)]
    for held in holds:
        assert_taken(writer, name)
        assert_taken(first, name)
        held.release()
    assert_free(writer, name)
    with writer.lock(name):
        assert not can_read(first, name)
        assert not can_read(writer, name)
    assert can_read(first, name)


@with_readers
def test_readers_that_arrive_together_are_all_granted_at_their_one_attempt(store, name):
    clients, everyone = [store.connected() for _ in range(3)], threading.Barrier(30)

    def read(number):
        with clients[number % 3].lock(name, shared=True, timeout=0):
            everyone.wait(PATIENCE)

    in_parallel(read, range(30))
    assert_free(clients[0], name)


@with_readers
def test_readers_stay_valid_for_longer_than_their_ttl_whoever_leaves(store, name):
    client, rival = store.connect(ttl=store.short_ttl), store.connect()
    first, *others = [client.lock(name, shared=True).acquire() for _ in range(20)]
    first.release()
    assert not others[0].wait_lost(store.short_ttl * 1.5)
    assert_taken(rival, name)
    for held in others:
        held.release()
    assert_free(rival, name)


@with_readers
def test_each_reader_is_listed_and_can_be_broken(store, name):
    one, other, operator = store.connect(ttl=store.short_ttl), store.connect(), store.connect()
    pair = [one.lock(name, shared=True, metadata="pair").acquire() for _ in range(2)]
    with other.lock(name, shared=True, metadata="alone") as alone:
        readers = readers_of(operator, name)
        assert len({reader.id for reader in readers}) == len(readers) == 3
        assert {reader.pid for reader in readers} == {os.getpid()}
        if "metadata" in store.knows:
            assert sorted(reader.metadata for reader in readers) == ["alone", "pair", "pair"]
        if store.ends_with_holder:
            with pytest.raises(crosslock.StoreError, match="other (reader|lock)"):
                for reader in readers if store.name == "file" else [shares_its_connection(readers)]:
                    operator.force_release(name, reader.id)
        else:
            broken = next(reader for reader in readers if reader.metadata == "pair")
            assert operator.force_release(name, broken.id) == broken
            wait_until(lambda: any(held.lost for held in pair))
            assert sum(held.lost for held in pair) == 1
        assert not alone.lost
    assert operator.force_release(name, whole_connection=True) is not None
    assert_free(operator, name)
    assert all(held.wait_lost(PATIENCE) for held in pair)


def shares_its_connection(readers):
    connections = [reader.id.split(".")[0] for reader in readers]
    return next(reader for reader in readers if connections.count(reader.id.split(".")[0]) == 2)


@with_readers
@pytest.mark.parametrize("place", ["elsewhere", "beside the reader"])
def test_waiting_writer_keeps_later_readers_out_and_goes_before_them(store, name, place):
    reader, later, order = store.connected(), store.connected(), []
    writer = reader if place == "beside the reader" else store.connected()

    def take(client, label, **options):
        with client.lock(name, **options):
            order.append(label)

    with reader.lock(name, shared=True):
        writing = Background(take, writer, "writer")
        wait_until(lambda: not can_read(later, name))
        reading = Background(take, later, "reader", shared=True)
        # Longer than a writer's first wait on the server, and than its announcement lasts.
        time.sleep(2.5)
        assert not can_read(reader, name)
        assert order == []
    writing.result(), reading.result()
    assert order == ["writer", "reader"]


@with_readers
def test_writer_that_gives_up_lets_readers_in_at_once(store, name):
    reader, writer, later = store.connected(), store.connected(), store.connected()
    with reader.lock(name, shared=True):
        assert_taken(writer, name)
        assert can_read(later, name)
        with pytest.raises(crosslock.LockTimeout):
            writer.lock(name, timeout=0.3).acquire()
        # The writer's own client first waits for the withdrawal.
        writer.lock(name, shared=True, timeout=PATIENCE).acquire().release()
        assert can_read(later, name)


@pytest.mark.stores(readers=True, shared=True)
def test_killed_writer_stops_keeping_readers_out(store, name):
    reader, later, writer = store.connected(), store.connected(), store.worker()
    with reader.lock(name, shared=True):
        writer.send("acquire", name)
        wait_until(lambda: not can_read(later, name))
        writer.kill()
        later.lock(name, shared=True, timeout=PATIENCE).acquire().release()


@with_readers
def test_writers_get_their_turns_among_readers_that_never_pause(store, name):
    clients, stop, tokens = [store.connect() for _ in range(3)], threading.Event(), []
    readers, writers = Occupancy(), Occupancy()

    def read(client):
        while not stop.is_set():
            with client.lock(name, shared=True), readers.entered():
                # It waits for relief, however long the store takes to let the next reader in.
                elapsed = stopwatch()
                while readers.now < 2 and elapsed() < 0.5:
                    time.sleep(0.005)
                time.sleep(0.02)
                assert writers.now == 0

    def write(client):
        for _ in range(3):
            wait_until(lambda: readers.now > 1)
            with client.lock(name, timeout=PATIENCE) as held, writers.entered():
                tokens.append(held.fencing_token())
                assert (readers.now, writers.now) == (0, 1)

    reading = [Background(read, client) for client in clients[:2] * 3]
    try:
        in_parallel(write, clients[1:])
    finally:
        stop.set()
    assert [each.result() for each in reading] == [None] * 6
    assert_rising(tokens)


@with_readers
def test_tokens_rise_across_both_kinds(store, name):
    client, tokens = store.connect(), []
    for shared in (False, True, True, False, True):
        with client.lock(name, shared=shared) as held:
            tokens.append(held.fencing_token())
    assert_rising(tokens)


@pytest.mark.stores(readers=True, shared=True)
def test_dead_reader_frees_only_its_own_share(store, name):
    ttl, writer = store.short_ttl, store.connect()
    dying, staying, leaving = workers = [store.worker(language, ttl=ttl) for language in LANGUAGES]
    assert in_parallel(lambda worker: worker.call("share", name), workers) == [True] * 3
    dying.kill()
    wait_until(lambda: {reader.pid for reader in readers_of(writer, name)} == {staying.pid, leaving.pid})
    leaving.call("release", name)
    assert_taken(writer, name)
    assert not staying.call("lost", name)
    staying.call("release", name)
    assert_free(writer, name)


@pytest.mark.stores(readers=True, networked=True)
def test_frozen_reader_gives_way_after_its_own_ttl_and_knows_it(store, name):
    frozen = store.worker(ttl=store.short_ttl)
    with store.connect(ttl=600).lock(name, shared=True):
        frozen.call("share", name)
        frozen.freeze()
    elapsed = stopwatch()
    with store.connect().lock(name, timeout=PATIENCE):
        assert elapsed() > store.short_ttl / 2
        frozen.thaw()
        assert frozen.call("lost", name)


@pytest.mark.stores(readers=True, networked=True)
def test_reader_whose_reply_is_lost_leaves_nothing_behind(store, name):
    route, rival = store.proxied(), store.connect()
    client = route.connected()
    client.lock(name, shared=True).acquire().release()
    with rival.lock(name, shared=True):
        for requests_before in range(3):
            route.fault(f"cut-after-request {requests_before}")
            with client.lock(name, shared=True):
                route.fault("heal")
    assert_freed(rival, name)


@with_readers
def test_lock_all_can_be_shared(store, name):
    client, rival, names = store.connect(), store.connect(), [f"{name}-{number}" for number in range(5)]
    with client.lock_all(names, shared=True), rival.lock_all(names, shared=True, timeout=0):
        assert_taken(rival, names[3])
    rival.lock_all(names, timeout=0).acquire().release()


@pytest.mark.stores(readers=True, leases=True)
def test_readers_and_leases_exclude_each_other(store, name):
    client = store.connect()
    leases = client.leases("owner", 30)
    with client.lock(name, shared=True), pytest.raises(crosslock.LockTimeout):
        leases.claim(name)
    leases.acquire(name)
    assert not can_read(client, name)
    leases.release(name)


@with_readers
def test_attempt_straight_after_a_cancelled_wait_does_not_take_that_for_a_rival(store, name):
    async def cancel_a_writer_and_try(client):
        reader = client.lock(name, shared=True).acquire()
        writer = asyncio.create_task(client.lock(name).acquire_async())
        await asyncio.sleep(0.01)
        writer.cancel()
        await asyncio.wait([writer])
        reader.release()
        with client.lock(name, timeout=0):
            pass

    client = store.connected()
    for _ in range(5):
        asyncio.run(cancel_a_writer_and_try(client))
