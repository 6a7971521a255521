"""The Python workload's leases."""

import time

from records import PLAN, is_flagged, record, record_ask, record_error, record_grant

import crosslock


async def attempt(client, hold, step, io):
    leases, name = client.leases(hold, PLAN["ttl"]), step["name"]
    record_ask(hold, name, step)
    try:
        await (leases.claim_async if step["claims"] else leases.acquire_async)(name)
    except crosslock.LockError as error:
        return record_error(hold, error)
    record_grant(hold)
    for _ in range(step["renewals"]):
        if is_flagged("faults_ended"):
            break
        await io.sleep(step["hold"])
        before = time.monotonic()
        try:
            await leases.renew_async(name)
            record("renewed", hold, at=before)
        except crosslock.LockLost:
            record("lost", hold)
            return record("ended", hold)
        except crosslock.LockError as error:
            record_error(hold, error)
    if not step["fails"]:
        record("release", hold)
        try:
            await leases.release_async(name)
        except crosslock.LockLost:
            pass
        except crosslock.LockError as error:
            record_error(hold, error)
    record("ended", hold)
