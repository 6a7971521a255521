"""Runs real clients and servers under seeded faults, and checks every history. See docs/faults.md."""

import argparse
import multiprocessing
import pickle
import random
import signal
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed

from servers.install import install
from support.workers import BUILT

from . import report, timeline
from .run import run
from .storm import Goal
from .topologies import SETUPS

OUTPUT = BUILT.parent / "faults"


def goal_for(size, store):
    full = SETUPS[store].grants
    return Goal(full, faults=100, seconds=1200) if size == "full" else Goal(full // 50, faults=0, seconds=300)


def run_and_summarise(store, seed, size):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    began, folder = time.monotonic(), OUTPUT / store
    history, verdict = run(store, seed, goal_for(size, store), folder)
    (folder / "history.pickle").write_bytes(pickle.dumps(history))
    (folder / "timeline.svg").write_text(timeline.draw_highlight(history, verdict, f"{store}, seed {seed}"))
    return report.summarise(store, history, verdict, time.monotonic() - began)


def main():
    parser = argparse.ArgumentParser(prog="faults", description=__doc__)
    parser.add_argument(
        "stores", nargs="*", metavar="STORE", help=f"any of {', '.join(SETUPS)} (default: all)"
    )
    parser.add_argument("--size", choices=["short", "full"], default="full")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--jobs", type=int, default=4, help="how many stores run at once")
    arguments = parser.parse_args()
    if unknown := set(arguments.stores) - set(SETUPS):
        parser.error(f"unknown store {min(unknown)!r}; use {', '.join(SETUPS)}")
    seed, size = arguments.seed, arguments.size
    stores = arguments.stores or [name for name in SETUPS if size == "full" or not SETUPS[name].is_variant]

    install(["faketime"])
    print(f"A {size} run with seed {seed}; histories, logs and timelines go to {OUTPUT}", flush=True)
    summaries, failed = {}, []
    # A process each, so that the proxies and the resource of one run do not wait for another's.
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        runs = {pool.submit(run_and_summarise, store, seed, size): store for store in dict.fromkeys(stores)}
        for done in as_completed(runs):
            store = runs[done]
            if error := done.exception():
                problems = traceback.format_exception(error)
            else:
                summaries[store] = done.result()
                problems = [f"  {each.rule}: {each.text}\n" for each in summaries[store].violations[:20]]
            print(f"{store}: {'FAILED' if problems else 'passed'}\n{''.join(problems)}", end="", flush=True)
            failed += [store] * bool(problems)
    print(f"\n{report.tables([summaries[store] for store in stores if store in summaries])}")
    if failed:
        sys.exit(f'\nTo repeat: make faults SIZE={size} SEED={seed} STORES="{" ".join(failed)}"')
