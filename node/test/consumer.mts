// Compiled and run by package.test.mjs, as a user's project would be.
import assert from "node:assert/strict";
import {
  acquire,
  configure,
  type HeldAll,
  LockError,
  lockAll,
  semaphore,
  tryAcquire,
  withLock,
} from "crosslock";
import { hold } from "crosslock/testing";
import { lockMiddleware } from "crosslock/web";
import express, { type Request } from "express";

await using client = configure("memory://");

{
  await using held = await acquire("a");
  const token: bigint = await held.fencingToken();
  await using busy = await tryAcquire("a");
  assert.ok(token > 0n && busy === null);
}
{
  await using _rival = hold("a");
  await assert.rejects(
    withLock("a", { timeoutMs: 0 }, () => {}),
    LockError,
  );
}

const name: string = await client.withLock("a", (held) => held.name);
const slot: number = await semaphore("pool", 2, { ttlMs: 1000 }, async (held) => held.slot);
await using all: HeldAll = await lockAll(["a", "b"]);
assert.deepEqual([name, slot, all.names], ["a", 1, ["a", "b"]]);

// @ts-expect-error: a misspelt option
await assert.rejects(acquire("a", { timeout: 5 }));

express()
  .use(lockMiddleware((request: Request) => request.get("Idempotency-Key")))
  .post(
    "/:id",
    lockMiddleware((request: Request<{ id: string }>) => `account:${request.params.id}`),
    (request, response) => {
      response.send(request.params.id);
    },
  );
