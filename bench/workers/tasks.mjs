// LIBRARY URL NAME CALLERS BUILD: for each number of seconds read, prints the tasks' cycles a second.
import { createRequire } from "node:module";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const require = createRequire(import.meta.url);
const [library, url, prefix, callers, build] = process.argv.slice(2);
const nothing = () => {};

/** Each gives a function that makes, for a name, a function that acquires and releases it. */
const LIBRARIES = {
  crosslock() {
    const client = require(build).connect(url);
    return (name) => () => client.withLock(name, nothing);
  },
  "proper-lockfile"() {
    const { lock } = require("proper-lockfile");
    return (name) => {
      const path = join(fileURLToPath(url), name);
      return () => lock(path, { realpath: false, stale: 30_000 }).then((release) => release());
    };
  },
  "advisory-lock"() {
    const mutexOf = require("advisory-lock").default(url);
    return (name) => {
      const mutex = mutexOf(name);
      return () => mutex.withLock(nothing);
    };
  },
  "redis-semaphore"() {
    const [Redis, { Mutex }] = [require("ioredis"), require("redis-semaphore")];
    const client = new Redis(url, { enableAutoPipelining: Number(callers) > 1 });
    return (name) => {
      const mutex = new Mutex(client, name, { lockTimeout: 30_000 });
      return () => mutex.acquire().then(() => mutex.release());
    };
  },
};

const cycleOf = LIBRARIES[library]();
const tasks = Array.from({ length: Number(callers) }, (_, caller) => cycleOf(`${prefix}-${caller}`));

for await (const seconds of createInterface({ input: process.stdin })) {
  const start = performance.now();
  const end = start + 1000 * Number(seconds);
  let cycles = 0;
  const repeat = async (cycle) => {
    do {
      await cycle();
      cycles++;
    } while (performance.now() < end);
  };
  await Promise.all(tasks.map(repeat));
  console.log((1000 * cycles) / (performance.now() - start));
}
process.exit();
