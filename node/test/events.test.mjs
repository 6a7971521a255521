import assert from "node:assert/strict";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { test } from "node:test";
import { connect } from "crosslock";
import { eventually, memoryUrl, program } from "./support.mjs";

function record(t, ...events) {
  const seen = [];
  const onEvent = (message, channel) => seen.push({ channel, ...message });
  for (const event of events) {
    subscribe(`crosslock:${event}`, onEvent);
    t.after(() => unsubscribe(`crosslock:${event}`, onEvent));
  }
  return seen;
}

test("each event is published once, with its time, before the call that caused it returns", async (t) => {
  const [client, seen] = [connect(memoryUrl()), record(t, "acquired", "timed_out", "released", "lost")];
  await client.withLock("a", async () => {
    assert.equal(seen.length, 1);
    await client.acquire("a", { timeoutMs: 30 }).catch(() => {});
  });
  const common = { name: "a", store: String(client) };
  assert.deepEqual(seen, [
    { channel: "crosslock:acquired", ...common, waitedMs: seen[0].waitedMs },
    { channel: "crosslock:timed_out", ...common, waitedMs: seen[1].waitedMs },
    { channel: "crosslock:released", ...common, heldMs: seen[2].heldMs },
  ]);
  assert.ok(seen[0].waitedMs >= 0 && seen[1].waitedMs >= 30 && seen[2].heldMs >= seen[1].waitedMs);
});

test("a loss in the background reaches a subscriber that came after the acquisition", async (t) => {
  const held = await connect(memoryUrl()).acquire("a", { maxHoldMs: 30 });
  const seen = record(t, "lost", "released");
  await eventually(() => seen.length > 0);
  await held.release().catch(() => {});
  assert.deepEqual(
    seen.map(({ channel, name }) => [channel, name]),
    [["crosslock:lost", "a"]],
  );
});

test("ordinary locking prints nothing", async (t) => {
  const output = await program(t, memoryUrl(), ({ withLock }) => withLock("a", () => {})).succeeds();
  assert.deepEqual(output, { stdout: "", stderr: "" });
});
