// A database session of node-postgres or Prisma, driven by the commands that ../sessions.py describes.
import { createInterface } from "node:readline";
import crosslock from "../../../node/dist/index.js";

const [driver, connectionString] = process.argv.slice(2);

async function nodePostgres() {
  const { Client } = await import("pg");
  const client = new Client({ connectionString });
  client.on("error", () => {});
  await client.connect();
  return {
    connection: () => client,
    rows: async (text) => (await client.query(text)).rows,
    begin: () => client.query("BEGIN"),
    commit: () => client.query("COMMIT"),
    rollback: () => client.query("ROLLBACK"),
  };
}

async function prisma() {
  const { PrismaClient } = await import("@prisma/client");
  const { PrismaPg } = await import("@prisma/adapter-pg");
  const root = new PrismaClient({ adapter: new PrismaPg({ connectionString }) });
  const rolledBack = new Error("rolled back");
  let [connection, body, transaction] = [root];
  const end = async (finish) => {
    connection = root;
    finish();
    await transaction.catch((error) => error === rolledBack || Promise.reject(error));
  };
  return {
    connection: () => connection,
    rows: (text) => connection.$queryRawUnsafe(text),
    begin: () =>
      new Promise((begun, failed) => {
        const work = (tx) =>
          new Promise((resolve, reject) => {
            [connection, body] = [tx, { resolve, reject }];
            begun();
          });
        transaction = root.$transaction(work, { maxWait: 60_000, timeout: 120_000 });
        transaction.catch(failed);
      }),
    commit: () => end(body.resolve),
    rollback: () => end(() => body.reject(rolledBack)),
  };
}

const session = await { pg: nodePostgres, prisma }[driver]();
const commands = {
  begin: async () => void (await session.begin()),
  commit: async () => void (await session.commit()),
  rollback: async () => void (await session.rollback()),
  sql: async (text) => Object.values((await session.rows(text))[0] ?? {})[0],
  lock: (name, seconds, url) =>
    (url ? crosslock.connect(url) : crosslock).transactionLock(session.connection(), name, {
      timeoutMs: seconds === null ? undefined : seconds * 1000,
    }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [command, ...values] = JSON.parse(line);
  const reply = await commands[command](...values).then(
    (ok) => ({ ok: ok ?? null }),
    ({ name, message, retryable }) => ({ error: retryable ? `retryable ${name}` : name, message }),
  );
  console.log(JSON.stringify(reply));
}
process.exit();
