import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { describe, test } from "node:test";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";
import { connect, Held, LimitExceeded, LockError, LockLost, LockTimeout, StoreError } from "crosslock";
import { fileUrl, isAvailable, isFree, memoryUrl, program, serverUrl, unique } from "./support.mjs";

const STORES = {
  memory: memoryUrl,
  file: fileUrl,
  postgres: () => serverUrl("postgres"),
  mysql: () => serverUrl("mysql"),
  redis: () => serverUrl("redis"),
};

for (const [store, url] of Object.entries(STORES)) {
  describe(store, { skip: !isAvailable(store) }, () => {
    test("withLock holds the lock during the work, returns its result and releases", async () => {
      // A client knows its own holds without asking the store, so a rival looks.
      const [shared, name] = [url(), unique()];
      const [client, rival] = [connect(shared), connect(shared)];
      const result = await client.withLock(name, { ttlMs: 2000 }, async (held) => {
        assert.ok(held instanceof Held);
        assert.deepEqual({ ...held }, { name, ttlMs: 2000, slot: undefined });
        assert.equal(await isFree(rival, name), false);
        return 42;
      });
      assert.equal(result, 42);
      assert.ok(await isFree(rival, name));
    });

    test("concurrent callers run one at a time, in the order of their calls", async () => {
      const [client, name, log] = [connect(url()), unique(), []];
      const callers = Array.from({ length: 50 }, (_, caller) => caller);
      const work = (caller) => async () => {
        log.push(caller);
        await nextTurn();
        log.push(caller);
      };
      await Promise.all(callers.map((caller) => client.withLock(name, work(caller))));
      assert.deepEqual(
        log,
        callers.flatMap((caller) => [caller, caller]),
      );
    });

    test("a wait that runs out is a LockTimeout that names the lock", async () => {
      const [shared, name] = [url(), unique()];
      await connect(shared).withLock(name, async () => {
        const began = performance.now();
        const error = await connect(shared)
          .acquire(name, { timeoutMs: 80.5 })
          .catch((thrown) => thrown);
        assert.ok(performance.now() - began >= 80);
        assert.ok(error instanceof LockTimeout && error instanceof LockError);
        assert.deepEqual([error.name, error.code, error.lockName], ["LockTimeout", "LOCK_TIMEOUT", name]);
      });
    });

    test("a fencing token is a bigint that is constant for a hold and rises between holds", async () => {
      const [client, name] = [connect(url()), unique()];
      const held = await client.acquire(name);
      const [token, again] = await Promise.all([held.fencingToken(), held.fencingToken()]);
      await held.release();
      assert.equal(typeof token, "bigint");
      assert.deepEqual([again, await held.fencingToken()], [token, token]);
      assert.ok((await client.withLock(name, (next) => next.fencingToken())) > token);
    });

    test("an abort at any moment either rejects with the lock free, or resolves with a hold", async () => {
      const [shared, name, outcomes] = [url(), unique(), new Set()];
      const [client, rival] = [connect(shared), connect(shared)];
      const moments = [() => {}, () => Promise.resolve(), nextTurn, () => sleep(1), (attempt) => attempt];
      for (let round = 0; round < 40; round++) {
        const controller = new AbortController();
        const blocker = round % 2 ? await client.acquire(name) : undefined;
        const attempt = client.acquire(name, { signal: controller.signal }).catch((reason) => reason);
        blocker?.release();
        const waiting = moments[round % moments.length](attempt);
        if (waiting) await waiting;
        controller.abort("enough");
        const outcome = await attempt;
        outcomes.add(typeof outcome);
        if (outcome !== "enough") {
          assert.equal(await isFree(rival, name), false);
          await outcome.release();
        }
        await rival.withLock(name, { timeoutMs: 5000 }, () => {});
      }
      assert.deepEqual([...outcomes].sort(), ["object", "string"]);
    });
  });
}

test("an error of the work, even a falsy one, is passed on and the lock is released", async () => {
  const client = connect(memoryUrl());
  for (const thrown of [new Error("mine"), undefined, { failure: "LockLost" }]) {
    const work = () => {
      throw thrown;
    };
    await assert.rejects(client.withLock("a", work), (error) => error === thrown);
    assert.ok(await isFree(client, "a"));
  }
});

