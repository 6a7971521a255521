/// <reference lib="esnext.disposable" preserve="true" />
import { inspect } from "node:util";
import { milliseconds } from "./arguments";
import { LockLost } from "./errors";
import { type Grant, type GrantOfAll, native } from "./native";
import type { Observation } from "./observer";
import { call, callAsync, watch } from "./operation";

/** What the hold of one lock and the hold of several have in common. */
export abstract class Hold implements AsyncDisposable {
  readonly #id: number;
  readonly #name: string;
  readonly #members: readonly Hold[] | undefined;
  #stage: "held" | "releasing" | "forgotten" = "held";
  /** Work runs under it, and `once` has yet to learn how that ends. */
  #awaitsOutcome = false;
  #loss: unknown;
  #controller: AbortController | undefined;
  #observation: Observation | undefined;

  /** @internal */
  constructor(id: number, name: string, members?: readonly Hold[]) {
    this.#id = id;
    this.#name = name;
    this.#members = members;
  }

  /** @internal The addon's number for this hold. Throws `LockLost` once it has been released. */
  get id(): number {
    if (this.#stage !== "forgotten") return this.#id;
    const message = `lock ${JSON.stringify(this.#name)} was lost: it has already been released`;
    throw this.#loss ?? new LockLost(message, { lockName: this.#name });
  }

  /**
   * Whether the hold can no longer be vouched for. It reads the clock, so it is right straight after
   * a pause. Lost is final.
   */
  get lost(): boolean {
    return this.#stage === "forgotten" ? this.#loss !== undefined : native.isLost(this.#id);
  }

  /** Aborts with `LockLost` when the lock is lost. A release does not abort it. */
  get signal(): AbortSignal {
    if (this.#controller === undefined) {
      this.#controller = new AbortController();
      if (this.#stage !== "forgotten") watch(native.waitLost(this.#id)).then(() => this.#abortIfLost());
    }
    this.#abortIfLost();
    return this.#controller.signal;
  }

  /** @internal The loss with which this hold's signal, or a member's, has aborted. */
  get abortReason(): unknown {
    return (
      this.#controller?.signal.reason ?? this.#members?.find((member) => member.abortReason)?.abortReason
    );
  }

  /** Throws `LockLost` unless the lock is still held. */
  check(): void {
    call(() => native.check(this.id));
  }

  /** Makes the hold count as lost `ms` from now, in place of any earlier `maxHoldMs`. */
  setMaxHold(ms: number): void {
    call(() => native.setMaxHold(this.id, milliseconds("maxHoldMs", ms)));
  }

  /**
   * Releases the lock, waiting up to 2 s for the store. Later calls do nothing.
   *
   * @throws {LockLost} if the lock was lost while it was held.
   */
  release(): Promise<void> {
    if (!this.#awaitsOutcome || this.#stage !== "held") return this.end(false);
    return callAsync(() => native.release(this.#id, false));
  }

  /** @internal */
  awaitOutcome(): this {
    this.#awaitsOutcome = true;
    return this;
  }

  /** @internal If the work has succeeded, `once` writes its mark before the release. */
  async end(hasSucceeded: boolean): Promise<void> {
    if (this.#stage !== "held") return;
    this.#stage = "releasing";
    try {
      await callAsync(() => native.release(this.#id, hasSucceeded));
    } finally {
      this.#forget();
      this.#observation?.released(this.lost);
    }
  }

  /** @internal */
  observe(observation: Observation): void {
    this.#observation = observation;
  }

  /** @internal */
  run<T>(work: Work<this, T>): T | PromiseLike<T> {
    return this.#observation ? this.#observation.run(() => work(this)) : work(this);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  /** @internal */
  [inspect.custom](): string {
    const state = { ...this, lost: this.lost, released: this.#stage !== "held" };
    return `${this.constructor.name} ${inspect(state)}`;
  }

  #forget(): void {
    if (this.#stage === "forgotten") return;
    this.#stage = "forgotten";
    try {
      call(() => native.forget(this.#id));
    } catch (loss) {
      this.#loss = loss;
    }
    for (const member of this.#members ?? []) member.#forget();
    this.#abortIfLost();
  }

  #abortIfLost(): void {
    if (this.#controller?.signal.aborted !== false || !this.lost) return;
    try {
      this.check();
    } catch (loss) {
      this.#controller.abort(loss);
    }
  }
}

/**
 * A held lock, renewed on a native thread until it is released or the process ends.
 *
 * A long pause or an outage can still cost you the lock. Pass `signal` to the work that it guards, and
 * send `fencingToken()` along with each write.
 */
export class Held extends Hold {
  readonly name: string;
  /** The `ttlMs` in force, which the store may have rounded. */
  readonly ttlMs: number;
  /** The number, from 1, of a semaphore's slot or an instance id. A plain lock has none. */
  readonly slot: number | undefined;
  #token: bigint | undefined;

  /** @internal */
  constructor(name: string, [id, ttlMs, slot]: Grant) {
    super(id, name);
    this.name = name;
    this.ttlMs = ttlMs;
    this.slot = slot ?? undefined;
  }

  /**
   * A positive 63-bit number, greater than that of any earlier holder of this lock. Have the guarded resource
   * refuse writes that carry a lower one than it has seen. The first call asks the store; later ones repeat it.
   *
   * @throws {LockLost} if the hold is over before the token is confirmed.
   */
  async fencingToken(): Promise<bigint> {
    this.#token ??= await callAsync(() => native.fencingToken(this.id));
    return this.#token;
  }
}

/** The hold of a semaphore's slot or an instance id. */
export type HeldSlot = Held & { readonly slot: number };

/** The hold of several locks. It is lost if any of them is. */
export class HeldAll extends Hold {
  readonly names: readonly string[];
  readonly #byName: Map<string, Held>;

  /** @internal */
  constructor([id, grants]: GrantOfAll) {
    const byName = new Map(grants.map(([name, grant]) => [name, new Held(name, grant)]));
    const names = [...byName.keys()];
    super(id, names.join(", "), [...byName.values()]);
    this.names = names;
    this.#byName = byName;
  }

  /** The hold of one of the names, for its fencing token. */
  get(name: string): Held | undefined {
    return this.#byName.get(name);
  }
}

/** The work to do under a lock. */
export type Work<H, T> = (held: H) => T | PromiseLike<T>;

/** Whether `error` only says that a signal aborted, and does not blame another signal than a hold's. */
function mayBeAbortByLoss(error: unknown): boolean {
  const { name, code, cause } = Object(error);
  // The second is how axios says it.
  const isAbort = name === "AbortError" || code === "ERR_CANCELED";
  return isAbort && (cause === undefined || cause instanceof LockLost);
}

/** @internal Runs `work` and releases. An error of the work wins over a loss, unless the loss aborted it. */
export async function whileHeld<H extends Hold, T>(held: H, work: Work<H, T>): Promise<T> {
  let result: T;
  try {
    result = await held.run(work);
  } catch (error) {
    const loss = mayBeAbortByLoss(error) ? held.abortReason : undefined;
    await held.end(false).catch(() => {});
    throw loss ?? error;
  }
  await held.end(true);
  return result;
}
