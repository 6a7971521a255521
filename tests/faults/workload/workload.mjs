// The Node workload; ../plan.py describes what it does, and ../history.py what it records.

import { once } from "node:events";
import { existsSync, readFileSync, writeSync } from "node:fs";
import { createConnection } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, LockError, LockLost, LockTimeout } from "crosslock";

const plan = JSON.parse(readFileSync(process.argv[2], "utf8"));
const client = connect(plan.url);

const now = () => Number(process.hrtime.bigint()) / 1e9;
const ms = (seconds) => Math.max(0, Math.round(seconds * 1000));

function record(event, hold, detail = "", at = now()) {
  writeSync(1, `${at.toFixed(6)} ${event} ${hold} ${detail}\n`);
}

function recordError(hold, error) {
  if (!(error instanceof LockError)) throw error;
  record(error.retryable ? "outage" : "error", hold, JSON.stringify(error.message));
}

function check(hold, held) {
  const before = now();
  const lost = held.lost;
  record(lost ? "lost" : "valid", hold, "", lost ? now() : before);
  return !lost;
}

async function acquire(hold, name, step) {
  const signal = step.cancel === null ? undefined : AbortSignal.timeout(ms(step.cancel));
  const shared = step.mode === "shared";
  record("ask", hold, `${name} ${step.mode}`);
  try {
    const held = await client.acquire(name, { timeoutMs: ms(step.timeout), metadata: hold, signal, shared });
    record("grant", hold, Date.now() / 1000);
    return held;
  } catch (error) {
    if (error instanceof LockTimeout) record("busy", hold);
    else if (error === signal?.reason) record("cancel", hold);
    else recordError(hold, error);
  }
}

async function work(hold, held, name, step, resource) {
  const until = now() + step.hold;
  let token;
  if (check(hold, held) && step.fence) {
    try {
      token = await held.fencingToken();
      record("token", hold, token);
    } catch (error) {
      if (error instanceof LockLost) record("lost", hold);
      else recordError(hold, error);
    }
  }
  for (let turn = 0; ; turn++) {
    const valid = check(hold, held);
    if (token && step.writes && (!valid || turn % plan.checks_per_write === 0)) {
      resource.write(`${hold} ${name} ${token}\n`);
      await once(resource, "data");
    }
    if (!valid || now() >= until || existsSync(plan.faults_ended)) return valid;
    await sleep(ms(plan.check_every));
  }
}

async function use(hold, held, name, step, resource) {
  const told = once(held.signal, "abort");
  const valid = await work(hold, held, name, step, resource);
  if (!valid && (held.signal.aborted || (await Promise.race([told, sleep(ms(plan.told_within))])))) {
    record("told", hold);
  }
  record("release", hold);
}

async function runOnce(hold, step, resource) {
  const options = { withinMs: ms(step.within), retry: step.mode === "once", timeoutMs: ms(step.timeout) };
  const failure = new Error("the work failed");
  let hasBegun = false;
  record("ask", hold, `${step.name} ${step.mode} ${step.within}`);
  try {
    const { ran } = await client.once(step.name, options, async (held) => {
      record("grant", hold, Date.now() / 1000);
      hasBegun = true;
      await use(hold, held, step.name, step, resource);
      if (step.fails) throw failure;
    });
    record(ran ? "released" : "skip", hold);
  } catch (error) {
    if (error === failure) return record("ended", hold);
    if (error instanceof LockLost) return record(hasBegun && !step.fails ? "raised" : "ended", hold);
    recordError(hold, error);
    if (hasBegun) record("ended", hold);
  }
}

async function stand(terms) {
  const { name } = terms[0];
  let number = 0;
  const hold = () => `${plan.label}.lead.${number}`;
  record("ask", hold(), `${name} lead`);
  const election = client.elect(name, async (held) => {
    record("grant", hold(), Date.now() / 1000);
    await work(hold(), held, name, terms[number % terms.length]);
    record("ended", hold());
    number++;
    record("ask", hold(), `${name} lead`);
  });
  while (!existsSync(plan.stop)) await sleep(100);
  await election.close();
  record("cancel", hold());
}

async function attempt(hold, step, resource) {
  if (step.within) return runOnce(hold, step, resource);
  const name = step.name.replace("#", hold);
  const held = await acquire(hold, name, step);
  if (!held) return;
  await use(hold, held, name, step, resource);
  try {
    await held.release();
    record("released", hold);
  } catch (error) {
    if (!(error instanceof LockLost)) throw error;
    record("raised", hold);
  }
}

async function task(steps, index) {
  const resource = createConnection(plan.resource);
  let due = now();
  for (let number = 0; !existsSync(plan.stop); number++) {
    const step = steps[number % steps.length];
    await attempt(`${plan.label}.${index}.${number}`, step, resource);
    due = (plan.paced ? due : now()) + step.rest;
    await sleep(ms(due - now()));
  }
}

process.stdin.on("end", () => process.exit()).resume();
await Promise.all([...plan.tasks.map(task), plan.terms.length && stand(plan.terms)]);
record("idle", plan.label);
