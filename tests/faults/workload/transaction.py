"""The Python workload's transaction locks, through asyncpg."""

import asyncio
import json
import time

import asyncpg
from records import PLAN, is_flagged, record, record_ask, record_error, record_grant

import crosslock

_DRIVER_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
_connection = None


async def attempt(client, hold, step, _io):
    global _connection
    record_ask(hold, step["name"], step)
    # Cancelling a query first would make asyncpg send a request of its own to a server that may be silent.
    running = asyncio.create_task(_transact(client, hold, step))
    await asyncio.wait([running], timeout=step["limit"])
    try:
        if running.done():
            return running.result()
        problem = "no answer"
    except _DRIVER_ERRORS as error:
        problem = str(error)
    if _connection:
        _connection.terminate()
    _connection = None
    running.cancel()
    record("outage", hold, json.dumps(problem))
    record("ended", hold)


async def _transact(client, hold, step):
    global _connection
    _connection = connection = _connection or await asyncpg.connect(PLAN["database"])
    await connection.execute(f"BEGIN; {PLAN['after_begin']}")
    try:
        await client.transaction_lock_async(connection, step["name"], step["timeout"])
    except crosslock.LockError as error:
        record_error(hold, error)
        await connection.execute("ROLLBACK")
        return
    record_grant(hold)
    until = time.monotonic() + step["hold"]
    while True:
        before = time.monotonic()
        await connection.execute("SELECT 1")
        record("valid", hold, at=before)
        if time.monotonic() >= until or is_flagged("faults_ended"):
            break
        await asyncio.sleep(PLAN["check_every"])
    record("release", hold)
    await connection.execute("ROLLBACK" if step["fails"] else "COMMIT")
    record("released", hold)
