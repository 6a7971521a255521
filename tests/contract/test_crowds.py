"""Many processes that wait for one name, and one process that waits for many."""

import asyncio
import threading
import time
import uuid

import pytest

import crosslock
from support import PATIENCE, Background, in_parallel, stopwatch, unique, wait_until
from support.contents import count_entries
from support.database import Database

# The stores that keep waiters in order.
ORDERED = (
    "file",
    "postgres",
    "mysql",
    "postgres_table",
    "mysql_table",
    "redis",
    "redis_sentinel",
    "redis_cluster",
    "zookeeper",
    "etcd",
)


def line_up(store, name, count):
    """Workers that have come one after the other."""
    workers = [store.worker("rust", ttl=30) for _ in range(count)]
    for worker in workers:
        assert not worker.call("try_acquire", name)
    for worker in workers:
        worker.send("acquire", name)
        time.sleep(0.3)
    return workers


@pytest.mark.stores(*ORDERED, "pgbouncer")
@pytest.mark.slow_except("file", "postgres", "pgbouncer", "mysql", "postgres_table", "redis", "zookeeper")
def test_no_client_in_a_crowd_starves(store, name):
    clients, turns, inside = [store.connected() for _ in range(8)], [0] * 8, threading.Lock()
    start, deadline = threading.Barrier(len(clients)), time.monotonic() + 30

    def goes_on():
        if store.kind.name in ORDERED:
            return sum(turns) < 320
        # Behind a pooler, a waiter is sure of a turn only after a second, when it joins the server's queue.
        return min(turns) < 10 and time.monotonic() < deadline

    def keep_taking(number):
        start.wait()
        while goes_on():
            with clients[number].lock(name):
                assert inside.acquire(blocking=False)
                turns[number] += 1
                time.sleep(0.002)
                inside.release()

    in_parallel(keep_taking, range(len(clients)))
    assert min(turns) >= 10, turns


@pytest.mark.stores("file", "postgres_table", "redis")
def test_client_that_found_the_lock_free_and_keeps_taking_it_soon_lets_the_line_go_first(store, name):
    lock, rival, turns = store.connected().lock(name), store.connected(), 0
    with lock:
        waiter = Background(lambda: rival.lock(name).acquire().release())
        time.sleep(0.2)
    while not waiter.done():
        with lock:
            turns += 1
            time.sleep(0.01)
    assert turns < 20


@pytest.mark.stores(
    "file", "postgres_table", "mysql_table", "redis", "redis_sentinel", "redis_cluster", "zookeeper"
)
@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_waiter_that_is_gone_does_not_hold_up_the_line(store, name, fault):
    with store.connect().lock(name):
        *gone, last = line_up(store, name, 3)
        for worker in gone:
            getattr(worker, fault)()
    # Far sooner than their ttl.
    assert last.reply(PATIENCE)
    last.call("release", name)
    if fault == "freeze":
        for worker in gone:
            worker.thaw()

        def take_turn(worker):
            assert worker.reply()
            worker.call("release", name)

        in_parallel(take_turn, gone)


@pytest.mark.stores("file", "postgres_table", "redis", "redis_sentinel", "redis_cluster", "zookeeper", "etcd")
def test_lines_leave_nothing_behind(store, name):
    holder, rivals = store.connected(), [store.connected() for _ in range(3)]

    def contend(name):
        with holder.lock(name):
            waiters = [Background(lambda each=each: each.lock(name).acquire().release()) for each in rivals]
            with pytest.raises(crosslock.LockTimeout):
                store.connect().lock(name, timeout=0.1).acquire()
        for waiter in waiters:
            waiter.result()

    before = count_entries(store)
    for number in range(5):
        contend(f"{name}-{number}")
    wait_until(lambda: count_entries(store) <= before, every=0.2)


async def wait_for_each(client, names):
    async def take(name):
        async with client.lock(name):
            pass

    waiters = {name: asyncio.create_task(take(name)) for name in names}
    await asyncio.sleep(2)
    assert not any(waiter.done() for waiter in waiters.values())
    return waiters


