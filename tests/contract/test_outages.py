"""Busy and broken differ, and neither a fault nor a cancellation leaves a lock behind."""

import asyncio
import base64
import contextlib
import logging
import signal
import time

import pytest

import crosslock
from support import PATIENCE, Background, WorkerError, in_parallel, stopwatch, urls, wait_until

from .checks import assert_free, assert_freed, assert_taken

networked = pytest.mark.stores(networked=True)


@networked
def test_unreachable_store_is_an_error_for_every_waiter_in_line(store, name):
    def fail(case):
        outage, timeout = case
        route = store.proxied()
        getattr(route.proxy, outage)()
        lock = route.connect(connect_timeout=1.5).lock(name, timeout=timeout)
        elapsed = stopwatch()
        waiters = [Background(lock.acquire) for _ in range(10)]
        for waiter in waiters:
            with pytest.raises(crosslock.StoreError) as failure:
                waiter.result()
            assert failure.value.retryable
            assert failure.value.name == name
            assert f"127.0.0.1:{route.proxy.port}" in str(failure.value)
        # One after another, they would take ten times connect_timeout.
        assert (1.5 if timeout is None else 0) <= elapsed() < 6

    in_parallel(fail, [(way, limit) for way in ("close", "freeze") for limit in (0, 0.5, 60, None)])


@networked
def test_store_that_fails_during_a_wait_is_an_error_when_the_timeout_ends(store, name):
    def fail(outage):
        route = store.proxied()
        lock = route.connected(connect_timeout=60).lock(name, timeout=3)
        waiters = [Background(lock.acquire) for _ in range(3)]
        # This one queues behind them, so their first attempt, which gets all of connect_timeout, is over.
        time.sleep(0.3)
        assert lock.try_acquire() is None
        getattr(route.proxy, outage)()
        for waiter in waiters:
            with pytest.raises(crosslock.StoreError):
                waiter.result()

    with store.connect().lock(name):
        in_parallel(fail, ["close", "freeze"])


@networked
def test_waiter_rides_out_a_short_outage(store, name):
    route = store.proxied()
    with store.connect().lock(name):
        waiter = Background(route.connected().lock(name).acquire)
        time.sleep(0.3)
        route.proxy.close()
        time.sleep(0.5)
    route.proxy.reopen()
    waiter.result().release()


@networked
def test_stale_idle_connection_is_replaced_silently(store, name, caplog):
    route = store.proxied()
    client = route.connected()
    route.fault("reset")
    with client.lock(name, timeout=0) as held:
        held.fencing_token()
    assert [record for record in caplog.records if name in record.getMessage()] == []


@networked
def test_acquire_whose_reply_is_lost_ends_up_holding_or_leaves_the_lock_free(store, name):
    rival = store.connected()

    def lose_a_reply(fault):
        route, lock = store.proxied(), f"{name}-{fault}"
        client = route.connected(connect_timeout=5)
        route.fault(fault)
        held = None
        # Anything but busy: nobody else wants this lock.
        with contextlib.suppress(crosslock.StoreError):
            held = client.lock(lock, timeout=0).acquire()
        was_hit = not route.fault("count traps")
        route.fault("heal")
        if held:
            assert_taken(rival, lock)
            held.release()
        assert_freed(rival, lock)
        return was_hit

    # An acquisition can take several requests, so each of them gets its turn.
    for fault in ("cut-after-request", "swallow-reply"):
        assert in_parallel(lose_a_reply, [f"{fault} {spared}" for spared in range(3)])[0]


@networked
def test_release_whose_reply_is_lost_is_no_loss_and_spares_the_next_holder(store, name):
    def lose_the_reply(fault):
        route, lock, rival = store.proxied(), f"{name}-{fault}", store.connected()
        held = route.connect().lock(lock).acquire()
        successor = Background(rival.lock(lock).acquire)
        route.fault(fault)
        if store.sql and fault == "cut-after-request":
            # The lock was that connection, and nothing shows that it broke only after the request.
            with pytest.raises(crosslock.LockLost):
                held.release()
        else:
            held.release()
        assert route.fault("count traps") == 0
        with successor.result() as next_hold:
            time.sleep(0.5)
            next_hold.fencing_token()

    in_parallel(lose_the_reply, ["cut-after-request", "swallow-reply"])


@networked
def test_release_to_a_silent_store_returns_logs_and_finishes_later(store, name, caplog):
    route, rival = store.proxied(), store.connect()
    held = route.connect().lock(name).acquire()
    route.proxy.freeze()
    elapsed = stopwatch()
    held.release()
    assert 1.9 <= elapsed() < 3
    assert not held.lost
    wait_until(lambda: any(name in record.getMessage() for record in caplog.records))
    assert_taken(rival, name)
    route.proxy.unfreeze()
    assert_freed(rival, name)


