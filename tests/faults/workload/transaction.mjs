// The Node workload's transaction locks, through node-postgres.

import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";
import { isFlagged, ms, now, plan, record, recordAsk, recordError, recordGrant } from "./records.mjs";

const requireDriver = createRequire(new URL("../../transaction_lock/node/", import.meta.url));
const pg = plan.database && requireDriver("pg");
let kept;

export async function attemptTransaction(client, hold, step) {
  recordAsk(hold, step.name, step);
  // A query that is under way, or the next one, fails with the same error.
  const connection = kept ?? new pg.Client(plan.database).on("error", () => {});
  const hangUp = () => connection.connection.stream.destroy();
  const timer = setTimeout(hangUp, ms(step.limit));
  try {
    if (!kept) await connection.connect();
    await transact(client, connection, hold, step);
    kept = connection;
  } catch (error) {
    hangUp();
    kept = undefined;
    record("outage", hold, JSON.stringify(error.message));
    record("ended", hold);
  }
  clearTimeout(timer);
}

async function transact(client, connection, hold, step) {
  await connection.query(`BEGIN; ${plan.after_begin}`);
  try {
    await client.transactionLock(connection, step.name, { timeoutMs: ms(step.timeout) });
  } catch (error) {
    recordError(hold, error);
    return connection.query("ROLLBACK");
  }
  recordGrant(hold);
  for (const until = now() + step.hold; ; await sleep(ms(plan.check_every))) {
    const before = now();
    await connection.query("SELECT 1");
    record("valid", hold, "", before);
    if (now() >= until || isFlagged("faults_ended")) break;
  }
  record("release", hold);
  await connection.query(step.fails ? "ROLLBACK" : "COMMIT");
  record("released", hold);
}