@pytest.mark.stores(*ORDERED, "pgbouncer", "memory", "postgres_laravel", "cassandra")
def test_each_of_many_names_reaches_its_resting_waiter(store, name):
    holder, client = store.connect(), store.connected()
    holds = [holder.lock(f"{name}-{number}").acquire() for number in range(100)]

    async def free_in_turn():
        waiters = await wait_for_each(client, [held.name for held in holds])
        # Without a look at them all, the last would get its turn after 25 s.
        for held in reversed(holds[-3:]):
            held.release()
            await asyncio.wait_for(waiters.pop(held.name), PATIENCE)
        assert not any(waiter.done() for waiter in waiters.values())
        for held in holds:
            held.release()
        await asyncio.wait_for(asyncio.gather(*waiters.values()), 3 * PATIENCE)

    asyncio.run(free_in_turn())


@pytest.mark.stores(
    "postgres", "mysql", "postgres_table", "redis", "redis_sentinel", "redis_cluster", "zookeeper", "etcd"
)
def test_resting_waiters_keep_their_timeouts_and_learn_of_an_outage(store, name):
    route, names = store.proxied(), [f"{name}-{number}" for number in range(60)]
    client = route.connected(connect_timeout=2)

    async def wait():
        waiters = await wait_for_each(client, names[1:])
        elapsed = stopwatch()
        with pytest.raises(crosslock.LockTimeout):
            await client.lock(names[0], timeout=1.5).acquire_async()
        assert 1.5 <= elapsed() < PATIENCE
        route.proxy.freeze()
        return await asyncio.wait_for(asyncio.gather(*waiters.values(), return_exceptions=True), 2 * PATIENCE)

    with store.connect().lock_all(names):
        assert {type(outcome) for outcome in asyncio.run(wait())} == {crosslock.StoreError}


@pytest.mark.stores("redis", "postgres_table")
def test_no_waiter_is_passed_again_and_again_while_long_holds_keep_the_line_still(store, name):
    clients, served = [store.connected() for _ in range(5)], []

    def keep_taking(number):
        while len(served) < 16:
            with clients[number].lock(name):
                served.append(number)
                time.sleep(0.4 * (len(served) < 16))

    in_parallel(keep_taking, range(len(clients)))
    assert len(set(served[:16])) == len(clients), served


@pytest.mark.stores("postgres_table")
def test_blocked_table_of_lines_loses_no_hold(store, name):
    table = unique("t").replace("-", "_") + "_blocked"
    client, rival = store.connected(table=table, ttl=3), store.connect(table=table)
    names = [f"{name}-{number}" for number in range(30)]
    with Database(store.base_url) as database:
        with rival.lock_all(names), client.lock(name) as held:
            with pytest.raises(crosslock.LockTimeout):
                client.lock(names[0], timeout=0.5).acquire()
            database.sql("BEGIN")
            database.sql(f"LOCK TABLE {table}_line")
            waiters = [Background(client.lock(each, timeout=4).acquire) for each in names]
            assert not held.wait_lost(4)
            assert all(waiter.exception(PATIENCE) for waiter in waiters)
            database.sql("ROLLBACK")
        client.close()
        rival.close()
        database.sql(f"DROP TABLE {table}, {table}_line")


@pytest.mark.stores("file")
def test_dead_waiters_old_ticket_is_swept_by_a_waiter_for_another_name(store, name, tmp_path):
    with store.connect().lock(name):
        old, recent = (tmp_path / "locks" / f"{each}.lock.line" for each in ("old", "recent"))
        for line, age in (old, 700), (recent, 0):
            line.mkdir()
            (line / f"{int((time.time() - age) * 1e6):020}-{uuid.uuid4()}").touch()
        with pytest.raises(crosslock.LockTimeout):
            store.connect().lock(name, timeout=0.2).acquire()
    wait_until(lambda: not old.exists())
    assert any(recent.iterdir())
