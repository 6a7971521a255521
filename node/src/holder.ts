import type { NativeHolder } from "./native";

/** Who holds a lock, as far as the store knows. It may be out of date by the time it is read. */
export interface Holder {
  /** Tells this holder from others, for `forceRelease`. */
  id: string;
  /** What the store calls the lock. */
  key: string;
  /** The lock's name, without `lock_prefix`. */
  name?: string;
  host?: string;
  pid?: number;
  since?: Date;
  metadata?: string;
}

/** Limits on what `forceRelease` may break. */
export interface ForceReleaseOptions {
  /** Break the lock only if its holder still has this `id`. */
  holderId?: string | undefined;
  /** On SQL stores, go ahead even though the holder's other locks on that connection go too. */
  wholeConnection?: boolean | undefined;
}

/** @internal */
export function toHolder({ sinceMs, ...holder }: NativeHolder): Holder {
  return sinceMs === undefined ? holder : { ...holder, since: new Date(sinceMs) };
}
