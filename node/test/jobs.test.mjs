import assert from "node:assert/strict";
import { once as event } from "node:events";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { ConfigError, connect, LockLost } from "crosslock";
import { lose } from "crosslock/testing";
import { eventually, gate, isFree, memoryUrl } from "./support.mjs";

const hour = { withinMs: 3_600_000 };
const fail = () => Promise.reject(new RangeError("oops"));

test("once gives the work's value, and marks only work that has succeeded", async () => {
  const client = connect(memoryUrl());
  await assert.rejects(client.once("job", hour, fail), RangeError);
  const result = await client.once("job", hour, async (held) => [
    held.name,
    await client.once("job", hour, fail),
  ]);
  assert.deepEqual(result, { ran: true, value: ["job", { ran: false, value: undefined }] });
  assert.equal((await client.once("job", hour, fail)).ran, false);
  assert.deepEqual([await client.clearOnce("job"), await client.clearOnce("job")], [true, false]);
  await assert.rejects(client.once("job", { ...hour, retry: false }, fail), RangeError);
  assert.equal((await client.once("job", hour, fail)).ran, false);
});

test("work that releases its own lock is marked by how it ends", async () => {
  const client = connect(memoryUrl());
  await assert.rejects(
    client.once("job", hour, (held) => held.release().then(fail)),
    RangeError,
  );
  const result = await client.once("job", hour, (held) => held.release().then(() => isFree(client, "job")));
  assert.deepEqual(result, { ran: true, value: true });
  assert.equal((await client.once("job", hour, fail)).ran, false);
});

test("what cannot be shared or run under a lock is a ConfigError", async () => {
  const client = connect(memoryUrl());
  function* generator() {}
  for (const bad of [
    () => client.once("job", { withinMs: 0 }, fail),
    () => client.once("job", { withinMs: Number.POSITIVE_INFINITY }, fail),
    () => client.once("job", {}, fail),
    () => client.once("job", fail),
    () => client.once("job", hour, generator),
    () => client.once("job", { ...hour, shared: true }, fail),
    () => client.semaphore("job", 2, { shared: true }),
    () => client.acquire("job", { shared: "false" }),
    () => client.close({ timeout: 5 }),
    async () => client.elect("job", generator),
    async () => client.elect("job", { shared: true }),
    async () => client.elect("job", { ttlMs: 1 }),
  ]) {
    await assert.rejects(bad, ConfigError, String(bad));
  }
});

test("readers overlap, and keep a writer out", async () => {
  const client = connect(memoryUrl());
  await client.withLock("a", { shared: true }, async () => {
    const second = await client.tryAcquire("a", { shared: true });
    assert.deepEqual([(await client.holders()).length, await isFree(client, "a")], [2, false]);
    await second.release();
  });
  assert.ok(await isFree(client, "a"));
});

test("lead is aborted on a loss and on closing, and its failure is a warning", async () => {
  const client = connect(memoryUrl());
  const log = [];
  const warned = event(process, "warning");
  const election = client.elect("leader", { metadata: "me" }, async (held) => {
    if (log.push("began") === 1) await fail();
    await event(held.signal, "abort");
    await sleep(20);
    log.push("ended");
  });
  assert.match((await warned)[0].message, /oops/);
  await eventually(() => log.length === 2);
  assert.deepEqual([election.isLeader, (await election.leader()).metadata], [true, "me"]);
  lose("leader", { client });
  assert.equal(election.isLeader, false);
  await eventually(() => log.length === 4);
  await election.close();
  assert.deepEqual(log, ["began", "began", "ended", "began", "ended"]);
  assert.deepEqual([election.isLeader, await election.leader()], [false, null]);
  await Promise.all([election.resign(), election.close()]);
});

test("closing waits for running blocks up to its deadline, and ends elections", async () => {
  const client = connect(memoryUrl());
  const election = client.elect("leader");
  const [entered, mayEnd] = [gate(), gate()];
  const block = client.withLock("a", () => Promise.all([entered.open(), mayEnd.opened]));
  await entered.opened;
  const stuck = await client.acquire("b");
  const closing = client.close({ timeoutMs: 1000 });
  await assert.rejects(client.acquire("c"), /closed/);
  mayEnd.open();
  await block;
  await closing;
  assert.equal(election.isLeader, false);
  await assert.rejects(stuck.release(), LockLost);
});
