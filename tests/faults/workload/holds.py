"""Taking, using and releasing a lock, in a task or on a blocking thread."""

import asyncio
import itertools
import select
import socket
import time

from records import PLAN, check, is_flagged, record, record_ask, record_error, record_grant

import crosslock


class OnLoop:
    """How a task waits."""

    sleep = staticmethod(asyncio.sleep)

    async def connect(self):
        self._reader, self._writer = await asyncio.open_unix_connection(PLAN["resource"])

    async def write(self, line):
        self._writer.write(line)
        await self._reader.readline()

    def acquire(self, lock, cancel):
        return asyncio.wait_for(lock.acquire_async(), cancel)

    def result(self, call):
        return call


class OnThread:
    """How a thread waits. None of these suspends, so `run` needs no event loop."""

    @staticmethod
    def run(coroutine):
        for _ in coroutine.__await__():
            raise AssertionError("a blocking step was suspended")

    async def sleep(self, seconds):
        # libfaketime breaks `time.sleep`.
        select.select([], [], [], max(0, seconds))

    async def connect(self):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(PLAN["resource"])

    async def write(self, line):
        self._socket.sendall(line)
        self._socket.recv(1)

    async def acquire(self, lock, _cancel):
        return lock.acquire()

    async def result(self, value):
        return value


def _lock(client, hold, name, step):
    options = {"timeout": step["timeout"], "metadata": hold}
    match step["mode"]:
        case "all":
            return client.lock_all(name.split(","), **options)
        case "semaphore":
            return client.semaphore(name, step["limit"], **options)
        case "max-hold":
            return client.lock(name, max_hold=step["limit"], **options)
        case mode:
            return client.lock(name, shared=mode == "shared", **options)


def _fenced(held, step):
    """The hold whose token is drawn."""
    return held[step["name"].partition(",")[0]] if step["mode"] == "all" else held


async def acquire(client, hold, step, io):
    name = step["name"].replace("#", hold)
    lock = _lock(client, hold, name, step)
    record_ask(hold, name, step)
    try:
        held = await io.acquire(lock, step["cancel"])
    except crosslock.LockError as error:
        record_error(hold, error)
    except asyncio.TimeoutError:
        record("cancel", hold)
    else:
        record_grant(hold, _fenced(held, step).slot)
        return held


async def work(hold, held, step, io, must_go_on=lambda: False):
    until, fenced, token = time.monotonic() + step["hold"], _fenced(held, step), None
    if step["fence"] and check(hold, held):
        try:
            token = await io.result(fenced.fencing_token())
            record("token", hold, token)
        except crosslock.LockLost:
            record("lost", hold)
        except crosslock.LockError as error:
            record_error(hold, error)
    for turn in itertools.count():
        valid = check(hold, held)
        if token and step["writes"] and (not valid or turn % PLAN["checks_per_write"] == 0):
            await io.write(f"{hold} {fenced.name}#{fenced.slot or 0} {token}\n".encode())
        if not valid or ((time.monotonic() >= until or is_flagged("faults_ended")) and not must_go_on()):
            return valid
        await io.sleep(PLAN["check_every"])


async def use(hold, held, step, io, **options):
    is_valid = await work(hold, held, step, io, **options)
    if not is_valid and await io.result(held.wait_lost(PLAN["told_within"])):
        record("told", hold)
    record("release", hold)


async def release(hold, held, io):
    try:
        await io.result(held.release())
        record("released", hold)
    except crosslock.LockLost:
        record("raised", hold)


async def attempt(client, hold, step, io):
    if held := await acquire(client, hold, step, io):
        await use(hold, held, step, io)
        await release(hold, held, io)
