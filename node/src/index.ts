/**
 * One distributed lock for Rust, Python and Node. The functions here use the default store: the one given to
 * `configure`, else the one in `CROSSLOCK_URL`, else `local://`.
 */
import { type Client, defaultClient } from "./client";

export { Client, type ConnectOptions, configure, connect, type OnceResult } from "./client";
export { Election } from "./election";
export {
  ConfigError,
  LimitExceeded,
  LockError,
  LockLost,
  LockTimeout,
  StoreError,
  Unsupported,
} from "./errors";
export type { HoldEvent, StoreErrorEvent, WaitEvent } from "./events";
export { Held, HeldAll, type HeldSlot } from "./held";
export type { ForceReleaseOptions, Holder } from "./holder";
export { Leases } from "./leases";
export type { CloseOptions, ElectionOptions, HoldOptions, LockOptions, OnceOptions } from "./options";
export type { TransactionConnection, TransactionLockOptions } from "./transaction";
export { ZooKeeper, type ZooKeeperMode, type ZooKeeperNode, ZooKeeperTransaction } from "./zookeeper";

/** Waits for the lock, runs the work and releases. See {@link Client.withLock}. */
export const withLock: Client["withLock"] = defaultClient.withLock.bind(defaultClient);
/** Waits for the lock, which the caller must release. See {@link Client.acquire}. */
export const acquire: Client["acquire"] = defaultClient.acquire.bind(defaultClient);
/** One attempt: null if the lock is taken. See {@link Client.tryAcquire}. */
export const tryAcquire: Client["tryAcquire"] = defaultClient.tryAcquire.bind(defaultClient);
/** Takes all of the names or none. See {@link Client.lockAll}. */
export const lockAll: Client["lockAll"] = defaultClient.lockAll.bind(defaultClient);
/** Takes one of `limit` slots. See {@link Client.semaphore}. */
export const semaphore: Client["semaphore"] = defaultClient.semaphore.bind(defaultClient);
/** Takes a number that no other instance of the service has. See {@link Client.instanceId}. */
export const instanceId: Client["instanceId"] = defaultClient.instanceId.bind(defaultClient);
/** Lets one caller in the fleet do some work per period. See {@link Client.once}. */
export const once: Client["once"] = defaultClient.once.bind(defaultClient);
/** Removes the mark of `once`. See {@link Client.clearOnce}. */
export const clearOnce: Client["clearOnce"] = defaultClient.clearOnce.bind(defaultClient);
/** Stands for election until it is closed. See {@link Client.elect}. */
export const elect: Client["elect"] = defaultClient.elect.bind(defaultClient);
/** One owner's leases, which outlive the process. See {@link Client.leases}. */
export const leases: Client["leases"] = defaultClient.leases.bind(defaultClient);
/** Locks a name until a Postgres transaction ends. See {@link Client.transactionLock}. */
export const transactionLock: Client["transactionLock"] = defaultClient.transactionLock.bind(defaultClient);
/** Who holds a lock, or null if it is free. See {@link Client.holder}. */
export const holder: Client["holder"] = defaultClient.holder.bind(defaultClient);
/** Every holder on the store. See {@link Client.holders}. */
export const holders: Client["holders"] = defaultClient.holders.bind(defaultClient);
/** Takes a lock from its holder. See {@link Client.forceRelease}. */
export const forceRelease: Client["forceRelease"] = defaultClient.forceRelease.bind(defaultClient);
/** Transactions and a tree printer on a ZooKeeper store. See {@link Client.zookeeper}. */
export const zookeeper: Client["zookeeper"] = defaultClient.zookeeper.bind(defaultClient);
