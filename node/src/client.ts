/// <reference lib="esnext.disposable" preserve="true" />
import { inspect, types } from "node:util";
import * as check from "./arguments";
import { Election } from "./election";
import { ConfigError } from "./errors";
import { Held, HeldAll, type HeldSlot, type Hold, type Work, whileHeld } from "./held";
import { type ForceReleaseOptions, type Holder, toHolder } from "./holder";
import { Leases } from "./leases";
import { type Handle, type NativeOptions, native, type Operation, type Store } from "./native";
import { observer } from "./observer";
import { call, callAsync } from "./operation";
import {
  type CloseOptions,
  ELECTION_OPTIONS,
  type ElectionOptions,
  HOLD_OPTIONS,
  type HoldOptions,
  LOCK_OPTIONS,
  type LockOptions,
  ONCE_OPTIONS,
  type OnceOptions,
} from "./options";
import { lockTransaction, type TransactionConnection, type TransactionLockOptions } from "./transaction";
import { ZooKeeper } from "./zookeeper";

type OptionsOrWork<H, T> = LockOptions | Work<H, T> | undefined;

function acquireWith<T>(
  given: unknown,
  allowed: typeof HOLD_OPTIONS,
  start: (checked?: NativeOptions) => Operation<T>,
): Promise<T> {
  const checked = given === undefined ? undefined : check.options(given, allowed);
  return callAsync(() => start(checked), true, checked?.signal);
}

/** Sorts out the arguments `options?, work`. */
function optionsAndWork<O, W>([first, second]: [(O | W | undefined)?, (W | undefined)?]): [
  O | undefined,
  W | undefined,
] {
  if (typeof first !== "function") return [first as O | undefined, second];
  if (second !== undefined)
    throw new ConfigError("the options come before the function to run, not after it");
  return [undefined, first as W];
}

/** Acquires, works and releases. */
async function runUnderLock<H extends Hold, T>(
  rest: [OptionsOrWork<H, T>?, Work<H, T>?],
  acquire: (options: LockOptions | undefined) => Promise<H>,
): Promise<T> {
  const [options, work] = optionsAndWork<LockOptions, Work<H, T>>(rest);
  const checkedWork = check.work("the work to do under the lock", work);
  return await whileHeld(await acquire(options), checkedWork);
}

/** What `once` gives: the work's value, unless it was skipped. */
export type OnceResult<T> = { ran: true; value: T } | { ran: false; value: undefined };

/** Like `runUnderLock` if there is work to do; otherwise the caller gets the hold. */
function runOrAcquire<H extends Hold, T>(
  rest: [OptionsOrWork<H, T>?, Work<H, T>?],
  acquire: (options: LockOptions | undefined) => Promise<H>,
): Promise<H | T> {
  const [first] = rest;
  return typeof first === "function" || rest.length > 1 ? runUnderLock(rest, acquire) : acquire(first);
}

/** The way to one store. Make one with `connect` and share it: it owns the connections and the queue. */
export class Client implements AsyncDisposable {
  readonly #handle: Handle<"client"> | undefined;

  /** @internal Without a handle, it finds the default store at each call. */
  constructor(handle?: Handle<"client">) {
    // A URL here would be taken for the value of CROSSLOCK_URL, and lose to `configure`.
    if (handle !== undefined && !types.isExternal(handle)) {
      throw new ConfigError("make a client with connect(url), not with new Client()");
    }
    this.#handle = handle;
  }

