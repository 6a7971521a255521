"""What Python adds to `once` and to shared locks: decorators, asyncio, checks of arguments and deadlocks."""

import asyncio
import pickle
from contextlib import AsyncExitStack, ExitStack
from datetime import timedelta

import pytest

import crosslock
from support import Background, wait_until


def test_decorated_function_returns_none_when_it_is_skipped(client):
    @client.once(lambda order: f"receipt:{order}", within=timedelta(days=366))
    def send(order):
        return f"sent {order}"

    @client.once("report", 60)
    async def report():
        return "written"

    assert [send(1), send(2), send(order=1)] == ["sent 1", "sent 2", None]
    assert [asyncio.run(report()) for _ in range(2)] == ["written", None]
    assert asyncio.run(client.clear_once_async("report"))
    assert asyncio.run(report()) == "written"


def test_skipped_block_ends_quietly_however_it_was_entered(client):
    once = client.once("job", 60)
    with once as first, once as second, ExitStack() as stack:
        assert (first.name, second, stack.enter_context(once)) == ("job", None, None)
    assert once.__enter__() is None
    assert once.__exit__(None, None, None) is None

    async def skip():
        async with once as first, AsyncExitStack() as stack:
            assert (first, await stack.enter_async_context(once), await once.__aenter__()) == (None,) * 3
            await once.__aexit__(None, None, None)

    asyncio.run(skip())


def test_block_that_is_entered_by_hand_is_marked_only_without_an_error(client):
    once = client.once("job", 60)
    for error in (KeyError(), None):
        assert once.__enter__() is not None
        once.__exit__(error and KeyError, error, None)
    assert client.clear_once("job")


def test_cancelled_work_is_not_marked(client):
    async def work():
        async with client.once("job", 60):
            await asyncio.sleep(60)

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(work(), 0.05)

    asyncio.run(main())
    assert not client.clear_once("job")


@pytest.mark.parametrize(
    "within", [0, -1, float("inf"), float("nan"), timedelta(days=2000), None, "1h", True]
)
def test_unusable_period_is_refused_at_once(client, within):
    with pytest.raises(crosslock.ConfigError, match="within"):
        client.once("job", within)


def test_what_cannot_be_shared_or_run_under_a_lock_is_refused_at_once(client):
    def generator(*_):
        yield

    for bad, cause in [
        (lambda: client.semaphore("a", 2, shared=True), "cannot be shared"),
        (lambda: client.instance_id("a", 2, shared=True), "cannot be shared"),
        (lambda: client.once("a", 60, shared=True), "cannot be shared"),
        (lambda: client.elect("a", shared=True), "cannot be shared"),
        (lambda: client.lock("a", shared="false"), "True or False"),
        (lambda: client.once("a", 60, retry="no"), "True or False"),
        (lambda: client.once("a", 60)(generator), "generator"),
        (lambda: client.once(str, 0)(print), "within"),
        (lambda: client.elect("a", generator), "generator"),
        (lambda: client.elect("a", "lead"), "function"),
        (lambda: client.elect("", print), "empty"),
    ]:
        with pytest.raises(crosslock.ConfigError, match=cause):
            bad()
    assert client.holders() == []


def test_pickle_keeps_the_options(name):
    with crosslock.configure(f"memory://{name}"):
        once, reader = pickle.loads(pickle.dumps((crosslock.once("a", 60), crosslock.lock("b", shared=True))))
        assert [once(lambda: 1)() for _ in range(2)] == [1, None]
        with reader, reader:
            assert len(crosslock.holders()) == 2


def test_there_is_no_upgrade_and_no_reading_under_ones_own_write(client):
    reader, writer = client.lock("a", shared=True), client.lock("a")
    for outer, inner in [(reader, writer), (writer, reader), (reader, client.lock_all(["b", "a"]))]:
        with outer, pytest.raises(crosslock.SelfDeadlock), inner:
            pass
    with reader:
        with reader:
            pass
        with pytest.raises(crosslock.SelfDeadlock, match="no upgrade"):
            writer.acquire()

    async def upgrade():
        async with reader, writer:
            pass

    with pytest.raises(crosslock.SelfDeadlock, match="no upgrade"):
        asyncio.run(upgrade())
    writer.acquire().release()


def test_reader_cannot_wait_again_behind_a_writer_that_waits_for_it(client):
    reader = client.lock("a", shared=True)

    def is_refused():
        try:
            reader.acquire().release()
        except crosslock.SelfDeadlock as error:
            return "behind a writer" in str(error)

    with reader:
        writing = Background(lambda: client.lock("a").acquire().release())
        wait_until(is_refused)
    writing.result()
