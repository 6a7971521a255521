"""Several names at once, semaphores and instance ids."""

import time

import pytest

import crosslock
from support import LANGUAGES, PATIENCE, Background, in_parallel, run_python, wait_until

from .checks import Occupancy, assert_free, assert_freed, assert_taken


def test_lock_all_holds_each_name_once(store):
    client, rival = store.connect(), store.connect()
    with client.lock_all(["b", "a", "c", "a"], timeout=0) as held:
        for name in "abc":
            assert held[name].fencing_token() > 0
            assert_taken(rival, name)
    for name in "abc":
        assert_free(rival, name)


def test_lock_all_takes_none_if_one_is_taken(store):
    client, rival = store.connect(), store.connect()
    for taken in "abc":
        with rival.lock(taken):
            with pytest.raises(crosslock.LockTimeout) as busy:
                client.lock_all(["a", "b", "c"], timeout=0.1).acquire()
            assert busy.value.name == taken
            for name in set("abc") - {taken}:
                assert_free(rival, name)


def test_lock_all_is_lost_if_one_is_lost_and_still_releases_the_rest(store):
    rival = store.connect()
    held = store.connect().lock_all(["a", "b"], ttl=store.short_ttl).acquire()
    rival.force_release("b", whole_connection=True)
    assert held.wait_lost(PATIENCE)
    with pytest.raises(crosslock.LockLost):
        held.release()
    assert_freed(rival, "a")


def test_lock_all_in_opposite_orders_does_not_deadlock(store):
    occupancy = Occupancy()

    def take_turns(names):
        client = store.connect()
        for _ in range(8):
            with client.lock_all(list(names), timeout=60), occupancy.entered():
                time.sleep(0.002)

    in_parallel(take_turns, ["abc", "cba", "bca"])
    assert occupancy.most == 1


@pytest.mark.stores("postgres", "zookeeper", "file")
@pytest.mark.slow_except("file")
def test_eight_processes_make_two_thousand_transfers_and_the_total_is_unchanged(store, tmp_path):
    program = """
        import pathlib, random, sys, time
        import crosslock

        bank, rng = pathlib.Path(sys.argv[1]), random.Random(sys.argv[2])
        (bank / f"ready-{sys.argv[2]}").touch()
        while len(list(bank.glob("ready-*"))) < 8:
            time.sleep(0.01)
        for _ in range(250):
            names, amount = rng.sample("0123456789", 2), rng.randint(1, 100)
            with crosslock.lock_all(names, timeout=60):
                accounts = [(bank / name).read_text().split() for name in names]
                time.sleep(0.001)
                for name, (balance, entries), change in zip(names, accounts, (-amount, amount)):
                    (bank / name).write_text(f"{int(balance) + change} {int(entries) + 1}")
    """
    accounts = [tmp_path / str(number) for number in range(10)]
    for account in accounts:
        account.write_text("1000 0")
    in_parallel(lambda seed: run_python(program, store.url(), tmp_path, seed), range(8))
    balances, entries = zip(*(map(int, each.read_text().split()) for each in accounts), strict=True)
    assert (sum(balances), sum(entries)) == (10_000, 2 * 2000)


def test_semaphore_of_three_with_ten_contenders_reaches_three_and_never_four(store, name):
    clients = [store.connected() for _ in range(5)]
    occupancy, slots = Occupancy(), {slot: Occupancy() for slot in (1, 2, 3)}

    def take_turns(client):
        for _ in range(3):
            with client.semaphore(name, 3) as held, occupancy.entered(), slots[held.slot].entered():
                wait_until(lambda: occupancy.most >= 3)
                time.sleep(0.05)

    in_parallel(take_turns, clients * 2)
    assert occupancy.most == 3
    assert [slot.most for slot in slots.values()] == [1, 1, 1]


def test_semaphore_gives_the_lowest_free_slot_and_the_largest_limit_wins(store, name):
    client, rival = store.connect(), store.connect()
    holds = [each.semaphore(name, 3).acquire() for each in (client, rival, client)]
    assert [held.slot for held in holds] == [1, 2, 3]
    assert rival.semaphore(name, 3).try_acquire() is None
    with rival.semaphore(name, 4, timeout=0) as held:
        assert held.slot == 4

    token = holds[1].fencing_token()
    waiter = Background(client.semaphore(name, 3).acquire)
    holds[1].release()
    holds[1] = waiter.result()
    assert holds[1].slot == 2
    assert holds[1].fencing_token() > token
    for held in holds:
        held.release()


def test_instance_ids_are_distinct_lowest_first_and_never_waited_for(store, name):
    clients = [store.connected() for _ in range(4)]
    holds = in_parallel(lambda client: client.instance_id(name, 4), clients)
    holds = {held.slot: held for held in holds}
    assert sorted(holds) == [1, 2, 3, 4]
    with pytest.raises(crosslock.LimitExceeded):
        clients[0].instance_id(name, 4)
    holds.pop(3).release()
    holds.pop(2).release()
    with clients[0].instance_id(name, 4) as held:
        assert held.slot == 2
    for held in holds.values():
        held.release()


def test_lost_instance_id_is_reported_like_any_lost_hold(store, name):
    held = store.connect().instance_id(name, 2)
    store.connect().force_release(f"{name}/1")
    with pytest.raises(crosslock.LockLost):
        held.release()


@pytest.mark.stores(shared=True)
def test_all_languages_draw_from_the_same_slots_and_ids(store, name):
    workers = [store.worker(language) for language in LANGUAGES]
    for command in ("semaphore", "instance_id"):
        for worker in workers:
            worker.send(command, f"{name}-{command}", 3)
        assert sorted(worker.reply() for worker in workers) == [1, 2, 3]


def test_empty_list_or_limit_out_of_range_is_refused(store, name):
    client = store.connect()
    for attempt in (
        lambda: client.lock_all([]).acquire(),
        lambda: client.lock_all([name, ""]).acquire(),
        lambda: client.semaphore(name, 0).acquire(),
        lambda: client.semaphore(name, 1025).acquire(),
        lambda: client.instance_id(name, 0),
    ):
        with pytest.raises(crosslock.ConfigError):
            attempt()
    assert_free(client, name)
