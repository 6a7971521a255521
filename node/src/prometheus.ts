/** Metrics for Prometheus, in one call. It needs the package `prom-client`. */
import { subscribe } from "node:diagnostics_channel";
import { Counter, register as defaultRegistry, Gauge, Histogram, type Registry } from "prom-client";
import * as check from "./arguments";
import type { HoldEvent, StoreErrorEvent, WaitEvent } from "./events";
import { native } from "./native";

export interface PrometheusOptions {
  /** The default is prom-client's `register`. */
  registry?: Registry | undefined;
  /**
   * Gives the label of a lock's name, such as `(name) => name.split(":")[0]`. After 100 combinations of a store
   * and a group, further ones are labelled `other`.
   */
  group?: ((name: string) => string) | undefined;
}

const BUCKETS = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800];
const MOST_LABELS = 100;
const groups = new WeakMap<Registry, PrometheusOptions["group"]>();

/** Reports this process's locks. A later call for the same registry only replaces `group`. */
export function instrument(options?: PrometheusOptions): void {
  const checks = { registry: (_: string, value: unknown) => value, group: check.callback };
  const { registry = defaultRegistry, group } = check.options(options, checks) as PrometheusOptions;
  const isNew = !groups.has(registry);
  groups.set(registry, group);
  if (isNew) collect(registry);
}

function groupOf(registry: Registry, name: string | undefined): string {
  try {
    return name === undefined ? "" : String(groups.get(registry)?.(name) ?? "");
  } catch (error) {
    process.emitWarning(`the group of lock ${JSON.stringify(name)} is unknown: ${error}`, "CrosslockWarning");
    return "other";
  }
}

function collect(registry: Registry): void {
  const registers = [registry];
  const histogram = (name: string, help: string) =>
    new Histogram({ name, help, labelNames: ["store", "group", "outcome"], buckets: BUCKETS, registers });
  const waits = histogram("crosslock_wait_seconds", "Time waited for a lock");
  const holds = histogram("crosslock_hold_seconds", "Time for which a lock was held");
  const errors = new Counter({
    name: "crosslock_store_errors_total",
    help: "Calls that a store failed",
    labelNames: ["store", "group"],
    registers,
  });
  const held: Gauge = new Gauge({
    name: "crosslock_locks_held",
    help: "Locks held now",
    registers,
    collect: () => held.set(native.locksHeld()),
  });

  const known = new Set<string>();
  const labelsOf = ({ store, name }: { store: string; name?: string }) => {
    let labels = { store, group: groupOf(registry, name) };
    if (known.size >= MOST_LABELS && !known.has(JSON.stringify(labels)))
      labels = { store: "other", group: "other" };
    if (known.size < known.add(JSON.stringify(labels)).size) {
      // Prometheus sees no increase in a series' first sample, and so would miss the first loss.
      holds.zero({ ...labels, outcome: "lost" });
      waits.zero({ ...labels, outcome: "timed_out" });
      errors.inc(labels, 0);
    }
    return labels;
  };
  const on = <Event>(event: string, record: (event: Event) => void) =>
    subscribe(`crosslock:${event}`, (message) => record(message as Event));
  for (const outcome of ["acquired", "timed_out"]) {
    on<WaitEvent>(outcome, (event) => waits.observe({ ...labelsOf(event), outcome }, event.waitedMs / 1e3));
  }
  for (const outcome of ["released", "lost"]) {
    on<HoldEvent>(outcome, (event) => holds.observe({ ...labelsOf(event), outcome }, event.heldMs / 1e3));
  }
  on<StoreErrorEvent>("store_error", (event) => errors.inc(labelsOf(event)));
}
