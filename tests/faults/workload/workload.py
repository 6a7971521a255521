"""The Python workload; ../plan.py describes what it does, and ../history.py what it records."""

import asyncio
import importlib
import itertools
import os
import sys
import threading
import time
import traceback

import holds
from records import PLAN, is_flagged, record, record_ask, record_error, record_grant

import crosslock

# The modes that have a module of their own, which is imported only if the plan has them.
_MODULES = {"lease": "lease", "transaction": "transaction", "fork": "forks", "run": "wrapper"}


class WorkFailed(Exception):
    pass


async def run_once(client, hold, step, io):
    name, within, held = step["name"], step["limit"], None
    record_ask(hold, name, step)
    try:
        async with client.once(name, within, retry=step["mode"] == "once", timeout=step["timeout"]) as held:
            if held:
                record_grant(hold)
                await holds.use(hold, held, step, io)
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
        record_grant(hold)
        try:
            await holds.work(hold, held, terms[number % len(terms)], holds.OnLoop())
        finally:
            record("ended", hold)
            number += 1
            record("ask", f"{label}.{number}", f"{name} lead")

    record("ask", f"{label}.0", f"{name} lead")
    async with client.elect(name, lead):
        while not is_flagged("stop"):
            await asyncio.sleep(0.1)
    record("cancel", f"{label}.{number}")


def attempts():
    modes = {step["mode"] for steps in PLAN["tasks"] for step in steps}
    modules = {mode: importlib.import_module(_MODULES[mode]) for mode in modes & set(_MODULES)}
    return {"once": run_once, "no-retry": run_once} | {mode: each.attempt for mode, each in modules.items()}


async def task(client, index, io):
    await io.connect()
    due = time.monotonic()
    for number, step in enumerate(itertools.cycle(PLAN["tasks"][index])):
        if is_flagged("stop"):
            return
        await ATTEMPTS.get(step["mode"], holds.attempt)(client, f"{PLAN['label']}.{index}.{number}", step, io)
        if step["rest"]:
            due = (due if step["paced"] else time.monotonic()) + step["rest"]
            await io.sleep(due - time.monotonic())


def tasks_in(*modes):
    return [index for index, steps in enumerate(PLAN["tasks"]) if steps[0]["mode"] in modes]


async def run_tasks(client):
    indexes = set(range(len(PLAN["tasks"]))) - set(tasks_in("thread", "run", "fork"))
    tasks = [task(client, index, holds.OnLoop()) for index in indexes]
    if PLAN["terms"]:
        tasks.append(stand(client, f"{PLAN['label']}.lead", PLAN["terms"]))
    await asyncio.gather(*tasks)


def run_blocking(client, index):
    holds.OnThread.run(task(client, index, holds.OnThread()))


def connect():
    if not PLAN["flaw"]:
        return crosslock.connect(PLAN["url"])
    import flawed_calls

    if PLAN["flaw"] in flawed_calls.FLAWS:
        return flawed_calls.FlawedClient(crosslock.connect(PLAN["url"]), PLAN["flaw"])
    import flawed_lock

    return flawed_lock.FlawedClient(PLAN["url"], PLAN["flaw"])


def start(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def exit_with_runner():
    os.read(0, 1)
    os._exit(0)


def crash(_kind, error, _trace):
    traceback.print_exception(error)
    os._exit(1)


def main():
    sys.excepthook, threading.excepthook = crash, lambda failure: crash(*failure[:3])
    watching, client = start(exit_with_runner), connect()
    threads = [start(run_blocking, client, index) for index in tasks_in("thread", "run")]
    threads.append(start(asyncio.run, run_tasks(client)))
    for index in tasks_in("fork"):
        run_blocking(client, index)
    for thread in threads:
        thread.join()
    record("idle", PLAN["label"])
    watching.join()


ATTEMPTS = attempts()
main()
