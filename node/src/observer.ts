/** Lets an integration see each acquisition in the caller's own context. */

/** @internal One acquisition, from the start of its wait. */
export interface Observation {
  waited(isHeld: boolean, error?: unknown): void;
  /** Calls the work that is done under the lock. */
  run<T>(work: () => T): T;
  released(isLost: boolean): void;
}

/** @internal */
export const observer: { begin?: (name: string, store: string) => Observation } = {};
