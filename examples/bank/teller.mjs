// A bank teller in Node: `teller.mjs ACCOUNT_FILE DEPOSITS locked|unlocked`.

import { readFile, rename, writeFile } from "node:fs/promises";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { withLock } from "crosslock";

async function deposit(account) {
  const balance = Number(await readFile(account, "utf8"));
  await sleep(2);
  const draft = `${account}.${process.pid}`;
  await writeFile(draft, String(balance + 1));
  await rename(draft, account);
}

const [account, deposits, mode] = process.argv.slice(2);
// The tellers start together, when their input closes.
console.log("ready");
await text(process.stdin);

for (let made = 0; made < Number(deposits); made++) {
  if (mode === "locked") {
    await withLock("demo:account", () => deposit(account));
  } else {
    await deposit(account);
  }
}