  /** @internal */
  get store(): Store {
    if (this.#handle) return this.#handle;
    const { CROSSLOCK_URL: url, CROSSLOCK_PREVIOUS_URL: previous } = process.env;
    return previous === undefined ? url : [url, previous];
  }

  /**
   * Waits for the lock, runs `work` and releases. The lock is not re-entrant.
   *
   * @throws {LockTimeout} if others held the lock throughout `timeoutMs`.
   * @throws {StoreError} if the store did not answer, or refused.
   * @throws {LockLost} if the lock was lost during the work, unless the work threw first. Its effects stand.
   */
  withLock<T>(name: string, work: Work<Held, T>): Promise<T>;
  withLock<T>(name: string, options: LockOptions | undefined, work: Work<Held, T>): Promise<T>;
  withLock<T>(name: string, ...rest: [OptionsOrWork<Held, T>?, Work<Held, T>?]): Promise<T> {
    return runUnderLock(rest, (options) => this.acquire(name, options));
  }

  /**
   * Waits for the lock. Release it with `await using`, or in a `finally` block.
   *
   * @throws {LockTimeout} if others held the lock throughout `timeoutMs`.
   * @throws {StoreError} if the store did not answer, or refused.
   */
  acquire(name: string, options?: LockOptions): Promise<Held> {
    return this.#observed(name, async () => {
      check.lockName(name);
      const grant = await acquireWith(options, LOCK_OPTIONS, (checked) =>
        native.acquire(this.store, name, checked),
      );
      return new Held(name, grant);
    });
  }

  #observed<H extends Hold | null>(name: string, acquire: () => Promise<H>): Promise<H> {
    const { begin } = observer;
    if (!begin) return acquire();
    return (async () => {
      const observation = begin(name, this.toString());
      const held = await acquire().catch((error) => {
        observation.waited(false, error);
        throw error;
      });
      observation.waited(held !== null);
      held?.observe(observation);
      return held;
    })();
  }

  /** One attempt: null if the lock is taken. */
  tryAcquire(name: string, options?: HoldOptions): Promise<Held | null> {
    return this.#observed(name, async () => {
      check.lockName(name);
      const grant = await acquireWith(options, HOLD_OPTIONS, (checked) =>
        native.tryAcquire(this.store, name, checked),
      );
      return grant && new Held(name, grant);
    });
  }

  /**
   * Takes all of `names` or none, under one timeout, in an order that cannot deadlock.
   * With `work` it behaves like `withLock`, and without it like `acquire`.
   */
  lockAll<T>(names: Iterable<string>, work: Work<HeldAll, T>): Promise<T>;
  lockAll<T>(names: Iterable<string>, options: LockOptions | undefined, work: Work<HeldAll, T>): Promise<T>;
  lockAll(names: Iterable<string>, options?: LockOptions): Promise<HeldAll>;
  lockAll<T>(names: Iterable<string>, ...rest: [OptionsOrWork<HeldAll, T>?, Work<HeldAll, T>?]) {
    return runOrAcquire(rest, async (options) => {
      const all = check.lockNames(names);
      const take = (checked?: NativeOptions) => native.lockAll(this.store, all, checked);
      return await this.#observed(
        all[0] ?? "",
        async () => new HeldAll(await acquireWith(options, LOCK_OPTIONS, take)),
      );
    });
  }

  /**
   * Takes one of `limit` slots: the lowest found free, from 1.
   * With `work` it behaves like `withLock`, and without it like `acquire`.
   */
  semaphore<T>(name: string, limit: number, work: Work<HeldSlot, T>): Promise<T>;
  semaphore<T>(
    name: string,
    limit: number,
    options: LockOptions | undefined,
    work: Work<HeldSlot, T>,
  ): Promise<T>;
  semaphore(name: string, limit: number, options?: LockOptions): Promise<HeldSlot>;
  semaphore<T>(name: string, limit: number, ...rest: [OptionsOrWork<HeldSlot, T>?, Work<HeldSlot, T>?]) {
    return runOrAcquire(rest, (options) => this.#slot(native.semaphore, name, limit, options, LOCK_OPTIONS));
  }

  /**
   * Takes a number from 1 to `limit` that no other instance of `service` has, until it is released or the
   * process ends. It is the hold's `slot`.
   *
   * @throws {LimitExceeded} if all are taken.
   */
  instanceId(service: string, limit: number, options?: HoldOptions): Promise<HeldSlot> {
    return this.#slot(native.instanceId, service, limit, options, HOLD_OPTIONS);
  }

  #slot(
    take: typeof native.semaphore,
    name: string,
    limit: number,
    options: unknown,
    allowed: typeof HOLD_OPTIONS,
  ): Promise<HeldSlot> {
    return this.#observed(name, async () => {
      check.lockName(name);
      check.count("the limit", limit);
      const grant = await acquireWith(options, allowed, (checked) => take(this.store, name, limit, checked));
      return new Held(name, grant) as HeldSlot;
    });
  }

  /**
   * Lets one caller in the fleet do `work` per `withinMs`. It takes the lock `name` and looks for a mark. If the
   * lock is busy or the mark is there, the work is skipped. Otherwise it runs, and is marked if it does not throw.
   *
   * @throws {StoreError} if the store fails, also if the work is done but its mark cannot be written.
   * @throws {LockLost} if the lock was lost during the work, which may so have run elsewhere too.
   */
  async once<T>(name: string, options: OnceOptions, work: Work<Held, T>): Promise<OnceResult<T>> {
    check.lockName(name);
    const { withinMs, retry = true, ...checked } = check.options(options, ONCE_OPTIONS);
    const within = check.milliseconds("withinMs", withinMs);
    check.work("the work to do once", work);
    const held = await this.#observed(name, async () => {
      const grant = await callAsync(
        () => native.once(this.store, name, within, retry, checked),
        true,
        checked.signal,
      );
      return grant && new Held(name, grant).awaitOutcome();
    });
    return held ? { ran: true, value: await whileHeld(held, work) } : { ran: false, value: undefined };
  }

  /** Removes the mark of `name`, so that the next caller does the work. False if there was none. */
  clearOnce(name: string): Promise<boolean> {
    return callAsync(() => native.clearOnce(this.store, check.lockName(name)));
  }

  /**
   * Stands for election in the background, until it is closed. The leader holds the lock `name`.
   *
   * On each win it calls `lead(held)`, which should end once `held.signal` aborts. Outages and errors of `lead`
   * become process warnings, and are tried again after a pause.
   */
  elect(name: string, lead: Work<Held, unknown>): Election;
  elect(name: string, options?: ElectionOptions, lead?: Work<Held, unknown>): Election;
  elect(
    name: string,
    ...rest: [(ElectionOptions | Work<Held, unknown> | undefined)?, (Work<Held, unknown> | undefined)?]
  ): Election {
    const [options, lead] = optionsAndWork<ElectionOptions, Work<Held, unknown>>(rest);
    if (lead !== undefined) check.work("lead", lead);
    const checked = check.options(options, ELECTION_OPTIONS);
    const id = call(() => native.elect(this.store, check.lockName(name), checked, lead !== undefined));
    return new Election(id, name, lead, () => this.holder(name));
  }

  /** The leases of `owner`. Files have none, and a SQL URL needs a `layout`. */
  leases(owner: string, ttlMs: number): Leases {
    return new Leases(this.store, owner, ttlMs);
  }

  /**
   * Locks `name` until the Postgres transaction on `connection` commits or rolls back. It needs no URL.
   * The key is that of `withLock`, with this store's `lock_prefix`.
   *
   * @throws {LockTimeout} if others held the lock throughout `timeoutMs`. The transaction stays usable.
   * @throws {ConfigError} outside a transaction, or at an isolation level above READ COMMITTED.
   * @throws {StoreError} if a statement failed, as in a deadlock. Roll back.
   */
  transactionLock(
    connection: TransactionConnection,
    name: string,
    options?: TransactionLockOptions,
  ): Promise<void> {
    return lockTransaction(this.store, connection, name, options);
  }

  /** Transactions and a tree printer on this client's ensemble. Other stores throw `Unsupported`. */
  zookeeper(): ZooKeeper {
    return new ZooKeeper(this.store);
  }

  /** Who holds `name`, or null if it is free. */
  async holder(name: string): Promise<Holder | null> {
    const found = await callAsync(() => native.holder(this.store, check.lockName(name)));
    return found && toHolder(found);
  }

  /** Every holder on the store, leaving out locks that are known to be outside this client's `lock_prefix`. */
  async holders(): Promise<Holder[]> {
    return (await callAsync(() => native.holders(this.store))).map(toHolder);
  }

  /**
   * Takes `name` from its holder, and returns who that was, or null if it was free. The lock is free at once,
   * while the holder may take a third of its `ttl` to learn of it.
   *
   * @throws {StoreError} if the holder has changed, or other locks would go too.
   */
  async forceRelease(name: string, options?: ForceReleaseOptions): Promise<Holder | null> {
    const limits = check.options(options, { holderId: check.text, wholeConnection: check.flag });
    const broken = await callAsync(() =>
      native.forceRelease(this.store, check.lockName(name), limits.holderId, limits.wholeConnection ?? false),
    );
    return broken && toHolder(broken);
  }

  /**
   * Fails this client's waiters, refuses new calls, and waits up to `timeoutMs` for the holders to release. Then it
   * releases what is left and disconnects. An idle client needs no closing.
   */
  close(options: CloseOptions | undefined): Promise<void>;
  close(): Promise<void>;
  close(options?: CloseOptions): Promise<void> {
    return callAsync(() => {
      // As a signal's listener or a test's hook, it is given arguments that are not meant for it.
      const isPlain = typeof options === "object" && options?.constructor?.name === "Object";
      const { timeoutMs = 0 } = check.options(isPlain ? options : undefined, {
        timeoutMs: check.milliseconds,
      });
      return native.close(this.store, timeoutMs);
    });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** The store's URL, without secrets or options. */
  toString(): string {
    return call(() => native.describe(this.store));
  }

  /** @internal */
  [inspect.custom](): string {
    return `Client(${this})`;
  }
}

