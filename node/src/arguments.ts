/** The checks that only JavaScript can make: types, and keys of options. Ranges are the core's business. */
import { types } from "node:util";
import { ConfigError } from "./errors";
import { native } from "./native";

/** Names the type only, because a misplaced value may be a secret. */
function wrongType(what: string, expected: string, value: unknown): ConfigError {
  const found = value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
  return new ConfigError(`${what} must be ${expected}, not ${types.isPromise(value) ? "a promise" : found}`);
}

export function text(what: string, value: unknown): string {
  if (typeof value !== "string") throw wrongType(what, "a string", value);
  // Conversion to UTF-8 would replace the surrogate, and so make one lock of different names.
  if (!value.isWellFormed()) throw new ConfigError(`${what} cannot contain half of a surrogate pair`);
  return value;
}

export function lockName(value: unknown): string {
  return text("a lock name", value);
}

export function lockNames(value: unknown): string[] {
  if (typeof value !== "object" || value === null || !(Symbol.iterator in value)) {
    throw wrongType("the lock names", "an array or other iterable of strings", value);
  }
  const names: string[] = [];
  for (const name of value as Iterable<unknown>) {
    // One name too many or too long is enough for the core to refuse, even if the iterable has no end.
    if (names.push(lockName(name)) > native.MAX_NAMES || !native.isName(name as string)) break;
  }
  return names;
}

export function milliseconds(what: string, value: unknown): number {
  if (typeof value !== "number") throw wrongType(what, "a number of milliseconds", value);
  return value;
}

export function count(what: string, value: unknown): number {
  if (typeof value !== "number") throw wrongType(what, "a number", value);
  if (value >>> 0 !== value) throw new ConfigError(`${what} must be a small positive integer, not ${value}`);
  return value;
}

export function flag(what: string, value: unknown): boolean {
  if (typeof value !== "boolean") throw wrongType(what, "true or false", value);
  return value;
}

export function abortSignal(what: string, value: unknown): AbortSignal {
  // Not `instanceof`, which fails for the signals of a test runner's simulated browser.
  if (typeof (value as AbortSignal).throwIfAborted !== "function")
    throw wrongType(what, "an AbortSignal", value);
  return value as AbortSignal;
}

export function callback<F>(what: string, value: F | undefined): F {
  if (typeof value !== "function") throw wrongType(what, "a function", value);
  return value;
}

/** A function to call under a lock. */
export function work<F>(what: string, value: F | undefined): F {
  if (types.isGeneratorFunction(value)) {
    throw new ConfigError("the work cannot be a generator, which would run unlocked; use acquire inside it");
  }
  return callback(what, value);
}

type Checks = Record<string, (what: string, value: unknown) => unknown>;
export type Checked<C extends Checks> = { [Key in keyof C]?: ReturnType<C[Key]> };

/** A checked copy of `given`, without the options that are null or undefined. */
export function options<C extends Checks>(given: unknown, checks: C): Checked<C> {
  const checked: Record<string, unknown> = {};
  if (given === undefined || given === null) return checked as Checked<C>;
  // A signal or promise in place of the options has no keys, and would pass for empty options.
  if (Object.prototype.toString.call(given) !== "[object Object]") {
    throw wrongType("the options", "a plain object", given);
  }
  for (const key in given) {
    const check = Object.hasOwn(checks, key) ? checks[key] : undefined;
    if (!check) {
      const known = Object.keys(checks).join(", ");
      throw new ConfigError(`unknown option ${JSON.stringify(key)}; the options here are ${known}`);
    }
    const value = (given as Record<string, unknown>)[key];
    if (value !== undefined && value !== null) checked[key] = check(key, value);
  }
  return checked as Checked<C>;
}