test("a released hold is not lost, fails its checks, and leaves the next holder alone", async () => {
  const client = connect(memoryUrl());
  const held = await client.acquire("a");
  const { signal } = held;
  await held[Symbol.asyncDispose]();
  const next = await client.acquire("a");
  await held.release();
  await nextTurn();
  assert.deepEqual([held.lost, signal.aborted, held.signal], [false, false, signal]);
  assert.throws(() => held.check(), { code: "LOCK_LOST", lockName: "a", message: /already been released/ });
  assert.throws(() => held.setMaxHold(5), LockLost);
  await assert.rejects(held.fencingToken(), LockLost);
  assert.match(inspect(held), /name: 'a'.*released: true/s);
  await next.release();
});

test("a signal that is already aborted takes nothing, and its reason is the rejection", async () => {
  const client = connect(memoryUrl());
  const signal = AbortSignal.abort({ failure: "mine" });
  await assert.rejects(client.withLock("a", { signal }, assert.fail), (error) => error === signal.reason);
  await assert.rejects(client.tryAcquire("a", { signal }), (error) => error === signal.reason);
  assert.ok(await isFree(client, "a"));
});

test("one signal cancels many waiters, with no leak warning and no listener left", async (t) => {
  const { stderr } = await program(t, memoryUrl(), async ({ acquire, tryAcquire }) => {
    const assert = require("node:assert/strict");
    const controller = new AbortController();
    const { signal } = controller;
    const held = await acquire("a");
    const waits = Array.from({ length: 100 }, () => acquire("a", { signal }).catch((error) => error.name));
    controller.abort();
    assert.deepEqual(new Set(await Promise.all(waits)), new Set(["AbortError"]));
    assert.deepEqual(require("node:events").getEventListeners(signal, "abort"), []);
    await held.release();
    assert.ok(await tryAcquire("a"));
  }).succeeds();
  assert.equal(stderr, "");
});

test("loops that never have to wait still let timers run", async () => {
  const client = connect(memoryUrl());
  const taken = await client.acquire("taken");
  const steps = [
    () => client.withLock("free", () => {}),
    () => Promise.all([client.withLock("shared", () => {}), client.withLock("shared", () => {})]),
    () => client.tryAcquire("taken"),
    () => client.acquire("taken", { timeoutMs: 0 }).catch(() => {}),
  ];
  for (const step of steps) {
    let ticks = 0;
    const timer = setInterval(() => ticks++, 1);
    const giveUpAt = performance.now() + 5000;
    while (ticks < 5 && performance.now() < giveUpAt) await step();
    clearInterval(timer);
    assert.ok(ticks >= 5, `${step} starved the event loop`);
  }
  await taken.release();
});

test("fake timers do not stall a lock", async (t) => {
  await sleep(5);
  t.mock.timers.enable();
  assert.equal(await connect(memoryUrl()).withLock("a", () => "done"), "done");
});

test("the work runs in its caller's async context, also after a wait", async () => {
  const [client, storage] = [connect(memoryUrl()), new AsyncLocalStorage()];
  const work = () => nextTurn().then(() => storage.getStore());
  const seen = [1, 2, 3].map((caller) => storage.run(caller, () => client.withLock("a", work)));
  assert.deepEqual(await Promise.all(seen), [1, 2, 3]);
});

test("closing a client fails its waiters and later calls, and frees its locks", async () => {
  const url = fileUrl();
  const client = connect(url);
  const held = await client.acquire("a");
  const waiter = assert.rejects(client.acquire("a"), { code: "STORE_ERROR", retryable: false });
  await client[Symbol.asyncDispose]();
  await waiter;
  await assert.rejects(client.acquire("b"), StoreError);
  assert.throws(() => held.check(), LockLost);
  assert.ok(await isFree(connect(url), "a"));
});

test("one lock more than max_held is LimitExceeded", async () => {
  const client = connect(`${memoryUrl()}?max_held=1`);
  await client.withLock("a", () => assert.rejects(client.acquire("b"), LimitExceeded));
});

test("a wrong password is a StoreError that is not worth a retry, and does not show the password", {
  skip: !isAvailable("postgres"),
}, async () => {
  const url = new URL(serverUrl("postgres"));
  url.password = "hunter2";
  const error = await connect(url)
    .tryAcquire("a")
    .catch((thrown) => thrown);
  assert.ok(error instanceof StoreError);
  assert.deepEqual([error.retryable, error.lockName], [false, "a"]);
  assert.doesNotMatch(inspect(error, { showHidden: true }), /hunter2/);
});
