"""What is particular to Rust: the caller's executor, and guards that are alive at exit."""

import time

import pytest

from contract.checks import assert_free, assert_taken


@pytest.mark.stores("file", "postgres", "redis")
@pytest.mark.parametrize("command", ["acquire_on_bare_runtime", "block_inside_runtime"])
def test_wait_and_hold_need_nothing_from_the_callers_runtime(store, name, command):
    rival, worker = store.connect(), store.worker("rust", ttl=store.short_ttl)
    with rival.lock(name):
        worker.send(command, name)
        time.sleep(0.3)
    assert worker.reply() is True
    time.sleep(store.short_ttl + 0.5)
    assert worker.call("lost", name) is False
    assert_taken(rival, name)


@pytest.mark.stores("redis")
def test_process_exit_releases_a_live_guard_when_no_other_thread_can_be_using_it(store, name):
    worker = store.worker("rust")
    worker.call("acquire", name)
    worker.send("exit", name)
    assert worker.finish() == 0
    assert_free(store.connect(), name)


@pytest.mark.stores("redis")
def test_exit_leaves_the_guard_of_a_running_thread_to_its_ttl(store, name):
    worker = store.worker("rust")
    worker.call("acquire", name)
    worker.call("keep_on_thread", name)
    assert worker.finish() == 0
    assert_taken(store.connect(), name)
