"""How Python runs `lead`, and a client that closes gracefully."""

import asyncio
import logging
import queue
import threading
import time

import pytest

import crosslock
from crosslock import testing
from support import PATIENCE, Background, run_python, stopwatch, wait_until


def test_lead_that_fails_or_returns_gives_the_lock_back_and_is_called_again(client, caplog):
    calls = queue.SimpleQueue()
    outcomes = iter([KeyError("oops"), None])

    def lead(held):
        calls.put((threading.current_thread(), held))
        if error := next(outcomes, False):
            raise error
        return error is None or held.wait_lost()

    with crosslock.elect("leader", lead) as election:
        (thread, failed), (_, returned), (_, last) = [calls.get(timeout=PATIENCE) for _ in range(3)]
        assert thread is not threading.current_thread()
        assert election.is_leader
        for held in (failed, returned):
            with pytest.raises(crosslock.LockLost):
                held.check()
    assert last.lost
    assert client.holder("leader") is None
    (record,) = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert record.exc_info[0] is KeyError


def test_no_term_begins_and_no_rival_leads_until_the_last_lead_has_ended(client):
    terms, may_end = queue.SimpleQueue(), threading.Event()
    with client.elect("leader", lambda held: (terms.put(held), may_end.wait())) as election:
        first = terms.get(timeout=PATIENCE)
        resigning = Background(election.resign)
        assert first.wait_lost(PATIENCE)
        assert not election.is_leader
        time.sleep(0.5)
        assert client.lock("leader").try_acquire() is None
        assert terms.empty()
        may_end.set()
        resigning.result()
        terms.get(timeout=PATIENCE)


def test_lead_can_close_its_own_election(client):
    closed = threading.Event()
    with client.lock("leader"):
        election = client.elect("leader", lambda _: (election.close(), closed.set()), ttl=600)
    assert closed.wait(PATIENCE)
    client.lock("leader", timeout=PATIENCE).acquire().release()


def test_coroutine_is_cancelled_on_a_loss_and_on_closing(client):
    async def main():
        events = asyncio.Queue()

        async def lead(held):
            await events.put(await held.fencing_token())
            try:
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.05)
                await events.put("cancelled")

        async with crosslock.elect("leader", lead, metadata="me") as election:
            first = await events.get()
            assert (await election.leader_async()).metadata == "me"
            testing.lose("leader")
            assert await events.get() == "cancelled"
            assert await events.get() > first
        assert events.get_nowait() == "cancelled"
        assert await client.holder_async("leader") is None

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_coroutine_gets_a_loop_of_its_own_or_ends_with_the_callers(client):
    began = threading.Semaphore(0)

    async def lead(_):
        began.release()
        await asyncio.Event().wait()

    with client.elect("leader", lead):
        assert began.acquire(timeout=PATIENCE)

    async def forget_to_close():
        client.elect("leader", lead)
        assert await asyncio.to_thread(began.acquire, timeout=PATIENCE)

    asyncio.run(forget_to_close())
    client.lock("leader", timeout=PATIENCE).acquire().release()


def test_outage_is_logged_and_ridden_out_but_an_unusable_url_is_raised(open_store, name, caplog):
    route = open_store("redis").proxied()
    route.proxy.close()
    with route.connect(connect_timeout=0.2).elect(name) as election:
        wait_until(lambda: "standing for election again" in caplog.text)
        route.proxy.reopen()
        wait_until(lambda: election.is_leader)
    program = (
        "import crosslock\ntry: crosslock.elect('a')\nexcept crosslock.ConfigError as error: print(error)"
    )
    assert "unknown store" in run_python(program, "nonsense://")


def test_exit_gives_the_leadership_back_and_a_forked_child_never_leads(open_store):
    store = open_store("redis")
    program = """
        import os, sys, time, crosslock
        elections = [crosslock.elect("a"), crosslock.elect("b", lambda held: held.wait_lost())]
        while not all(election.is_leader for election in elections):
            time.sleep(0.01)
        if os.fork() == 0:
            assert not elections[0].is_leader
            elections[0].close()
            sys.exit()
        assert os.wait()[1] == 0 and all(election.leader().pid == os.getpid() for election in elections)
    """
    run_python(program, store.url(ttl=600))
    assert store.connect().holders() == []


def test_closing_waits_for_running_blocks_and_refuses_everything_new(open_store, name):
    store = open_store("redis")
    client, rival = store.connect(), store.connect()
    instance, election = client.instance_id(name, 1), client.elect(name + "-leader")
    wait_until(lambda: election.is_leader)
    with client.once(name, 60) as held:
        waiter = Background(client.lock(name).acquire)
        closing = Background(client.close, timeout=None)
        for refused in (waiter.result, client.lock(name + "2").acquire):
            with pytest.raises(crosslock.StoreError, match="closed"):
                refused()
        wait_until(lambda: rival.holder(name + "-leader") is None)
        assert held.fencing_token() > 0
        assert not (closing.done() or instance.lost)
    closing.result()
    assert instance.lost
    assert rival.holders() == []
    assert rival.clear_once(name)


def test_hold_that_outlasts_the_deadline_is_lost(client):
    held, elapsed = client.lock("a").acquire(), stopwatch()
    with pytest.raises(crosslock.ConfigError):
        client.close(-1)
    asyncio.run(client.close_async(timeout=0.3))
    assert elapsed() >= 0.3
    with pytest.raises(crosslock.LockLost):
        held.release()
