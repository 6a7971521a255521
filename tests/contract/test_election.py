"""One leader at a time, and a new one when it goes."""

import threading

import pytest

from support import LANGUAGES, PATIENCE, in_parallel, stopwatch, wait_until

from .checks import Occupancy, assert_free, assert_rising


def only_leader(elections):
    leaders = wait_until(lambda: [election for election in elections if election.is_leader])
    assert len(leaders) == 1
    return leaders[0]


def test_leadership_passes_on_when_the_leader_resigns_or_closes(store, name):
    occupancy, tokens, began = Occupancy(), [], threading.Semaphore(0)

    def lead(held):
        with occupancy.entered():
            tokens.append(held.fencing_token())
            began.release()
            held.wait_lost()

    elections = [store.connect().elect(name, lead, metadata=str(number)) for number in range(3)]
    assert began.acquire(timeout=PATIENCE)
    first = only_leader(elections)
    seen = [election.leader() for election in elections]
    assert seen[0] == seen[1] == seen[2] is not None
    assert "metadata" not in store.knows or seen[0].metadata == str(elections.index(first))

    first.resign()
    assert began.acquire(timeout=PATIENCE)
    # Each closes while it leads, and the one that resigned stands again.
    while elections:
        leader = only_leader(elections)
        leader.close()
        assert not leader.is_leader
        elections.remove(leader)
        assert not elections or began.acquire(timeout=PATIENCE)
    assert occupancy.most == 1
    assert_rising(tokens)
    assert_free(store.connect(), name)


@pytest.mark.stores(shared=True)
def test_killed_leader_is_replaced_within_its_ttl_in_every_language(store, name):
    # Azure's ttl is long, so one replacement will do there.
    ttl, languages = store.short_ttl, LANGUAGES[: 2 if store.short_ttl > 5 else 3]
    fleet = [store.worker(language, ttl=ttl) for language in languages]
    in_parallel(lambda worker: worker.call("elect", name), fleet)
    while fleet:
        leaders = wait_until(
            lambda: [worker for worker in fleet if worker.call("is_leader", name)], ttl + store.lateness + 3
        )
        assert len(leaders) == 1
        fleet.remove(leaders[0])
        leaders[0].kill()


@pytest.mark.stores(networked=True, short_ttl=2)
def test_leader_that_is_cut_off_steps_down_first_and_stands_again(store, name):
    route, ttl = store.proxied(), store.short_ttl
    with route.connect(ttl=ttl).elect(name) as cut_off:
        wait_until(lambda: cut_off.is_leader)
        with store.connect().elect(name) as successor:
            route.proxy.freeze()
            elapsed = stopwatch()
            wait_until(lambda: successor.is_leader)
            assert not cut_off.is_leader
            assert elapsed() < ttl + store.lateness + 3
            route.proxy.unfreeze()
        wait_until(lambda: cut_off.is_leader)
