"""`once` and `elect` on the lock of flawed_lock.py, each with the flaws that a copied recipe might have."""

import asyncio
import contextlib
import math
import time
import uuid

import crosslock

# A runner that wakes from a pause must not cut its successor's mark short.
MARK = "return redis.call('SET',KEYS[1],1,'PX',math.max(ARGV[1],redis.call('PTTL',KEYS[1])))"


@contextlib.asynccontextmanager
async def once(client, name, within, retry, timeout):
    async def is_marked():
        return await client.send("EXISTS", f"{name}:mark")

    async def mark():
        if (left := ends - time.monotonic()) > 0:
            await client.send("EVAL", MARK, 1, f"{name}:mark", math.ceil(1000 * left))

    held = None
    if not await is_marked():
        with contextlib.suppress(crosslock.LockTimeout):
            held = await client.lock(name, timeout, uuid.uuid4().hex).acquire_async()
    if not held:
        yield None
        return
    ends, marks_first = time.monotonic() + within, not retry and client.flaw != "always-marks-last"
    try:
        is_done = client.flaw != "no-second-look" and await is_marked()
        if marks_first and not is_done:
            await mark()
            await held.renew()
        is_due = not (is_done or held.lost)
        yield held if is_due else None
        if is_due and not marks_first:
            await mark()
    except BaseException:
        with contextlib.suppress(crosslock.LockLost):
            await held.release()
        raise
    await held.release()


@contextlib.asynccontextmanager
async def elect(client, name, lead):
    async def serve_term():
        lock = client.lock(name, math.inf, uuid.uuid4().hex)
        if client.flaw == "leader-outlasts-ttl":
            lock.ttl_ms *= 4
        held = await lock.acquire_async()
        try:
            await lead(_NeverLost(held) if client.flaw == "leader-ignores-loss" else held)
        finally:
            with contextlib.suppress(crosslock.LockLost):
                await held.release()

    async def campaign():
        while True:
            with contextlib.suppress(crosslock.StoreError):
                await serve_term()
            await asyncio.sleep(0.25)

    standing = asyncio.create_task(campaign())
    yield
    # redis-py can swallow a cancellation that meets a reply.
    while standing.cancel():
        await asyncio.wait([standing], timeout=0.1)


class _NeverLost:
    lost = False

    def __init__(self, held):
        self.fencing_token = held.fencing_token
