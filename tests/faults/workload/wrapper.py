"""Runs job.py under `crosslock run`, which stays in this process group and so is killed or paused with it."""

import json
import os
import subprocess
import sys
from pathlib import Path

from records import PLAN, record, record_ask

_JOB = [sys.executable, "-IS", Path(__file__).with_name("job.py")]
_ENDINGS = {0: "released", 75: "busy", 69: "outage", 70: "raised"}


async def attempt(_client, hold, step, _io):
    options = ["--wait", f"{step['timeout']}", *(["--max-hold", f"{step['limit']}"] if step["limit"] else [])]
    timing = (step["hold"], PLAN["check_every"], PLAN["checks_per_write"])
    job = [*_JOB, hold, PLAN["resource"], PLAN["faults_ended"], *map(str, timing), PLAN["flaw"] or "none"]
    record_ask(hold, step["name"], step)
    ended = subprocess.run(
        [PLAN["crosslock"], "run", *options, step["name"], "--", *job],
        # libfaketime has a mutex, which the guardian's fork could copy while it is locked.
        env={**os.environ, "LD_PRELOAD": "", "CROSSLOCK_URL": PLAN["url"]},
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    ending = _ENDINGS.get(ended.returncode, "error")
    record(ending, hold, json.dumps(f"{ended.returncode}: {ended.stderr}"))
    record("ended", hold)
