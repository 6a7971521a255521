/** One listener per signal, however many waits share it: Node warns of a leak from the eleventh on. */
const reactions = new WeakMap<AbortSignal, Set<() => void>>();

function onAbort(this: AbortSignal): void {
  for (const react of reactions.get(this) ?? []) react();
}

/** Calls `react` when `signal` aborts, unless the returned function is called first. */
export function whenAborted(signal: AbortSignal, react: () => void): () => void {
  const all = reactions.get(signal) ?? new Set();
  if (all.size === 0) {
    reactions.set(signal, all);
    signal.addEventListener("abort", onAbort);
  }
  all.add(react);
  return () => {
    if (all.delete(react) && all.size === 0) signal.removeEventListener("abort", onAbort);
  };
}
