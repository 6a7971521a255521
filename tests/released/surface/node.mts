// The package's public types. This file is only compiled, and fails when one breaks or gains a member.
import type { IncomingMessage, ServerResponse } from "node:http";
import type * as now from "crosslock";
import type * as testing from "crosslock/testing";
import type * as web from "crosslock/web";

/** Compiles if `Now` can be used wherever `Pinned` is, and has no other members. */
declare function gives<Pinned, Now extends Pinned & Record<Exclude<keyof Now, keyof Pinned>, never>>(): void;
/** Compiles if `Now` accepts the same options as `Pinned`, with all of their values. */
declare function takes<Pinned extends Now, Now>(...same: Same<keyof Pinned, keyof Now>): void;
type Same<A, B> = [A, B] extends [B, A] ? [] : [differences: Exclude<A, B> | Exclude<B, A>];
type Options<T> = { [Key in keyof T]?: T[Key] | undefined };

type HoldOptions = Options<{
  ttlMs: number;
  maxHoldMs: number;
  metadata: string;
  signal: AbortSignal;
  shared: boolean;
}>;
type LockOptions = HoldOptions & Options<{ timeoutMs: number }>;
takes<HoldOptions, now.HoldOptions>();
takes<LockOptions, now.LockOptions>();
takes<Options<{ holderId: string; wholeConnection: boolean }>, now.ForceReleaseOptions>();
takes<Options<{ timeoutMs: number }>, now.TransactionLockOptions>();
takes<Options<{ previous: string | URL }>, now.ConnectOptions>();
takes<Omit<LockOptions, "shared"> & Options<{ retry: boolean }> & { withinMs: number }, now.OnceOptions>();
takes<Options<{ ttlMs: number; metadata: string }>, now.ElectionOptions>();
takes<Options<{ timeoutMs: number }>, now.CloseOptions>();

// Methods are written as properties, whose parameters TypeScript compares strictly.
type Work<H, T> = (held: H) => T | PromiseLike<T>;
type Connection =
  | { query: (text: string) => PromiseLike<unknown>; escapeLiteral: (text: string) => string }
  | { $queryRawUnsafe: (text: string) => PromiseLike<unknown> };
interface Calls {
  withLock: (<T>(name: string, work: Work<now.Held, T>) => Promise<T>) &
    (<T>(name: string, options: LockOptions | undefined, work: Work<now.Held, T>) => Promise<T>);
  acquire: (name: string, options?: now.LockOptions) => Promise<now.Held>;
  tryAcquire: (name: string, options?: now.HoldOptions) => Promise<now.Held | null>;
  lockAll: (<T>(names: Iterable<string>, work: Work<now.HeldAll, T>) => Promise<T>) &
    (<T>(
      names: Iterable<string>,
      options: LockOptions | undefined,
      work: Work<now.HeldAll, T>,
    ) => Promise<T>) &
    ((names: Iterable<string>, options?: LockOptions) => Promise<now.HeldAll>);
  semaphore: (<T>(name: string, limit: number, work: Work<now.HeldSlot, T>) => Promise<T>) &
    (<T>(
      name: string,
      limit: number,
      options: LockOptions | undefined,
      work: Work<now.HeldSlot, T>,
    ) => Promise<T>) &
    ((name: string, limit: number, options?: LockOptions) => Promise<now.HeldSlot>);
  instanceId: (service: string, limit: number, options?: now.HoldOptions) => Promise<now.HeldSlot>;
  once: <T>(
    name: string,
    options: now.OnceOptions,
    work: Work<now.Held, T>,
  ) => Promise<{ ran: true; value: T } | { ran: false; value: undefined }>;
  clearOnce: (name: string) => Promise<boolean>;
  elect: ((name: string, lead: Work<now.Held, unknown>) => now.Election) &
    ((name: string, options?: now.ElectionOptions, lead?: Work<now.Held, unknown>) => now.Election);
  leases: (owner: string, ttlMs: number) => now.Leases;
  transactionLock: (
    connection: Connection,
    name: string,
    options?: now.TransactionLockOptions,
  ) => Promise<void>;
  zookeeper: () => now.ZooKeeper;
  holder: (name: string) => Promise<now.Holder | null>;
  holders: () => Promise<now.Holder[]>;
  forceRelease: (name: string, options?: now.ForceReleaseOptions) => Promise<now.Holder | null>;
}
gives<
  Calls &
    AsyncDisposable & {
      close: Closes & ((options: now.CloseOptions) => Promise<void>);
      toString: () => string;
    },
  now.Client
>();
type Closes = () => Promise<void>;
gives<
  AsyncDisposable & {
    isLeader: boolean;
    leader: () => Promise<now.Holder | null>;
    resign: Closes;
    close: Closes;
  },
  now.Election
>();
gives<Calls, Pick<typeof now, keyof Calls>>();
gives<(url: string | URL) => now.Client, typeof now.connect | typeof now.configure>();

