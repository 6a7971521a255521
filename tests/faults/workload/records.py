"""The plan of a Python workload, and the events that it records."""

import json
import os
import sys
import time
from pathlib import Path

import crosslock

PLAN = json.loads(Path(sys.argv[1]).read_text())


def is_flagged(flag):
    return os.access(PLAN[flag], os.F_OK)


def record(event, hold, detail="", at=None):
    os.write(1, f"{at or time.monotonic():.6f} {event} {hold} {detail}\n".encode())


def record_ask(hold, name, step):
    record("ask", hold, f"{name} {step['mode']} {step['limit']}")


def record_grant(hold, slot=None):
    record("grant", hold, f"{time.time()} {slot or 0}")


def record_error(hold, error):
    if isinstance(error, crosslock.LockTimeout):
        return record("busy", hold)
    passing = isinstance(error, crosslock.StoreError) and error.retryable
    record("outage" if passing else "error", hold, json.dumps(str(error)))


def check(hold, held):
    before = time.monotonic()
    lost = held.lost
    record("lost" if lost else "valid", hold, at=None if lost else before)
    return not lost
