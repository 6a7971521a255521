// The package as Jest runs it: in a context of its own, with other globals than Node's.
import assert from "node:assert/strict";
import { createHook } from "node:async_hooks";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { compileFunction, createContext } from "node:vm";
import { memoryUrl, root } from "./support.mjs";

function loadInSandbox() {
  const require = createRequire(join(root, "node/dist/index.js"));
  const parsingContext = createContext({ process, URL: class {} });
  const names = ["exports", "require", "__dirname"];
  const loaded = new Map();
  return (function load(name) {
    const path = require.resolve(name);
    if (!path.endsWith(".js")) return require(name);
    if (!loaded.has(path)) {
      const run = compileFunction(readFileSync(path, "utf8"), names, { parsingContext });
      run(loaded.set(path, {}).get(path), load, dirname(path));
    }
    return loaded.get(path);
  })("./index.js");
}

test("in a sandbox, only a pending call shows as an open handle", async () => {
  const probes = [];
  const init = (_id, _type, _trigger, resource) =>
    probes.push(typeof resource.hasRef === "function" ? () => resource.hasRef() : () => true);
  const hook = createHook({ init }).enable();
  const { connect } = loadInSandbox();
  hook.disable();
  const client = connect(memoryUrl());
  const countOpen = () => probes.filter((isOpen) => isOpen()).length;
  const held = await client.acquire("a");
  assert.equal(countOpen(), 0);
  const waiter = client.acquire("a");
  assert.equal(countOpen(), 1);
  await held.release();
  await waiter;
  assert.equal("hasRef" in {}, false);
});

test("in a sandbox with a URL class of its own, Node's is still accepted", () => {
  const url = memoryUrl();
  assert.equal(String(loadInSandbox().connect(new URL(url))), url);
});
