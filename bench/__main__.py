"""Measures crosslock against its peers. A full run rewrites the figures of docs/benchmarks.md."""

import argparse
import dataclasses
import signal
import sys
import time
import traceback
from collections.abc import Callable, Collection, Iterator

from . import ROOT, machine, report
from .builds import Builds, TreeBuilds
from .chart import chart
from .harness import FULL, SMOKE, Bench
from .results import Row
from .sections import cycles, handoff, idle, once, scale, startup
from .stores import ALL_STORES, POOLED, STORES, SWAPPING, TABLE, serving
from .workers.libraries import PEERS

PAGE = ROOT / "docs" / "benchmarks.md"
CHART = "benchmarks.svg"
CHARTED = ("python", "asyncio", "node")
# The stores that have targets for waiting.
QUEUEING = [*PEERS, POOLED]


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    measure: Callable[[Bench], Iterator[Row]]
    stores: Collection[str]
    # The attributes of `Builds` that it needs.
    builds: Collection[str] = ("python",)


SECTIONS = {
    "python": Section("Python threads, cycles a second", cycles.threads, PEERS),
    "asyncio": Section("asyncio, cycles a second", cycles.asyncio_tasks, ["redis"]),
    "node": Section("Node, cycles a second", cycles.node_tasks, cycles.NODE_PEERS, ["node"]),
    "network": Section(
        "One caller, 1 ms from the server, cycles a second",
        cycles.over_a_network,
        set(PEERS) - {"file"},
        ["python", "node", "driver"],
    ),
    "shared": Section("Shared against exclusive, cycles a second", cycles.shared, cycles.WITH_READERS),
    "once": Section("A skipped `once`", once.skipped, set(ALL_STORES) - {"file", *SWAPPING}),
    "handoff": Section("Hand-off between 4 processes", handoff.hand_off, set(PEERS) - {TABLE}),
    "fairness": Section("Many processes on one name", handoff.fairness, QUEUEING),
    "driver": Section(
        "Against the bare driver, cycles a second", cycles.bare_driver, STORES, ["python", "driver"]
    ),
    "holds": Section("Idle holds", scale.idle_holds, scale.IDLE_HOLDS),
    "waiters": Section("Waiters on one name", scale.waiters, ["postgres", "redis"]),
    "idle": Section("Idle waiters on different names", idle.waiters, QUEUEING),
    "candidates": Section("Idle candidates", idle.candidates, QUEUEING),
    "growth": Section("Ten times the size", scale.growth, scale.GROWING_HOLDS),
    "startup": Section("Start-up", startup.start_up, ["file"], ["python", "command"]),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    add = parser.add_argument
    add("--section", nargs="+", action="extend", choices=SECTIONS, help="only these sections")
    add("--store", nargs="+", action="extend", choices=ALL_STORES, help="only these stores")
    add("--callers", type=int, choices=[1, 12, 64], help="only the cycles with this many threads or tasks")
    add("--rounds", type=int, help=f"default: {FULL.rounds}")
    add("--seconds", type=float, help=f"the length of a round; default: {FULL.seconds}")
    add("--ttl", type=float, help=f"of the idle holds and waiters; default: {FULL.ttl}")
    add("--keep-servers", action="store_true", help="use those of `tests/stores up`, and leave them running")
    add("--no-build", action="store_true", help="use the native code of the last run")
    add("--in-tree", action="store_true", help="use the debug builds of `make build`, and compile nothing")
    add("--smoke", action="store_true", help="debug builds and small sizes, to see that everything runs")
    arguments = parser.parse_args()
    for option in ("rounds", "seconds", "ttl"):
        if (value := getattr(arguments, option)) is not None and not value > 0:
            parser.error(f"--{option} must be more than zero")
    return arguments


def main() -> int:
    arguments, began = parse_arguments(), time.monotonic()
    given = {key: getattr(arguments, key) for key in ("callers", "rounds", "seconds", "ttl")}
    plan = dataclasses.replace(SMOKE if arguments.smoke else FULL, **{k: v for k, v in given.items() if v})
    chosen = {name: each for name, each in SECTIONS.items() if name in (arguments.section or SECTIONS)}
    work = {
        store: names
        for store in arguments.store or ALL_STORES
        if (names := [name for name, section in chosen.items() if store in section.stores])
    }
    setting = machine.setting(plan, debug=arguments.smoke or arguments.in_tree)
    builds = TreeBuilds() if arguments.in_tree else Builds(debug=arguments.smoke, reuse=arguments.no_build)
    for part in sorted({part for names in work.values() for name in names for part in chosen[name].builds}):
        getattr(builds, part)

    rows: dict[str, list[Row]] = {name: [] for name in SECTIONS}
    failures = []
    # One server at a time, so that an idle one does not take a share of the machine.
    for store, names in work.items():
        with serving(store, keep=arguments.keep_servers) as url:
            for name in names:
                try:
                    for row in chosen[name].measure(Bench(plan, builds, store, url)):
                        print(report.line(row), flush=True)
                        rows[name].append(row)
                except Exception:
                    traceback.print_exc()
                    failures.append(f"{name} on {store}")
    if not failures and not any(rows.values()):
        sys.exit("no case fits these options")

    tables = {SECTIONS[name].title: each for name, each in rows.items()}
    figures = report.markdown(tables, setting, CHART)
    is_partial = arguments.section or arguments.store or arguments.no_build or arguments.in_tree or failures
    is_full = plan == FULL and not is_partial
    page = PAGE if is_full else builds.folder / PAGE.name
    page.write_text(report.with_figures(PAGE.read_text(), figures) if is_full else figures)
    page.with_name(CHART).write_text(chart([row for name in CHARTED for row in rows[name]]))
    print(f"{report.summary(tables)} Wrote {page} after {time.monotonic() - began:.0f} s.")
    if failures:
        print(f"Could not measure: {', '.join(failures)}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    # So that the servers and workers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
