// The plan of a Node workload, and the events that it records.

import { existsSync, readFileSync, writeSync } from "node:fs";
import { LockError, LockTimeout } from "crosslock";

export const plan = JSON.parse(readFileSync(process.argv[2], "utf8"));

export const now = () => Number(process.hrtime.bigint()) / 1e9;
export const ms = (seconds) => Math.max(0, Math.round(seconds * 1000));
export const isFlagged = (flag) => existsSync(plan[flag]);

export function record(event, hold, detail = "", at = now()) {
  writeSync(1, `${at.toFixed(6)} ${event} ${hold} ${detail}\n`);
}

export const recordAsk = (hold, name, step) => record("ask", hold, `${name} ${step.mode} ${step.limit}`);
export const recordGrant = (hold, slot = 0) => record("grant", hold, `${Date.now() / 1000} ${slot}`);

export function recordError(hold, error) {
  if (!(error instanceof LockError)) throw error;
  if (error instanceof LockTimeout) record("busy", hold);
  else record(error.retryable ? "outage" : "error", hold, JSON.stringify(error.message));
}
