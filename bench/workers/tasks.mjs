// LIBRARY URL NAME CALLERS BUILD: for each number of seconds read, prints the tasks' cycles a second.
import { createHash } from "node:crypto";
import { createRequire } from "node:module";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const require = createRequire(import.meta.url);
const [library, url, prefix, callers, build] = process.argv.slice(2);
const nothing = () => {};

/** Two prepared statements on a pool of `max` connections, one of which each held lock keeps. */
function advisoryLocks(max) {
  const pool = new (require("pg").Pool)({ connectionString: url, max });
  return (name) => {
    const values = [createHash("sha1").update(name).digest().readBigInt64BE().toString()];
    return async () => {
      const connection = await pool.connect();
      await connection.query({ name: "lock", text: "SELECT pg_advisory_lock($1)", values });
      await connection.query({ name: "unlock", text: "SELECT pg_advisory_unlock($1)", values });
      connection.release();
    };
  };
}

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
  "node-postgres": () => advisoryLocks(Number(callers)),
  "node-postgres-10": () => advisoryLocks(10),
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
