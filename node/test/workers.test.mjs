import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { Worker } from "node:worker_threads";
import { connect } from "crosslock";
import { fileUrl, isFree, memoryUrl, program, serverUrl, sourceOf, unique } from "./support.mjs";

/** Holds `name` and waits for it too. Then it reports, and ends as told. */
async function holdAndEnd({ acquire }, name, ending) {
  const { parentPort } = require("node:worker_threads");
  const held = await acquire(name, { timeoutMs: 10_000, ttlMs: 60_000 });
  held.signal.addEventListener("abort", () => {});
  if (ending !== "returns") acquire(name);
  parentPort.postMessage("holding");
  if (ending === "exits") process.exit();
  if (ending === "throws") throw new Error("on purpose");
  while (ending === "is terminated while busy") await acquire(`${name} too`).then((other) => other.release());
}

const ENDINGS = ["returns", "exits", "throws", "is terminated while waiting", "is terminated while busy"];

function startWorker(url, main, ...args) {
  return new Worker(sourceOf(main, ...args), { eval: true, env: { CROSSLOCK_URL: url } });
}

for (const ending of ENDINGS) {
  test(`a worker that ${ending} releases its own locks, and no others`, async () => {
    const url = memoryUrl();
    const client = connect(url);
    const mine = await client.acquire("main");
    const bystander = startWorker(url, holdAndEnd, "bystander", "is terminated while waiting");
    await once(bystander, "message");

    const worker = startWorker(url, holdAndEnd, "worker", ending).on("error", () => {});
    const exited = new Promise((resolve) => worker.on("exit", resolve));
    await new Promise((resolve) => worker.on("message", resolve));
    if (ending.includes("terminated")) await worker.terminate();
    await exited;

    await client.lockAll(["worker", "worker too"], { timeoutMs: 5000 }, () => {});
    assert.equal(await isFree(client, "bystander"), false);
    await mine.release();
    await bystander.terminate();
  });
}

test("200 workers end in every way without a crash, though no other thread loaded the addon", async (t) => {
  // Each needs the lock that the one before it died with.
  const main = async (_, sources) => {
    const { Worker } = require("node:worker_threads");
    let holders = 0;
    for (let run = 0; run < 200; run++) {
      const [ending, source] = sources[run % sources.length];
      const worker = new Worker(source, { eval: true, execArgv: [] });
      worker.on("error", (error) => error.message === "on purpose" || console.error(error));
      worker.on("message", () => {
        holders++;
        if (ending.includes("terminated")) worker.terminate();
      });
      await new Promise((resolve) => worker.on("exit", resolve));
    }
    console.log(holders, Object.keys(require.cache));
  };
  const sources = ENDINGS.map((ending) => [ending, sourceOf(holdAndEnd, "a", ending)]);
  const output = await program(t, fileUrl(), main, sources).succeeds();
  assert.deepEqual(output, { stdout: "200 []\n", stderr: "" });
});

test("process.exit() in the main thread stops a worker and then releases its lock", async (t) => {
  const [url, name] = [serverUrl("redis"), unique()];
  const main = (_, source) => {
    const { Worker } = require("node:worker_threads");
    new Worker(source, { eval: true, execArgv: [] }).on("message", () => process.exit(3));
  };
  const source = sourceOf(holdAndEnd, name, "is terminated while busy");
  assert.equal((await program(t, url, main, source).ended).code, 3);
  assert.ok(await isFree(connect(url), name));
});
