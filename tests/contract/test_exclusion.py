"""At most one valid holder per name, and fencing tokens that put the holders in order."""

import asyncio
import time

import pytest

import crosslock
from support import LANGUAGES, in_parallel

from .checks import Occupancy, assert_free, assert_rising, assert_taken


def test_held_lock_is_taken_for_everyone_including_its_holder(store, name):
    client, rival = store.connect(), store.connect()
    with client.lock(name) as held:
        assert held.name == name
        assert_taken(rival, name)
        assert_taken(client, name)
        assert_free(rival, f"{name}-other")
        held.check()
    assert not held.lost
    assert_free(rival, name)
    assert_free(client, name)


def test_prefix_is_the_start_of_the_name(store, name):
    with store.connect().lock(name):
        assert_taken(store.connect(lock_prefix=None), store.prefix + name)
        assert_free(store.connect(lock_prefix=f"other-{store.prefix}"), name)


def test_threads_that_share_lock_objects_never_overlap_and_get_rising_tokens(store, name):
    locks = [store.connect().lock(name) for _ in range(3)]
    occupancy, tokens = Occupancy(), []

    def take_turns(lock):
        for _ in range(5):
            with lock as held, occupancy.entered():
                tokens.append(held.fencing_token())
                time.sleep(0.002)

    in_parallel(take_turns, locks * 3)
    assert (occupancy.most, len(tokens)) == (1, 45)
    assert_rising(tokens)


def test_tasks_that_share_a_lock_object_each_get_their_own_hold(store, name):
    lock, occupancy, tokens = store.connect().lock(name), Occupancy(), []

    async def take_turn():
        async with lock as held:
            with occupancy.entered():
                tokens.append(await held.fencing_token())
                await asyncio.sleep(0.002)

    async def all_at_once():
        await asyncio.gather(*(take_turn() for _ in range(15)))

    asyncio.run(all_at_once())
    assert (occupancy.most, len(tokens)) == (1, 15)
    assert_rising(tokens)


def test_token_is_constant_within_a_hold(store, name):
    client = store.connect()
    with client.lock(name) as held:
        tokens = in_parallel(lambda _: held.fencing_token(), range(4))
        with client.lock(f"{name}-other") as other:
            other.fencing_token()
        assert set(tokens) == {held.fencing_token()}


def test_first_call_for_a_token_confirms_the_hold(store, name):
    held, rival = store.connect().lock(name).acquire(), store.connect()
    rival.force_release(name)
    with rival.lock(name), pytest.raises(crosslock.LockLost):
        held.fencing_token()
    assert held.lost


def test_client_at_max_held_is_refused_and_keeps_what_it_has(store, name):
    client = store.connect(max_held=2)
    with client.lock(f"{name}-1"):
        with client.lock(f"{name}-2"), pytest.raises(crosslock.LimitExceeded, match="max_held"):
            client.lock(name).acquire()
        client.lock(name).acquire().release()


@pytest.mark.stores(shared=True)
@pytest.mark.slow_except("file", "postgres", "mysql", "postgres_table", "redis", "zookeeper", "mongodb")
def test_three_languages_lose_no_update_while_holders_are_killed(store, name, tmp_path):
    ledger = tmp_path / "ledger"
    ledger.touch()
    depositors = [store.worker(language) for language in LANGUAGES]
    victims = [store.worker(language, ttl=store.short_ttl) for language in LANGUAGES]

    def deposit_and_be_killed_holding(victim):
        victim.call("deposit", name, str(ledger), 5)
        victim.call("acquire", name)
        # Its deposits make sure that someone is waiting when it dies.
        depositors[victims.index(victim)].send("deposit", name, str(ledger), 10)
        victim.call("fencing_token", name)
        victim.kill()

    for depositor in depositors:
        depositor.send("deposit", name, str(ledger), 20)
    in_parallel(deposit_and_be_killed_holding, victims)
    for depositor in depositors * 2:
        depositor.reply()

    balances, tokens, authors = zip(*map(str.split, ledger.read_text().splitlines()), strict=True)
    assert list(map(int, balances)) == list(range(1, 3 * 35 + 1))
    assert_rising(list(map(int, tokens)))
    assert [authors.count(language) for language in LANGUAGES] == [35, 35, 35]
