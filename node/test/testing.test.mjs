import assert from "node:assert/strict";
import { once } from "node:events";
import { createConnection } from "node:net";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { ConfigError, configure, connect, LockTimeout, tryAcquire, Unsupported } from "crosslock";
import { hold, lose, startProxy, startServer } from "crosslock/testing";
import { fileUrl, memoryUrl, program } from "./support.mjs";

/** Redis's answer to PING on `port`, or the code of the error. */
function ping(port) {
  const socket = createConnection(port, "127.0.0.1");
  socket.write("PING\r\n");
  return once(socket, "data")
    .then(String, (error) => error.code)
    .finally(() => socket.destroy());
}

test("a rival's hold makes the default store busy until it is released", async () => {
  configure(memoryUrl());
  const rival = hold("a");
  assert.equal(await tryAcquire("a"), null);
  assert.throws(() => hold("a"), LockTimeout);
  await rival.release();
  const held = await tryAcquire("a");
  lose("a");
  assert.equal(held.lost, true);
  assert.throws(() => lose("a"), ConfigError);
});

test("hold and lose refuse a real store", async () => {
  const client = connect(fileUrl());
  await client.withLock("a", () => {
    assert.throws(() => lose("a", { client }), Unsupported);
    assert.throws(() => hold("b", { client }), Unsupported);
  });
  assert.throws(() => hold("a", { client: "memory://" }), ConfigError);
});

test("a proxy to a throwaway server closes, reopens and freezes, and both stop", async (t) => {
  const server = await startServer("redis", { maxclients: 50 });
  t.after(server.stop);
  assert.equal(server.url, `redis://127.0.0.1:${server.port}`);
  const proxy = startProxy(`127.0.0.1:${server.port}`);
  assert.equal(await ping(proxy.port), "+PONG\r\n");
  proxy.close();
  assert.equal(await ping(proxy.port), "ECONNREFUSED");
  proxy.reopen();
  proxy.freeze();
  const answer = ping(proxy.port);
  assert.equal(await Promise.race([answer, sleep(100, "silence")]), "silence");
  proxy.unfreeze();
  assert.equal(await answer, "+PONG\r\n");
  proxy[Symbol.dispose]();
  server.stop();
  assert.deepEqual([await ping(proxy.port), await ping(server.port)], ["ECONNREFUSED", "ECONNREFUSED"]);
});

for (const exits of [false, true]) {
  test(`a forgotten server stops when its process ${exits ? "calls exit" : "ends"}`, async (t) => {
    const main = async (_, exits) => {
      const { port } = await require("crosslock/testing").startServer("redis");
      console.log(port);
      if (exits) process.exit();
    };
    const { stdout } = await program(t, undefined, main, exits).succeeds();
    assert.equal(await ping(Number(stdout)), "ECONNREFUSED");
  });
}

test("an unknown kind of server and a bad target are refused", async () => {
  await assert.rejects(startServer("oracle"), ConfigError);
  assert.throws(() => startProxy("nowhere"), ConfigError);
});
