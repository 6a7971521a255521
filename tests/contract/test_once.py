"""One caller in the fleet does a piece of work per period."""

import time

import pytest

import crosslock
from support import LANGUAGES, PATIENCE, Background, in_parallel, stopwatch, wait_until
from support.contents import COUNTERS, count_entries

from .checks import assert_free, assert_taken

YEAR = 366 * 24 * 3600


def runs(client, name, within=YEAR, **options):
    with client.once(name, within, **options) as first:
        return first is not None


def test_work_is_skipped_while_it_runs_and_after_it_until_its_mark_is_cleared(store, name):
    client, rival = store.connect(), store.connect()
    assert not rival.clear_once(name)
    with client.once(name, YEAR) as first:
        assert first.name == name
        assert_taken(rival, name)
        assert not runs(rival, name)
    client.close()
    assert not runs(rival, name)
    assert not runs(rival, name, timeout=1)
    # The mark is no lock, and belongs to this name and prefix alone.
    assert_free(rival, name)
    assert rival.holder(name) is None
    assert runs(rival, name + "2")
    assert runs(store.connect(lock_prefix=store.prefix + "other"), name)
    assert rival.clear_once(name)
    assert runs(rival, name)


def test_failed_work_is_done_again_unless_it_must_never_run_twice(store, name):
    client = store.connect()
    for retry in (True, False):
        with pytest.raises(KeyError), client.once(f"{name}-{retry}", YEAR, retry=retry) as first:
            raise KeyError if first else AssertionError
        assert runs(client, f"{name}-{retry}") is retry


def test_mark_lasts_from_the_start_of_the_run(store, name):
    client, within = store.connected(), 3
    assert runs(client, name + "-warm-up")
    since_before = stopwatch()
    with client.once(name, within):
        since_start = stopwatch()
        time.sleep(2)
    last_skip = 0
    while (asked := since_start()) and not runs(client, name):
        last_skip = asked
        time.sleep(0.05)
    assert since_before() >= within
    assert 2 <= last_skip < within + store.mark_lateness


def test_one_of_many_callers_does_the_work_and_those_who_wait_skip_it(store, name):
    clients = [store.connect() for _ in range(3)]
    for timeout in (0, None):
        ran = in_parallel(lambda client: runs(client, f"{name}-{timeout}", timeout=timeout), clients * 3)  # noqa: B023
        assert sum(ran) == 1


def test_caller_that_waits_does_the_work_if_the_first_fails(store, name):
    with pytest.raises(KeyError), store.connect().once(name, YEAR):
        waiter = Background(runs, store.connect(), name, timeout=PATIENCE)
        raise KeyError
    assert waiter.result()


def test_any_name_has_a_mark_of_its_own(store, name):
    client = store.connect()
    names = [
        f"{name}{end}" for end in ("", "/", "/..", ".lock", ".once", "'\\ %00🔒", "é" * 500, "é" * 499 + "e")
    ]
    assert [runs(client, each) for each in names * 2] == [True] * len(names) + [False] * len(names)


@pytest.mark.stores(shared=True)
def test_mark_outlives_its_process_in_every_language(store, name):
    workers = [store.worker(language) for language in LANGUAGES]
    assert (
        in_parallel(lambda worker: worker.call("once", f"{name}-{worker.language}", 600), workers)
        == [True] * 3
    )
    workers.pop(0).kill()
    for worker in workers:
        assert [worker.call("once", f"{name}-{language}", 600) for language in LANGUAGES] == [False] * 3


@pytest.mark.stores(networked=True)
def test_mark_that_cannot_be_written_is_an_error(store, name):
    route = store.proxied()
    client = route.connect(connect_timeout=2)
    assert runs(store.connect(), name + "-warm-up")
    with pytest.raises(crosslock.StoreError, match="the work is done") as failure, client.once(name, YEAR):
        route.proxy.close()
    assert failure.value.name == name


@pytest.mark.stores(networked=True)
def test_work_whose_lock_is_lost_is_marked_and_says_so(store, name):
    client = store.connect()
    with pytest.raises(crosslock.LockLost), client.once(name, YEAR, max_hold=0.5) as first:
        assert first.wait_lost(PATIENCE)
    assert not runs(client, name)


def test_run_that_has_lost_its_lock_never_shortens_its_successors_mark(store, name):
    client, rival, within = store.connected(), store.connected(), 3
    assert runs(client, name + "-warm-up") and runs(rival, name + "-warm-up2")
    with pytest.raises(crosslock.LockLost), client.once(name, within):
        elapsed = stopwatch()
        assert rival.force_release(name, whole_connection=True)
        assert runs(rival, name, timeout=PATIENCE)
    time.sleep(max(0, within + store.mark_lateness - elapsed()))
    assert not runs(rival, name)


# On S3 a mark's key shows no prefix, so tests/s3_store has that case.
@pytest.mark.stores(*(name for name in COUNTERS if name != "s3"))
def test_marks_that_have_run_out_are_swept_away_in_passing(store, name):
    client = store.connect()
    assert runs(client, name + "-stays")
    before = count_entries(store)
    for number in range(5):
        assert runs(client, f"{name}-{number}", 1)
    assert count_entries(store) > before

    def is_swept():
        with pytest.raises(KeyError), store.connect().once(name, 1):
            time.sleep(0.3)
            raise KeyError
        return count_entries(store) == before

    wait_until(is_swept)
    assert not runs(client, name + "-stays")
