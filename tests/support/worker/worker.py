"""The Python worker; ../workers.py describes the commands."""

import json
import sys
import time
from pathlib import Path

import crosslock

holds = {}


def keep(name, held):
    if held is None:
        return False
    holds[name] = held
    return held.slot or True


def deposit(name, ledger, times):
    for _ in range(times):
        with crosslock.lock(name) as held:
            token = held.fencing_token()
            balance = Path(ledger).read_text().count("\n")
            time.sleep(0.002)
            with Path(ledger).open("a") as file:
                file.write(f"{balance + 1} {token} python\n")


COMMANDS = {
    "acquire": lambda name, timeout=None: keep(name, crosslock.lock(name, timeout=timeout).acquire()),
    "try_acquire": lambda name: keep(name, crosslock.lock(name).try_acquire()),
    "semaphore": lambda name, limit: keep(name, crosslock.semaphore(name, limit).acquire()),
    "instance_id": lambda name, limit: keep(name, crosslock.instance_id(name, limit)),
    "share": lambda name: keep(name, crosslock.lock(name, shared=True).acquire()),
    "once": lambda name, seconds: crosslock.once(name, seconds)(lambda: True)() or False,
    "elect": lambda name: holds.update({name: crosslock.elect(name)}),
    "is_leader": lambda name: holds[name].is_leader,
    "lost": lambda name: holds[name].lost,
    "fencing_token": lambda name: holds[name].fencing_token(),
    "release": lambda name: holds[name].release(),
    "deposit": deposit,
}

for line in sys.stdin:
    command, *arguments = json.loads(line)
    try:
        reply = {"ok": COMMANDS[command](*arguments)}
    except (crosslock.LockError, KeyboardInterrupt) as error:
        reply = {"error": type(error).__name__, "message": str(error)}
    print(json.dumps(reply), flush=True)
