/** The addon's exports, as `bindings/node` defines them. They throw a `Failure`: see `operation.ts`. */
import { join } from "node:path";
import { withHasRef } from "./open-handles";
import { nativeFolder } from "./platform";

declare const kind: unique symbol;
/** A Rust value that JavaScript can only pass back. */
export type Handle<Kind extends string> = { readonly [kind]: Kind };

/** The value of `CROSSLOCK_URL`, alone or with that of `CROSSLOCK_PREVIOUS_URL`. */
export type Environment = string | undefined | [url: string | undefined, previous: string];
/** A client, or for the default store the environment. */
export type Store = Handle<"client"> | Environment;

/** The number of an operation that has to wait. No result is a bare number. */
export type Pending = number;
export type Operation<T> = T | Pending;

export type Grant = [id: number, ttlMs: number, slot: number | null];
export type GrantOfAll = [id: number, members: [name: string, grant: Grant][]];

export interface NativeOptions {
  timeoutMs?: number | undefined;
  ttlMs?: number | undefined;
  maxHoldMs?: number | undefined;
  metadata?: string | undefined;
  shared?: boolean | undefined;
}

export interface NativeHolder {
  id: string;
  key: string;
  name?: string;
  host?: string;
  pid?: number;
  sinceMs?: number;
  metadata?: string;
}

export interface NativeEvent {
  message: string;
  warn: boolean;
  event?: string;
  name?: string;
  store?: string;
  waitedMs?: number;
  heldMs?: number;
}

export type EventLoop = number & Handle<"eventLoop">;

interface Addon {
  attachEventLoop(onWake: () => void): EventLoop;
  poll(eventLoop: EventLoop, id: Pending): Operation<unknown>;
  takeWoken(eventLoop: EventLoop): Pending[];
  takeEvents(eventLoop: EventLoop): NativeEvent[] | null;
  wantAllEvents(eventLoop: EventLoop, isWanted: boolean): void;
  keepAlive(eventLoop: EventLoop, alive: boolean): void;
  locksHeld(): number;
  cancel(id: number): void;
  exit(): void;
  runCommand(words: string[]): number;

  connect(url: string, previous: string | undefined): Handle<"client">;
  configure(client: Handle<"client">): void;
  describe(store: Store): string;
  close(store: Store, timeoutMs: number): Operation<void>;

  readonly MAX_NAMES: number;
  isName(name: string): boolean;
  checkOptions(options: NativeOptions): void;
  acquire(store: Store, name: string, options?: NativeOptions): Operation<Grant>;
  tryAcquire(store: Store, name: string, options?: NativeOptions): Operation<Grant | null>;
  lockAll(store: Store, names: string[], options?: NativeOptions): Operation<GrantOfAll>;
  semaphore(store: Store, name: string, limit: number, options?: NativeOptions): Operation<Grant>;
  instanceId(store: Store, service: string, limit: number, options?: NativeOptions): Operation<Grant>;
  once(
    store: Store,
    name: string,
    withinMs: number,
    retry: boolean,
    options: NativeOptions,
  ): Operation<Grant | null>;
  clearOnce(store: Store, name: string): Operation<boolean>;

  elect(store: Store, name: string, options: NativeOptions, hasLead: boolean): number;
  isLeader(id: number): boolean;
  resign(id: number): Operation<void>;
  closeElection(id: number): Operation<void>;
  outlastElection(id: number): Operation<void>;
  nextTerm(id: number): Operation<Grant | null>;
  endTerm(id: number, hasFailed: boolean): void;

  isLost(id: number): boolean;
  check(id: number): void;
  setMaxHold(id: number, limitMs: number): void;
  waitLost(id: number): Operation<boolean>;
  fencingToken(id: number): Operation<bigint>;
  release(id: number, hasSucceeded: boolean): Operation<void>;
  forget(id: number): void;

  holder(store: Store, name: string): Operation<NativeHolder | null>;
  holders(store: Store): Operation<NativeHolder[]>;
  forceRelease(
    store: Store,
    name: string,
    holderId: string | undefined,
    wholeConnection: boolean,
  ): Operation<NativeHolder | null>;

  leases(store: Store, owner: string, ttlMs: number): [ttlMs: number, handle: Handle<"leases">];
  acquireLease(leases: Handle<"leases">, name: string): Operation<void>;
  renewLease(leases: Handle<"leases">, name: string): Operation<void>;
  claimLease(leases: Handle<"leases">, name: string): Operation<void>;
  releaseLease(leases: Handle<"leases">, name: string): Operation<void>;

  transactionSteps(
    client: Handle<"client"> | undefined,
    environment: Environment,
    name: string,
    timeoutMs: number | undefined,
    database: string,
  ): Handle<"steps">;
  nextStatement(steps: Handle<"steps">, answer: string | undefined): string | null;
  failStatement(steps: Handle<"steps">, sqlstate: string | undefined, message: string): never;

  zookeeper(store: Store): Handle<"zookeeper">;
  getNode(zookeeper: Handle<"zookeeper">, path: string): Operation<[data: Buffer, version: number] | null>;
  tree(zookeeper: Handle<"zookeeper">, path: string, withData: boolean): Operation<string>;
  transaction(zookeeper: Handle<"zookeeper">): Handle<"transaction">;
  addCheck(steps: Handle<"transaction">, path: string, version: number | undefined): void;
  addCreate(steps: Handle<"transaction">, path: string, data: Buffer, mode: string, parents: boolean): void;
  addSet(steps: Handle<"transaction">, path: string, data: Buffer, version: number | undefined): void;
  addDelete(steps: Handle<"transaction">, path: string, version: number | undefined, children: boolean): void;
  addRequire(steps: Handle<"transaction">, id: number): void;
  guardVersion(steps: Handle<"transaction">, path: string, onlyIfWriting: boolean): Operation<[number]>;
  commit(steps: Handle<"transaction">): Operation<string[]>;
  created(steps: Handle<"transaction">): string[];
  commitAttempt(steps: Handle<"transaction">, attempt: number, attempts: number): Operation<boolean>;

  holdAsRival(store: Store, name: string): Grant;
  lose(store: Store, name: string): void;
  startServer(
    kind: string,
    settings: Record<string, string>,
  ): Operation<[id: number, port: number, url: string]>;
  startProxy(target: string): [id: number, port: number];
  setProxyOpen(id: number, open: boolean): void;
  setProxyFrozen(id: number, frozen: boolean): void;
  stopFixture(id: number): void;
}

export const native: Addon = withHasRef(
  () => false,
  () => require(join(nativeFolder(), "crosslock.node")),
);
