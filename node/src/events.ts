/** Publishes the core's events on diagnostics channels, and its warnings as process warnings. */
import { channel } from "node:diagnostics_channel";
import { debuglog } from "node:util";
import { type EventLoop, native } from "./native";

/** The message on `crosslock:acquired` and `crosslock:timed_out`. */
export interface WaitEvent {
  name: string;
  /** The store's URL, without secrets or options. */
  store: string;
  waitedMs: number;
}

/** The message on `crosslock:released` and `crosslock:lost`. */
export interface HoldEvent {
  name: string;
  /** The store's URL, without secrets or options. */
  store: string;
  heldMs: number;
}

/** The message on `crosslock:store_error`. */
export interface StoreErrorEvent {
  /** The lock concerned, if there is one. */
  name?: string;
  /** The store's URL, without secrets or options. */
  store: string;
  message: string;
}

const channels = ["acquired", "timed_out", "released", "lost", "store_error"].map((event) =>
  channel(`crosslock:${event}`),
);
const debug = debuglog("crosslock");
let listening = false;

/** @internal Node does not announce new subscribers, so each operation looks for them before it starts. */
export function checkSubscribers(eventLoop: EventLoop): void {
  const wanted = debug.enabled || channels.some((each) => each.hasSubscribers);
  if (wanted !== listening) {
    listening = wanted;
    native.wantAllEvents(eventLoop, wanted);
  }
}

/** @internal */
export function publishEvents(eventLoop: EventLoop): void {
  const events = native.takeEvents(eventLoop);
  if (events === null) return;
  for (const { message, warn, event, ...fields } of events) {
    if (warn) process.emitWarning(message, "CrosslockWarning");
    else debug("%s", message);
    if (event)
      channel(`crosslock:${event}`).publish(event === "store_error" ? { ...fields, message } : fields);
  }
}
