import { abortSignal, flag, milliseconds, text } from "./arguments";

/** The options of an acquisition that does not wait. */
export interface HoldOptions {
  /**
   * How long others wait after this holder dies, freezes or is cut off: from 1 s to 7 days.
   * The default is the URL's `ttl`, or 30 s.
   */
  ttlMs?: number | undefined;
  /** How long a live holder may keep the lock before it counts as lost. There is no limit by default. */
  maxHoldMs?: number | undefined;
  /** A note of up to 4,096 bytes for those who look up the holder. SQL stores do not keep it. */
  metadata?: string | undefined;
  /** Gives up the acquisition, which rejects with the signal's reason. It has no effect on a granted lock. */
  signal?: AbortSignal | undefined;
  /**
   * Takes the lock as a reader. Any number of readers can hold it together, but none beside a plain holder.
   * Only `withLock`, `acquire`, `tryAcquire` and `lockAll` can do that.
   */
  shared?: boolean | undefined;
}

/** The options of an acquisition. */
export interface LockOptions extends HoldOptions {
  /** How long to wait. The default is for ever; 0 is one attempt. */
  timeoutMs?: number | undefined;
}

/** The options of `once`. */
export interface OnceOptions extends Omit<HoldOptions, "shared"> {
  /** How long the mark lasts from the start of the run, up to 5 years. */
  withinMs: number;
  /** With false the mark is written first, so that the work never runs twice, even if it fails. */
  retry?: boolean | undefined;
  /** How long to wait for a run that is under way, before skipping. The default is 0. */
  timeoutMs?: number | undefined;
}

/** The options of `elect`. */
export type ElectionOptions = Pick<HoldOptions, "ttlMs" | "metadata">;

/** The options of `close`. */
export interface CloseOptions {
  /** How long to wait for the holders to release. The default is 0. */
  timeoutMs?: number | undefined;
}

/** @internal */
export const HOLD_OPTIONS = {
  ttlMs: milliseconds,
  maxHoldMs: milliseconds,
  metadata: text,
  signal: abortSignal,
  shared: flag,
};
/** @internal */
export const LOCK_OPTIONS = { timeoutMs: milliseconds, ...HOLD_OPTIONS };
/** @internal */
export const ONCE_OPTIONS = { withinMs: milliseconds, retry: flag, ...LOCK_OPTIONS };
/** @internal */
export const ELECTION_OPTIONS = { ttlMs: milliseconds, metadata: text, shared: flag };