@networked
def test_grant_that_arrives_after_the_timeout_is_released(store, name):
    route, rival = store.proxied(), store.connect()
    client = route.connected(connect_timeout=60)
    with rival.lock(name):
        waiter = Background(client.lock(name, timeout=2).acquire)
        time.sleep(0.5)
        route.fault("delay up 400ms")
        time.sleep(0.4)
        route.fault("silence down")
    with pytest.raises((crosslock.LockTimeout, crosslock.StoreError)):
        waiter.result()
    route.fault("heal")
    assert_freed(rival, name)


@pytest.mark.parametrize("step", ["acquire", "release"])
def test_call_cancelled_at_any_point_leaves_the_lock_free(store, name, step):
    route = store.proxied() if store.networked else store
    client, rival = route.connected(), store.connected()
    if store.networked:
        route.fault("delay both 10ms")

    async def cancel_after(lock, pause):
        """Whether the cancellation came in time."""
        held = await client.lock(lock).acquire_async() if step == "release" else None

        async def call():
            return await (held.release() if held else client.lock(lock).acquire_async())

        # On a busy machine, this thread can stall for longer than the reply takes.
        holds_reply = store.networked and not pause
        if holds_reply:
            route.fault("silence down")
        task = asyncio.create_task(call())
        await asyncio.sleep(pause)
        is_in_time = task.cancel()
        if holds_reply:
            route.fault("heal")
            route.fault("delay both 10ms")
        if is_in_time:
            with pytest.raises(asyncio.CancelledError):
                await task
        elif not held:
            await task.result().release()
        return task.cancelled()

    async def cancel_later_and_later():
        names, pause = [f"{name}-0"], 0
        while await cancel_after(names[-1], pause):
            pause = pause * 1.15 + 0.004
            names.append(f"{name}-{len(names)}")
        return names

    names = asyncio.run(cancel_later_and_later())
    assert len(names) > 1 or not store.networked
    for lock in names:
        assert_freed(rival, lock)
    # A late grant would have come after the rival's turn, and stayed.
    wait_until(lambda: not any(rival.holder(lock) for lock in names))


def test_waiter_cancelled_around_the_hand_over_leaves_the_lock_free(store, name):
    client, rival = store.connected(), store.connected()

    async def cancel_after(pause):
        with rival.lock(name, timeout=PATIENCE):
            task = asyncio.create_task(client.lock(name).acquire_async())
            await asyncio.sleep(0.05)
        # Blocking the loop lets the grant land without being delivered.
        time.sleep(pause)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    for pause in (0, 0.001, 0.005, 0.02, 0.2):
        asyncio.run(cancel_after(pause))
    assert_freed(rival, name)


@pytest.mark.stores(shared=True)
def test_waiter_interrupted_with_ctrl_c_holds_nothing(store, name):
    worker, rival = store.worker(), store.connect()
    with rival.lock(name):
        assert not worker.call("try_acquire", name)
        worker.send("acquire", name)
        time.sleep(0.5)
        worker.process.send_signal(signal.SIGINT)
        with pytest.raises(WorkerError, match="KeyboardInterrupt"):
            worker.reply(PATIENCE)
    time.sleep(0.3)
    assert_freed(rival, name)


def test_closing_a_client_fails_its_waiters_and_ends_its_holds(store, name):
    client, rival = store.connect(), store.connect()
    held = client.lock(f"{name}-held").acquire()
    with rival.lock(name):
        waiters = [Background(client.lock(name).acquire) for _ in range(3)]
        time.sleep(0.3)
        client.close()
        for call in [waiter.result for waiter in waiters] + [client.lock(name).acquire]:
            with pytest.raises(crosslock.StoreError, match="closed"):
                call()
    assert held.lost
    assert_free(rival, held.name)
    assert_freed(rival, name)


@pytest.mark.stores(checks_password=True)
def test_wrong_password_fails_at_once_and_is_not_shown(store, name, caplog):
    caplog.set_level(1)
    wrong = base64.b64encode(b"not the password of this store").decode()
    client = store.at(urls.with_secret(store.base_url, wrong)).connect(connect_timeout=60)
    with pytest.raises(crosslock.StoreError) as refusal:
        Background(client.lock(name).acquire).result()
    assert not refusal.value.retryable
    assert wrong not in f"{refusal.value} {refusal.value!r} {caplog.text}"


@networked
def test_password_is_in_no_error_log_or_repr(store, name, caplog):
    caplog.set_level(1)
    caplog.set_level(logging.DEBUG, "crosslock")
    route = store.proxied()
    if not store.checks_password:
        route.base_url = route.base_url.replace("://", "://someone:hunter2-hunter2@", 1)
    client = route.connect(connect_timeout=5)
    shown = [client, client.lock(name)]
    if store.checks_password:
        with client.lock(name) as held:
            shown += [held, client.holder(name), client.holders()]
    route.proxy.close()
    for call in (client.lock(name, timeout=0).acquire, lambda: route.connect(no_such_option=1)):
        with pytest.raises(crosslock.LockError) as failure:
            call()
        shown.append(failure.value)

    text = " ".join([caplog.text, *map(str, shown), *map(repr, shown)])
    assert "127.0.0.1" in text
    assert urls.secret(route.base_url) not in text