interface Hold extends AsyncDisposable {
  lost: boolean;
  signal: AbortSignal;
  check: () => void;
  setMaxHold: (ms: number) => void;
  release: () => Promise<void>;
}
interface Held extends Hold {
  name: string;
  ttlMs: number;
  slot: number | undefined;
  fencingToken: () => Promise<bigint>;
}
gives<Held, now.Held>();
gives<Held & { slot: number }, now.HeldSlot>();
gives<Hold & { names: readonly string[]; get: (name: string) => now.Held | undefined }, now.HeldAll>();

type LeaseCalls = Record<"acquire" | "renew" | "claim" | "release", (name: string) => Promise<void>>;
gives<LeaseCalls & { owner: string; ttlMs: number }, now.Leases>();

type Details = { name?: string; host?: string; pid?: number; since?: Date; metadata?: string };
gives<{ id: string; key: string } & Details, now.Holder>();
takes<Details, Omit<now.Holder, "id" | "key">>();
gives<{ name: string; store: string; waitedMs: number }, now.WaitEvent>();
gives<{ name: string; store: string; heldMs: number }, now.HoldEvent>();

type Failure<Code> = Error & { code: Code; lockName: string | undefined };
type ErrorOptions = Options<{ lockName: string; cause: unknown }>;
gives<Failure<string>, now.LockError>();
gives<Failure<"LOCK_TIMEOUT"> & { holder: now.Holder | undefined }, now.LockTimeout>();
gives<Failure<"LOCK_LOST">, now.LockLost>();
gives<Failure<"STORE_ERROR"> & { retryable: boolean }, now.StoreError>();
gives<Failure<"CONFIG_ERROR">, now.ConfigError>();
gives<Failure<"UNSUPPORTED">, now.Unsupported>();
gives<Failure<"LIMIT_EXCEEDED">, now.LimitExceeded>();
takes<ErrorOptions, OptionsAt<1, ConstructorParameters<typeof now.LockError>>>();
takes<ErrorOptions & { retryable?: boolean }, OptionsAt<1, ConstructorParameters<typeof now.StoreError>>>();

type OptionsAt<Index extends number, List extends unknown[]> = NonNullable<List[Index]>;
type Transaction = now.ZooKeeperTransaction;
type Data = Uint8Array | string;
type Mode = `${"persistent" | "ephemeral"}${"" | "_sequential"}` | "container";
interface Steps {
  check: (path: string) => Transaction;
  create: (path: string, data?: Data) => Transaction;
  set: (path: string, data: Data) => Transaction;
  delete: (path: string) => Transaction;
  require: (held: now.Held | now.HeldAll) => Transaction;
  guardVersion: (path: string) => Promise<number>;
  commit: () => Promise<string[]>;
  readonly created: string[];
}
interface ZooKeeper {
  get: (path: string) => Promise<now.ZooKeeperNode | null>;
  tree: (path: string) => Promise<string>;
  transaction: () => Transaction;
  tryCommit: <T>(attempts: number, build: Work<Transaction, T>) => Promise<T>;
}
gives<Steps, Transaction>();
gives<ZooKeeper, now.ZooKeeper>();
gives<{ data: Buffer; version: number }, now.ZooKeeperNode>();
takes<Mode, now.ZooKeeperMode>();
takes<{ version?: number }, OptionsAt<1, Parameters<Transaction["check"]>>>();
takes<{ mode?: Mode; parents?: boolean }, OptionsAt<2, Parameters<Transaction["create"]>>>();
takes<{ version?: number }, OptionsAt<2, Parameters<Transaction["set"]>>>();
takes<{ version?: number; children?: boolean }, OptionsAt<1, Parameters<Transaction["delete"]>>>();
takes<{ onlyIfWriting?: boolean }, OptionsAt<1, Parameters<Transaction["guardVersion"]>>>();
takes<{ data?: boolean }, OptionsAt<1, Parameters<now.ZooKeeper["tree"]>>>();

type Fixture = Disposable & { port: number; stop: () => void };
type Settings = Record<string, string | number>;
gives<Fixture, testing.Fixture>();
gives<Fixture & { url: string }, testing.TestServer>();
gives<Fixture & Record<"close" | "reopen" | "freeze" | "unfreeze", () => void>, testing.TestProxy>();
takes<Options<{ client: now.Client }>, testing.RivalOptions>();
gives<(name: string, options?: testing.RivalOptions) => now.Held, typeof testing.hold>();
gives<(name: string, options?: testing.RivalOptions) => void, typeof testing.lose>();
gives<(target: string) => testing.TestProxy, typeof testing.startProxy>();
gives<
  (kind: "zookeeper" | "redis", settings?: Settings) => Promise<testing.TestServer>,
  typeof testing.startServer
>();

type WebOptions = Options<{ client: now.Client; retryAfterMs: number; graceMs: number }>;
type Middleware = <Request extends IncomingMessage>(
  nameOf: Work<Request, string | null | undefined>,
  options?: web.MiddlewareOptions,
) => (request: Request, response: ServerResponse, next: (error?: unknown) => void) => void;
takes<Omit<LockOptions, "signal"> & WebOptions, web.MiddlewareOptions>();
gives<Middleware, typeof web.lockMiddleware>();
