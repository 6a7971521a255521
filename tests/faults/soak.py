"""Takes a great many distinct names on Postgres and Redis, and checks that nothing grows or stays behind."""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import servers
from support import LANGUAGES

from . import clients, plan, report
from .command import unwind_on_termination
from .fenced import FencedResource

_MEASURES = ("memory, KiB", "threads", "descriptors")
# How far the last quarter's median may lie above the second's. One connection may come or go.
_FLAT = dict(zip(_MEASURES, (1024, 0, 1), strict=True))
_SAMPLES = 120


class Soaker:
    """One workload process. Its events are counted and thrown away."""

    def __init__(self, store, language, url, folder, names_per_second):
        self.label = f"{store}-{language}"
        tasks = plan.never_repeat(names_per_second)
        work = plan.complete(folder, self.label, url, tasks)
        # V8 would otherwise enlarge its young generation, step by step, for minutes.
        options = {"NODE_OPTIONS": "--max-semi-space-size=1"}
        self.process = clients.launch(language, work, folder, subprocess.PIPE, **options)
        self.events, self.samples = Counter(), []
        threading.Thread(target=self._count, daemon=True).start()

    def _count(self):
        with self.process.stdout as lines:
            for line in lines:
                self.events[line.split(maxsplit=2)[1].decode()] += 1

    def sample(self):
        if self.process.poll() is not None:
            raise ChildProcessError(f"{self.label} exited with {self.process.returncode}")
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        status = {key: value.split() for key, _, value in (line.partition(":") for line in lines)}
        descriptors = clients.descriptors(self.process.pid)
        self.samples.append((int(status["RssAnon"][0]), int(status["Threads"][0]), len(descriptors)))


def early_and_late(samples):
    """The medians of the second quarter and the last. The first is for warming up."""
    quarter = len(samples) // 4
    return statistics.median_high(samples[quarter : 2 * quarter]), statistics.median_high(samples[-quarter:])


def _in_postgres(server):
    query = """SELECT 'lock ' || objid FROM pg_locks WHERE locktype = 'advisory'
               UNION ALL SELECT 'relation ' || relname FROM pg_class WHERE oid >= 16384"""
    return server.sql(query).splitlines()


def _in_redis(server):
    entries = [*server.command("KEYS", "*").split(), *server.command("PUBSUB", "CHANNELS").split()]
    return [entry for entry in entries if entry != "crosslock:fence"]


_STORES = {"postgres": (servers.Postgres, _in_postgres), "redis": (servers.Redis, _in_redis)}


def soak(names, seconds):
    """Gives a table of figures, and what is wrong."""
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="crosslock-", dir="/tmp")))
        cleanup.enter_context(FencedResource(folder / "resource", lambda _: None))
        running = {store: cleanup.enter_context(start()) for store, (start, _) in _STORES.items()}
        soakers, rate = [], names / seconds / len(running) / len(LANGUAGES)
        for store, server in running.items():
            for language in LANGUAGES:
                soakers.append(Soaker(store, language, server.url, folder, rate))
                cleanup.callback(clients.end, soakers[-1].process)

        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < 2 * seconds:
            total = sum(soaker.events["released"] for soaker in soakers)
            if elapsed >= seconds and total >= names:
                break
            time.sleep(seconds / _SAMPLES)
            for soaker in soakers:
                soaker.sample()
        (folder / "stop").touch()
        deadline = time.monotonic() + 30
        while not all(soaker.events["idle"] for soaker in soakers) and time.monotonic() < deadline:
            time.sleep(0.1)
        # The clients are still alive, and still connected.
        left = {store: _STORES[store][1](server) for store, server in running.items()}

    problems = [f"{store} still has {entries[:5]}" for store, entries in left.items() if entries]
    if total < names:
        problems.append(f"only {total:,} names in {elapsed:.0f} s")
    columns = {}
    for soaker in soakers:
        columns[soaker.label] = {"names": soaker.events["released"], "tokens": soaker.events["token"]}
        if soaker.events["released"] != soaker.events["ask"]:
            problems.append(f"{soaker.label} did not get and release every lock: {dict(soaker.events)}")
        for measure, samples in zip(_MEASURES, zip(*soaker.samples, strict=True), strict=True):
            early, late = early_and_late(samples)
            columns[soaker.label] |= {f"{measure}, early": early, f"{measure}, late": late}
            if late > early + _FLAT[measure]:
                problems.append(f"{soaker.label} grew: {measure} from {early:,} to {late:,}")
    return report.table(f"{total:,} names in {elapsed:.0f} s", columns), problems


def main():
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--names", type=int, default=1_000_000, help="in all")
    parser.add_argument("--seconds", type=float, default=600)
    arguments = parser.parse_args()
    unwind_on_termination()
    figures, problems = soak(arguments.names, arguments.seconds)
    print(figures)
    if problems:
        sys.exit("\n".join(problems))
    print("\nMemory, threads and descriptors are flat, and nothing is left in the stores.")


if __name__ == "__main__":
    main()
