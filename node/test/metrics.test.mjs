import assert from "node:assert/strict";
import { test } from "node:test";
import { context } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import {
  BasicTracerProvider,
  InMemorySpanExporter,
  SimpleSpanProcessor,
} from "@opentelemetry/sdk-trace-base";
import { connect, LockLost, StoreError } from "crosslock";
import * as opentelemetry from "crosslock/opentelemetry";
import * as prometheus from "crosslock/prometheus";
import { lose } from "crosslock/testing";
import { Registry } from "prom-client";
import { folder, memoryUrl } from "./support.mjs";

test("Prometheus counts each outcome, and keeps its labels bounded", async () => {
  const [client, registry] = [connect(memoryUrl()), new Registry()];
  prometheus.instrument({ registry });
  prometheus.instrument({ registry, group: (name) => name.split(":")[0] });
  const samples = async (pattern) =>
    (await registry.metrics())
      .split("\n")
      .filter((line) => pattern.test(line))
      .map((line) => Number(line.split(" ").at(-1)));

  await client.withLock("job:1", async () => {
    await client.tryAcquire("job:1");
    assert.deepEqual(await samples(/^crosslock_locks_held|hold_seconds_count.*"lost"/), [0, 1]);
  });
  await assert.rejects(
    client.withLock("job:2", () => lose("job:2", { client })),
    LockLost,
  );
  await assert.rejects(connect(`file://${folder()}/missing?create=false`).acquire("job:3"), StoreError);
  const counts = (outcome) => samples(new RegExp(`_count.*${client}.*"${outcome}"`));
  assert.deepEqual(await Promise.all(["acquired", "timed_out", "released", "lost"].map(counts)), [
    [2],
    [1],
    [1],
    [1],
  ]);
  assert.deepEqual(await samples(/^crosslock_locks_held|^crosslock_store_errors_total.*missing/), [1, 0]);

  for (let number = 0; number < 300; number++) await client.withLock(String(number), () => {});
  assert.equal((await samples(/_count.*"acquired"/)).length, 100);
});

test("spans for waiting and holding are children of the caller's", async () => {
  const [client, exporter] = [connect(memoryUrl()), new InMemorySpanExporter()];
  const provider = new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] });
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  opentelemetry.instrument(provider);
  await provider.getTracer("test").startActiveSpan("request", async (request) => {
    await client.withLock("a", () => client.tryAcquire("a"));
    await assert.rejects(
      client.lockAll(["b"], () => lose("b", { client })),
      LockLost,
    );
    request.end();
  });
  const spans = exporter.getFinishedSpans();
  const parentOf = (span) =>
    spans.find((each) => each.spanContext().spanId === span.parentSpanContext.spanId);
  assert.deepEqual(
    spans
      .slice(0, -1)
      .map((span) => `${span.name} in ${parentOf(span).name}: ${span.attributes["crosslock.outcome"]}`),
    [
      "crosslock.wait in request: acquired",
      "crosslock.wait in crosslock.hold: not_acquired",
      "crosslock.hold in request: released",
      "crosslock.wait in request: acquired",
      "crosslock.hold in request: lost",
    ],
  );
});
