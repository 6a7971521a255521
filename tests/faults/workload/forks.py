"""A holder that forks. It runs on the main thread, so that its child can exit as a program does."""

import os
import sys

import holds
from records import record


async def attempt(client, hold, step, io):
    if not (held := await holds.acquire(client, hold, step, io)):
        return
    if not (pid := os.fork()):
        await _be_child(client, hold, held, step, io)
    statuses = []

    def is_running(flags=os.WNOHANG):
        if not statuses and (ended := os.waitpid(pid, flags))[0]:
            statuses.append(os.waitstatus_to_exitcode(ended[1]))
        return not statuses

    await holds.use(hold, held, step, io, must_go_on=is_running)
    is_running(0)
    if statuses != [0]:
        record("error", hold, f"that its child exited with {statuses[0]}")
    await holds.release(hold, held, io)


async def _be_child(client, parent, inherited, step, io):
    if not inherited.lost:
        record("inherited", parent)
    label, task, number = parent.rsplit(".", 2)
    await io.connect()
    for index, own in enumerate(step["in_child"]):
        await holds.attempt(client, f"{label}.{task}-child-{index}.{number}", own, io)
    # The exit closes the parent's coroutines, which would record their ends.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    if step["fails"]:
        await holds.release(parent, inherited, io)
    sys.exit()
