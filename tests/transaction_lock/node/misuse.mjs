// Wrong arguments to transactionLock. It takes the URLs of Postgres and MySQL, and prints nothing if all is well.
import assert from "node:assert/strict";
import { PrismaPg } from "@prisma/adapter-pg";
import { PrismaClient } from "@prisma/client";
import mysql from "mysql2/promise";
import pg from "pg";
import { transactionLock } from "../../../node/dist/index.js";

const [connectionString, mysqlUrl] = process.argv.slice(2);
const pool = new pg.Pool({ connectionString });
const client = await pool.connect();
const refused = (message, ...values) =>
  assert.rejects(transactionLock(...values), { name: "ConfigError", message });

for (const unknown of [undefined, null, connectionString, {}, pool, Promise.resolve(client)]) {
  await refused(/^the connection must be a node-postgres client/, unknown, "name");
}

await client.query("BEGIN");
await refused(/cannot be empty/, client, "");
await refused(/must be a string/, client, 42);
await refused(/cannot be negative/, client, "name", { timeoutMs: -1 });
await refused(/unknown option "timeout"/, client, "name", { timeout: 5 });
await refused(/plain object/, client, "name", 5);
const held = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()";
assert.equal((await client.query(held)).rowCount, 0);
client.release();
await pool.end();

const prisma = new PrismaClient({ adapter: new PrismaPg({ connectionString }) });
const ended = await prisma.$transaction(async (tx) => tx, { maxWait: 60_000, timeout: 60_000 });
await assert.rejects(
  transactionLock(ended, "name"),
  (error) => error.name === "StoreError" && error.cause.code === "P2028",
);
await prisma.$disconnect();

const other = await mysql.createConnection(mysqlUrl);
await assert.rejects(transactionLock(other, "name"), { name: "Unsupported", message: /after the commit/ });
await other.end();
