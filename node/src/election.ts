/// <reference lib="esnext.disposable" preserve="true" />
import { inspect } from "node:util";
import { Held, type Work } from "./held";
import type { Holder } from "./holder";
import { native } from "./native";
import { callAsync } from "./operation";

/**
 * One instance's candidacy, as made by `elect`. It keeps the process alive until it is closed.
 *
 * A term is one hold of the lock. When `lead` ends or the lock is lost, the instance gives the lock back and
 * stands again. It never runs two terms at once.
 */
export class Election implements AsyncDisposable {
  readonly #id: number;
  readonly #name: string;
  readonly #findLeader: () => Promise<Holder | null>;

  /** @internal */
  constructor(
    id: number,
    name: string,
    lead: Work<Held, unknown> | undefined,
    findLeader: () => Promise<Holder | null>,
  ) {
    this.#id = id;
    this.#name = name;
    this.#findLeader = findLeader;
    void callAsync(() => native.outlastElection(id));
    if (lead) void this.#serve(lead);
  }

  /** Whether this instance leads. Like `held.lost`, it is right straight after a pause. */
  get isLeader(): boolean {
    return native.isLeader(this.#id);
  }

  /** Asks the store who leads. */
  leader(): Promise<Holder | null> {
    return this.#findLeader();
  }

  /**
   * Ends this instance's term, if it leads, and stands again once others have had time to win. The hold's
   * `signal` aborts. The lock is given back when `lead` has ended, or after `ttlMs`, and this waits up to 2 s
   * for that.
   */
  resign(): Promise<void> {
    return callAsync(() => native.resign(this.#id));
  }

  /** Resigns, stands no more, and waits until the lock has been given back. So `lead` must not await it. */
  close(): Promise<void> {
    return callAsync(() => native.closeElection(this.#id));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal */
  [inspect.custom](): string {
    return `Election ${inspect({ name: this.#name, isLeader: this.isLeader })}`;
  }

  async #serve(lead: Work<Held, unknown>): Promise<void> {
    for (;;) {
      const grant = await callAsync(() => native.nextTerm(this.#id), true);
      if (!grant) return;
      const held = new Held(this.#name, grant);
      let hasFailed = false;
      try {
        await lead(held);
      } catch (error) {
        // An error after the end of the term is only how `lead` has stopped.
        hasFailed = !held.lost;
        const message = `the leader of ${JSON.stringify(this.#name)} failed: ${inspect(error)}`;
        if (hasFailed) process.emitWarning(message, "CrosslockWarning");
      }
      await held.release().catch(() => {});
      native.endTerm(this.#id, hasFailed);
    }
  }
}
