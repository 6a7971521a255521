import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { test } from "node:test";
import * as imported from "crosslock";
import { fileUrl, folder, memoryUrl, program, root, unique } from "./support.mjs";

test("import and require give the very same exports, and only the documented ones", () => {
  const required = createRequire(import.meta.url)("crosslock");
  const manual = readFileSync(join(root, "docs/node.md"), "utf8");
  const undocumented = Object.keys(required).filter((name) => !new RegExp(`\`${name}\\b`).test(manual));
  assert.deepEqual(undocumented, []);
  assert.equal(typeof required.withLock, "function");
  const { default: _, __esModule, "module.exports": __, ...named } = imported;
  assert.deepEqual(named, { ...required });
});

test("a strict TypeScript program compiles against the published types, and runs", () => {
  const project = folder();
  mkdirSync(join(project, "node_modules"));
  symlinkSync(root, join(project, "node_modules/crosslock"));
  for (const dependency of ["@types", "express"]) {
    symlinkSync(join(root, "node_modules", dependency), join(project, "node_modules", dependency));
  }
  copyFileSync(join(root, "node/test/consumer.mts"), join(project, "consumer.mts"));
  const run = (...args) => execFileSync(process.execPath, args, { cwd: project, stdio: ["ignore", 2, 2] });
  const settings = "--strict --target es2022 --module nodenext --types node".split(" ");
  run(join(root, "node_modules/typescript/bin/tsc"), ...settings, "consumer.mts");
  run("consumer.mjs");
});

test("module-level functions use configure, else CROSSLOCK_URL as it is at each call", async (t) => {
  const main = async ({ acquire, tryAcquire, configure }, second, third) => {
    const assert = require("node:assert/strict");
    const first = process.env.CROSSLOCK_URL;
    await acquire("a");
    process.env.CROSSLOCK_URL = second;
    assert.ok(await tryAcquire("a"));
    process.env.CROSSLOCK_URL = first;
    assert.equal(await tryAcquire("a"), null);
    process.env.CROSSLOCK_URL = "";
    await assert.rejects(acquire("a"), { code: "CONFIG_ERROR", message: /CROSSLOCK_URL/ });
    const client = configure(third);
    assert.ok(await tryAcquire("a"));
    assert.equal(await client.tryAcquire("a"), null);
  };
  await program(t, fileUrl(), main, memoryUrl(), fileUrl()).succeeds();
});

test("with no store configured, one warning says so, even if the script exits at once", async (t) => {
  const main = async ({ withLock }, name, home) => {
    Object.assign(process.env, { HOME: home, XDG_STATE_HOME: home });
    await withLock(name, () => {});
    await withLock(name, () => {});
    process.exit();
  };
  const { stderr } = await program(t, undefined, main, unique(), folder()).succeeds();
  assert.equal(stderr.match(/CrosslockWarning: no store is configured/g)?.length, 1);
});

test("a copy loaded after a reset of the module cache works beside the first", async (t) => {
  const main = async (crosslock) => {
    const assert = require("node:assert/strict");
    const old = { acquire: crosslock.acquire, LockTimeout: crosslock.LockTimeout };
    const held = await old.acquire("a");
    for (const path of Object.keys(require.cache)) delete require.cache[path];
    assert.notEqual(crosslock.LockTimeout, old.LockTimeout);
    for (const copy of [old, crosslock])
      await assert.rejects(copy.acquire("a", { timeoutMs: 5 }), copy.LockTimeout);
    const waiter = crosslock.acquire("a");
    await held.release();
    console.log((await waiter).name);
  };
  assert.equal((await program(t, memoryUrl(), main).succeeds()).stdout, "a\n");
});
