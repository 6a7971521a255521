"""The Python workload; ../plan.py describes what it does, and ../history.py what it records."""

import asyncio
import itertools
import json
import os
import sys
import threading
import time
from pathlib import Path

import crosslock

PLAN = json.loads(Path(sys.argv[1]).read_text())


def record(event, hold, detail="", at=None):
    os.write(1, f"{at or time.monotonic():.6f} {event} {hold} {detail}\n".encode())


class WorkFailed(Exception):
    pass


def record_error(hold, error):
    passing = isinstance(error, crosslock.StoreError) and error.retryable
    record("outage" if passing else "error", hold, json.dumps(str(error)))


def check(hold, held):
    before = time.monotonic()
    lost = held.lost
    record("lost" if lost else "valid", hold, at=None if lost else before)
    return not lost


async def acquire(client, hold, name, step):
    lock = client.lock(name, timeout=step["timeout"], metadata=hold, shared=step["mode"] == "shared")
    record("ask", hold, f"{name} {step['mode']}")
    try:
        held = await asyncio.wait_for(lock.acquire_async(), step["cancel"])
    except crosslock.LockTimeout:
        record("busy", hold)
    except asyncio.TimeoutError:
        record("cancel", hold)
    except crosslock.LockError as error:
        record_error(hold, error)
    else:
        record("grant", hold, time.time())
        return held


async def work(hold, held, name, step, resource):
    async def write():
        if token and step["writes"]:
            resource[1].write(f"{hold} {name} {token}\n".encode())
            await resource[0].readline()

    until, token = time.monotonic() + step["hold"], None
    if check(hold, held) and step["fence"]:
        try:
            token = await held.fencing_token()
            record("token", hold, token)
        except crosslock.LockLost:
            record("lost", hold)
        except crosslock.LockError as error:
            record_error(hold, error)
    for turn in itertools.count():
        valid = check(hold, held)
        if not valid or turn % PLAN["checks_per_write"] == 0:
            await write()
        if not valid or time.monotonic() >= until or os.path.exists(PLAN["faults_ended"]):
            return valid
        await asyncio.sleep(PLAN["check_every"])


async def use(hold, held, name, step, resource):
    if not await work(hold, held, name, step, resource) and await held.wait_lost(PLAN["told_within"]):
        record("told", hold)
    record("release", hold)


async def run_once(client, hold, step, resource):
    name, within, held = step["name"], step["within"], None
    record("ask", hold, f"{name} {step['mode']} {within}")
    try:
        async with client.once(name, within, retry=step["mode"] == "once", timeout=step["timeout"]) as held:
            if held:
                record("grant", hold, time.time())
                await use(hold, held, name, step, resource)
                if step["fails"]:
                    raise WorkFailed
        record("released" if held else "skip", hold)
    except WorkFailed:
        record("ended", hold)
    except crosslock.LockLost:
        record("raised" if held and not step["fails"] else "ended", hold)
    except crosslock.LockError as error:
        record_error(hold, error)
        if held:
            record("ended", hold)


async def stand(client, label, terms):
    name, number = terms[0]["name"], 0

    async def lead(held):
        nonlocal number
        hold = f"{label}.{number}"
        record("grant", hold, time.time())
        try:
            await work(hold, held, name, terms[number % len(terms)], None)
        finally:
            record("ended", hold)
            number += 1
            record("ask", f"{label}.{number}", f"{name} lead")

    record("ask", f"{label}.0", f"{name} lead")
    async with client.elect(name, lead):
        while not os.path.exists(PLAN["stop"]):
            await asyncio.sleep(0.1)
    record("cancel", f"{label}.{number}")


async def attempt(client, hold, step, resource):
    if step["within"]:
        return await run_once(client, hold, step, resource)
    name = step["name"].replace("#", hold)
    if not (held := await acquire(client, hold, name, step)):
        return
    await use(hold, held, name, step, resource)
    try:
        await held.release()
        record("released", hold)
    except crosslock.LockLost:
        record("raised", hold)


async def task(client, label, steps):
    resource = await asyncio.open_unix_connection(PLAN["resource"])
    due = time.monotonic()
    for number, step in enumerate(itertools.cycle(steps)):
        if os.path.exists(PLAN["stop"]):
            return
        await attempt(client, f"{label}.{number}", step, resource)
        due = (due if PLAN["paced"] else time.monotonic()) + step["rest"]
        await asyncio.sleep(due - time.monotonic())


async def main():
    if PLAN["flaw"]:
        from flawed_lock import FlawedClient

        client = FlawedClient(PLAN["url"], PLAN["flaw"])
    else:
        client = crosslock.connect(PLAN["url"])
    label = PLAN["label"]
    tasks = [task(client, f"{label}.{n}", steps) for n, steps in enumerate(PLAN["tasks"])]
    if PLAN["terms"]:
        tasks.append(stand(client, f"{label}.lead", PLAN["terms"]))
    await asyncio.gather(*tasks)
    record("idle", label)
    await asyncio.Event().wait()


def exit_with_runner():
    os.read(0, 1)
    os._exit(0)


threading.Thread(target=exit_with_runner, daemon=True).start()
asyncio.run(main())
