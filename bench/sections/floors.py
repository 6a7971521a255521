"""Cycles a second through the servers' own benchmark tools, with no lock library at all."""

import re
from collections.abc import Callable

from servers.host import run
from servers.postgres import program

from ..harness import Bench, fresh_name


def _pgbench(bench: Bench, callers: int) -> float:
    script = "SELECT pg_try_advisory_lock(7, :client_id);\nSELECT pg_advisory_unlock(7, :client_id);\n"
    cycles = f"--transactions={max(1, round(10_000 * bench.plan.seconds / callers))}"
    options = ["--no-vacuum", "--file=-", f"--client={callers}", cycles]
    output = run([program("pgbench"), *options, bench.url], input=script)
    return float(re.findall(r"^tps = ([\d.]+)", output, re.MULTILINE)[0])


def _redis_benchmark(bench: Bench, callers: int) -> float:
    key, requests = f"{fresh_name()}-__rand_int__", str(round(10_000 * bench.plan.seconds))
    tool = ["redis-benchmark", "-u", bench.url, "--csv", "-c", str(callers), "-n", requests, "-r", "1000000"]
    commands = (["SET", key, "token", "NX", "PX", "1000"], ["DEL", key])
    rates = [float(run([*tool, *command]).splitlines()[-1].split('","')[1]) for command in commands]
    return 1 / sum(1 / rate for rate in rates)


FLOORS: dict[str, dict[str, Callable[[Bench, int], float]]] = {
    "postgres": {"pgbench": _pgbench},
    "redis": {"redis-benchmark": _redis_benchmark},
}
