// The Node workload; ../plan.py describes what it does, and ../history.py what it records.

import { once } from "node:events";
import { createConnection } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, LockLost } from "crosslock";
import { attemptLease } from "./lease.mjs";
import { isFlagged, ms, now, plan, record, recordAsk, recordError, recordGrant } from "./records.mjs";
import { attemptTransaction } from "./transaction.mjs";

const client = connect(plan.url);

function check(hold, held) {
  const before = now();
  const lost = held.lost;
  record(lost ? "lost" : "valid", hold, "", lost ? now() : before);
  return !lost;
}

// The hold whose token is drawn.
const fencedOf = (held, step) => (step.mode === "all" ? held.get(step.name.split(",")[0]) : held);

function take(name, step, options) {
  if (step.mode === "all") return client.lockAll(name.split(","), options);
  if (step.mode === "semaphore") return client.semaphore(name, step.limit, options);
  if (step.mode === "max-hold") return client.acquire(name, { ...options, maxHoldMs: ms(step.limit) });
  return client.acquire(name, { ...options, shared: step.mode === "shared" });
}

async function acquire(hold, step) {
  const name = step.name.replace("#", hold);
  const signal = step.cancel === null ? undefined : AbortSignal.timeout(ms(step.cancel));
  recordAsk(hold, name, step);
  try {
    const held = await take(name, step, { timeoutMs: ms(step.timeout), metadata: hold, signal });
    recordGrant(hold, fencedOf(held, step).slot);
    return held;
  } catch (error) {
    if (error === signal?.reason) record("cancel", hold);
    else recordError(hold, error);
  }
}

async function work(hold, held, step, resource) {
  const until = now() + step.hold;
  const fenced = fencedOf(held, step);
  let token;
  if (step.fence && check(hold, held)) {
    try {
      token = await fenced.fencingToken();
      record("token", hold, token);
    } catch (error) {
      if (error instanceof LockLost) record("lost", hold);
      else recordError(hold, error);
    }
  }
  for (let turn = 0; ; turn++) {
    const valid = check(hold, held);
    if (token && step.writes && (!valid || turn % plan.checks_per_write === 0)) {
      resource.write(`${hold} ${fenced.name}#${fenced.slot ?? 0} ${token}\n`);
      await once(resource, "data");
    }
    if (!valid || now() >= until || isFlagged("faults_ended")) return valid;
    await sleep(ms(plan.check_every));
  }
}

async function use(hold, held, step, resource) {
  const told = once(held.signal, "abort");
  const valid = await work(hold, held, step, resource);
  if (!valid && (held.signal.aborted || (await Promise.race([told, sleep(ms(plan.told_within))])))) {
    record("told", hold);
  }
  record("release", hold);
}

async function runOnce(hold, step, resource) {
  const options = { withinMs: ms(step.limit), retry: step.mode === "once", timeoutMs: ms(step.timeout) };
  const failure = new Error("the work failed");
  let hasBegun = false;
  recordAsk(hold, step.name, step);
  try {
    const { ran } = await client.once(step.name, options, async (held) => {
      recordGrant(hold);
      hasBegun = true;
      await use(hold, held, step, resource);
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
    recordGrant(hold());
    await work(hold(), held, terms[number % terms.length]);
    record("ended", hold());
    number++;
    record("ask", hold(), `${name} lead`);
  });
  while (!isFlagged("stop")) await sleep(100);
  await election.close();
  record("cancel", hold());
}

async function attempt(hold, step, resource) {
  if (step.mode === "once" || step.mode === "no-retry") return runOnce(hold, step, resource);
  if (step.mode === "lease") return attemptLease(client, hold, step);
  if (step.mode === "transaction") return attemptTransaction(client, hold, step);
  const held = await acquire(hold, step);
  if (!held) return;
  await use(hold, held, step, resource);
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
  for (let number = 0; !isFlagged("stop"); number++) {
    const step = steps[number % steps.length];
    await attempt(`${plan.label}.${index}.${number}`, step, resource);
    if (!step.rest) continue;
    due = (step.paced ? due : now()) + step.rest;
    await sleep(ms(due - now()));
  }
}

process.stdin.on("end", () => process.exit()).resume();
await Promise.all([...plan.tasks.map(task), plan.terms.length && stand(plan.terms)]);
record("idle", plan.label);
