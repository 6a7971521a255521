"""Uncontended cycles of acquire and release, a name for each caller."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

from .. import ROOT
from ..harness import Bench, Worker, fresh_name, worker
from ..relay import relaying
from ..results import Row, at_least, interleave
from ..stores import STORES, SWAPPING, TABLE, signed_container_url
from ..workers.libraries import PEERS
from .floors import FLOORS

Contender = contextlib.AbstractContextManager[Worker]

# The ratio that 12 threads must reach. MariaDB is held to MySQL's.
THREADED_TARGETS = {"file": 2, "postgres": 6, "mysql": 6, "mariadb": 6, "redis": 5, "zookeeper": 2, TABLE: 3}
LONE_TARGETS = {"file": 2, TABLE: 0.8}
NODE_PEERS = {"file": "proper-lockfile", "postgres": "node-postgres", "redis": "redis-semaphore"}
NODE_TARGETS = {"file": {1: 2, 64: 2.0}, "postgres": {1: 0.7, 64: 2}, "redis": {1: 0.7, 64: 1.2}}
ASYNCIO_TARGETS = {1: 1.0, 64: 1.5}
RUST_TARGETS = {1: 0.7, 12: 0.8}
# What a network adds to each round trip, in seconds.
DELAY = 0.001
WITH_READERS = ("file", "postgres", TABLE, "redis")
# Their servers compile as they run, and take this many rounds' time to reach their speed.
SLOW_STARTERS = {"zookeeper": 4, "cassandra": 6, "azure": 3}


def _chosen(bench: Bench, *counts: int) -> list[int]:
    return [count for count in counts if bench.plan.callers in (None, count)]


def _case(interface: str, count: int, caller: str) -> str:
    return f"{interface}, {count} {caller}{'s' if count > 1 else ''}"


def _race(
    bench: Bench, contenders: Mapping[str, Contender], floors: Mapping[str, Callable[[], float]] | None = None
) -> dict[str, list[float]]:
    seconds = bench.plan.seconds

    def one_round(contender: Worker) -> float:
        # Connections may have closed while the others ran.
        contender.ask(seconds / 5)
        return float(contender.ask(seconds))

    with contextlib.ExitStack() as running:
        workers = {}
        for label, contender in contenders.items():
            each = workers[label] = running.enter_context(contender)
            each.ask(0)
            each.ask(seconds * SLOW_STARTERS.get(bench.store, 1))
        rounds = {label: partial(one_round, each) for label, each in workers.items()}
        return interleave({**rounds, **(floors or {})}, bench.plan.rounds)


def _against_peers(bench: Bench, case: str, target: float, contenders: Mapping[str, Contender]) -> Row:
    rates = _race(bench, contenders)
    return Row(bench.store, case, rates.pop("crosslock"), rates, at_least(target))


def _python(bench: Bench, module: str, libraries: list[str], callers: int) -> dict[str, Contender]:
    return {each: bench.python(module, each, bench.url, fresh_name(), callers) for each in libraries}


def threads(bench: Bench) -> Iterator[Row]:
    targets = {1: LONE_TARGETS.get(bench.store, 1.3), 12: THREADED_TARGETS[bench.store]}
    for count in _chosen(bench, *targets):
        contenders = _python(bench, "threads", ["crosslock", *PEERS[bench.store]], count)
        yield _against_peers(bench, _case("Python", count, "thread"), targets[count], contenders)


def shared(bench: Bench) -> Iterator[Row]:
    for count in _chosen(bench, 1, 12):
        rates = _race(bench, _python(bench, "threads", ["crosslock", "crosslock-shared"], count))
        case, exclusive = _case("Python", count, "thread"), {"exclusive": rates["crosslock"]}
        yield Row(bench.store, case, rates["crosslock-shared"], exclusive, at_least(0.8))


def asyncio_tasks(bench: Bench) -> Iterator[Row]:
    for count in _chosen(bench, *ASYNCIO_TARGETS):
        contenders = _python(bench, "tasks", ["crosslock", "redis.asyncio"], count)
        yield _against_peers(bench, _case("asyncio", count, "task"), ASYNCIO_TARGETS[count], contenders)


def node_tasks(bench: Bench) -> Iterator[Row]:
    program = ["node", str(ROOT / "bench/workers/tasks.mjs")]
    targets = NODE_TARGETS[bench.store]
    for count in _chosen(bench, *targets):
        libraries = ["crosslock", NODE_PEERS[bench.store]]
        if bench.store == "postgres" and count > 1:
            # On few cores the default size of a pool may beat a connection for each task.
            libraries.append("node-postgres-10")
        contenders = {
            library: worker(program, [library, bench.url, fresh_name(), count, bench.builds.node])
            for library in libraries
        }
        yield _against_peers(bench, _case("Node", count, "task"), targets[count], contenders)


def bare_driver(bench: Bench) -> Iterator[Row]:
    target = None if bench.store in PEERS else at_least(0.85 if bench.store in SWAPPING else 0.9)
    bare_url = signed_container_url(bench.url) if bench.store == "azure" else bench.url
    for count in _chosen(bench, 1, 12):
        # crosslock goes first, and so creates the table or container.
        contenders = {
            "Rust": worker([bench.builds.driver], ["crosslock", bench.url, fresh_name(), count]),
            "Python": bench.python("threads", "crosslock", bench.url, fresh_name(), count),
            "bare driver": worker([bench.builds.driver], [bench.store, bare_url, fresh_name(), count]),
        }
        floors = {label: partial(run, bench, count) for label, run in FLOORS.get(bench.store, {}).items()}
        rates = _race(bench, contenders, floors)
        bare, tools = {"bare driver": rates["bare driver"]}, {label: rates[label] for label in floors}
        for_rust = target or (None if bench.store == "file" else at_least(RUST_TARGETS[count]))
        yield Row(bench.store, _case("Rust", count, "task"), rates["Rust"], bare, for_rust, tools)
        yield Row(bench.store, _case("Python", count, "thread"), rates["Python"], bare, target)


def _lone_rust(bench: Bench) -> Iterator[Row]:
    contenders = {
        label: worker([bench.builds.driver], [library, bench.url, fresh_name(), 1])
        for label, library in (("crosslock", "crosslock"), ("bare driver", bench.store))
    }
    yield _against_peers(bench, _case("Rust", 1, "task"), RUST_TARGETS[1], contenders)


def over_a_network(bench: Bench) -> Iterator[Row]:
    """A lone caller in each language that has a peer on this store, with every request delayed."""
    languages: dict[Callable[[Bench], Iterator[Row]], Collection[str]]
    languages = {threads: PEERS, asyncio_tasks: ["redis"], node_tasks: NODE_PEERS, _lone_rust: STORES}
    with relaying(bench.url, DELAY) as relay:
        distant = replace(bench, url=relay.url, plan=replace(bench.plan, callers=1))
        for measure, stores in languages.items():
            if bench.store in stores:
                yield from (replace(row, target=at_least(0.95)) for row in measure(distant))
