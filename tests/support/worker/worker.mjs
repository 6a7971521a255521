// The Node worker; ../workers.py describes the commands.

import { appendFileSync, readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { acquire, elect, instanceId, LockError, once, semaphore, tryAcquire, withLock } from "crosslock";

const holds = new Map();

function keep(name, held) {
  if (!held) return false;
  holds.set(name, held);
  return held.slot ?? true;
}

async function deposit(name, ledger, times) {
  for (let done = 0; done < times; done++) {
    await withLock(name, async (held) => {
      const token = await held.fencingToken();
      const balance = readFileSync(ledger, "utf8").split("\n").length - 1;
      await sleep(2);
      appendFileSync(ledger, `${balance + 1} ${token} node\n`);
    });
  }
}

const commands = {
  acquire: async (name) => keep(name, await acquire(name)),
  try_acquire: async (name) => keep(name, await tryAcquire(name)),
  semaphore: async (name, limit) => keep(name, await semaphore(name, limit)),
  instance_id: async (name, limit) => keep(name, await instanceId(name, limit)),
  share: async (name) => keep(name, await acquire(name, { shared: true })),
  once: async (name, seconds) => (await once(name, { withinMs: seconds * 1000 }, () => {})).ran,
  elect: (name) => void holds.set(name, elect(name)),
  is_leader: (name) => holds.get(name).isLeader,
  lost: (name) => holds.get(name).lost,
  fencing_token: (name) => holds.get(name).fencingToken(),
  release: (name) => holds.get(name).release(),
  deposit,
};

for await (const line of createInterface({ input: process.stdin })) {
  const [command, ...args] = JSON.parse(line);
  try {
    const result = (await commands[command](...args)) ?? null;
    // Each result is a literal, and JSON.stringify would refuse a bigint.
    console.log(`{"ok": ${result}}`);
  } catch (error) {
    if (!(error instanceof LockError)) throw error;
    console.log(JSON.stringify({ error: error.name, message: error.message }));
  }
}
