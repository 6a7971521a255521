// The Node workload's leases.

import { setTimeout as sleep } from "node:timers/promises";
import { LockLost } from "crosslock";
import { isFlagged, ms, now, plan, record, recordAsk, recordError, recordGrant } from "./records.mjs";

export async function attemptLease(client, hold, step) {
  const leases = client.leases(hold, ms(plan.ttl));
  recordAsk(hold, step.name, step);
  try {
    await (step.claims ? leases.claim(step.name) : leases.acquire(step.name));
  } catch (error) {
    return recordError(hold, error);
  }
  recordGrant(hold);
  for (let turn = 0; turn < step.renewals && !isFlagged("faults_ended"); turn++) {
    await sleep(ms(step.hold));
    const before = now();
    try {
      await leases.renew(step.name);
      record("renewed", hold, "", before);
    } catch (error) {
      if (error instanceof LockLost) {
        record("lost", hold);
        return record("ended", hold);
      }
      recordError(hold, error);
    }
  }
  if (!step.fails) {
    record("release", hold);
    await leases.release(step.name).catch((error) => error instanceof LockLost || recordError(hold, error));
  }
  record("ended", hold);
}