/** What `connect` and `configure` take besides the URL. */
export interface ConnectOptions {
  /** The store that the fleet is moving from. Each lock is then taken on both. */
  previous?: string | URL | undefined;
}

function urlText(what: string, url: unknown): string {
  // Not `instanceof`: a test runner's simulated browser has a second `URL` class.
  const isUrl = Object.prototype.toString.call(url) === "[object URL]";
  return check.text(what, isUrl ? String(url) : url);
}

function newHandle(url: string | URL, options: ConnectOptions | undefined): Handle<"client"> {
  // `urls.map(connect)` passes an index.
  const { previous } = check.options(typeof options === "number" ? undefined : options, {
    previous: urlText,
  });
  return call(() => native.connect(urlText("the store's URL", url), previous));
}

/** Makes a client for the store at `url`. There is no I/O until the first lock. */
export function connect(url: string | URL, options: ConnectOptions | undefined): Client;
export function connect(url: string | URL): Client;
export function connect(url: string | URL, options?: ConnectOptions): Client {
  return new Client(newHandle(url, options));
}

/**
 * Makes `url` the store of the module-level functions, in all threads, and returns its client.
 * Locks that are already held stay where they are.
 */
export function configure(url: string | URL, options?: ConnectOptions): Client {
  const handle = newHandle(url, options);
  call(() => native.configure(handle));
  return new Client(handle);
}

/** @internal */
export const defaultClient = new Client();

/** @internal Checks an option that names a client. */
export function clientOption(what: string, value: unknown): Client {
  if (!(value instanceof Client)) throw new ConfigError(`${what} must be a client, as connect(url) returns`);
  return value;
}
