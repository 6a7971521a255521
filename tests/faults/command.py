"""Runs real clients and servers under seeded faults, and checks every history. See docs/faults.md."""

import argparse
import contextlib
import multiprocessing
import os
import pickle
import random
import signal
import sys
import time
import traceback
from collections import defaultdict
from functools import partial

from . import report, timeline
from .goals import SIZES, goal_for
from .run import run
from .summary import OUTPUT, source, summarise
from .topologies import SETUPS


def run_and_summarise(store, seed, size):
    began, folder, tested = time.monotonic(), OUTPUT / store, source()
    history, verdict = run(store, seed, goal_for(size, store), folder)
    tested["is_clean"] &= source() == tested
    summary = summarise(
        history, verdict, time.monotonic() - began, store=store, size=size, seed=seed, **tested
    )
    summary.save()
    (folder / "history.pickle").write_bytes(pickle.dumps(history))
    (folder / "timeline.svg").write_text(timeline.draw_highlight(history, verdict, f"{store}, seed {seed}"))
    return summary


def attempt(seed, size, store):
    """Gives the store, its summary if the run came to an end, and what went wrong."""
    try:
        summary = run_and_summarise(store, seed, size)
    except Exception:
        return store, None, traceback.format_exc()
    return store, summary, "".join(f"  {each}\n" for each in summary.violations[:20])


def unwind_on_termination():
    """So that servers and clients end with their run."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))


def prepare_worker():
    unwind_on_termination()
    # Linux shares the cores out by session. Ctrl-C reaches only the parent, which terminates the workers.
    os.setsid()


def attempt_all(stores, jobs, seed, size):
    groups = defaultdict(list)
    for store in stores:
        groups[min(jobs, SETUPS[store].most_at_once)].append(store)
    for at_once, group in groups.items():
        # A new process each: a cluster's run moves its process into a network namespace of its own.
        with multiprocessing.get_context("spawn").Pool(at_once, prepare_worker, maxtasksperchild=1) as pool:
            yield from pool.imap_unordered(partial(attempt, seed, size), group)
            # Leaving the block would terminate workers that are already exiting.
            pool.close()
            pool.join()


def main():
    parser = argparse.ArgumentParser(prog="faults", description=__doc__)
    parser.add_argument(
        "stores", nargs="*", metavar="STORE", help=f"any of {', '.join(SETUPS)} (default: all)"
    )
    parser.add_argument("--size", choices=SIZES, default="full")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--jobs", type=int, default=4, help="how many stores run at once, at most")
    arguments = parser.parse_args()
    if unknown := set(arguments.stores) - set(SETUPS):
        parser.error(f"unknown store {min(unknown)!r}; use {', '.join(SETUPS)}")
    seed, size = arguments.seed, arguments.size
    stores = [*dict.fromkeys(arguments.stores)] or [
        name for name in SETUPS if size == "full" or SETUPS[name].is_in_short_runs
    ]

    unwind_on_termination()
    print(f"A {size} run with seed {seed}; histories, logs and timelines go to {OUTPUT}", flush=True)
    summaries, failed = {}, []
    with contextlib.closing(attempt_all(stores, arguments.jobs, seed, size)) as attempts:
        for store, summary, problems in attempts:
            print(f"{store}: {'FAILED' if problems else 'passed'}\n{problems}", end="", flush=True)
            summaries[store] = summary
            failed += [store] * bool(problems)
    if finished := [summaries[store] for store in stores if summaries[store]]:
        print(f"\n{report.tables(finished)}")
    if failed:
        sys.exit(f'\nTo repeat: make faults SIZE={size} SEED={seed} STORES="{" ".join(failed)}"')
