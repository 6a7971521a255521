"""How long it takes to start."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from statistics import median
from urllib.parse import unquote, urlsplit

from ..harness import Bench
from ..results import Row, at_most, interleave


def _import_ms(bench: Bench, module: str) -> float:
    script = f"import time; start = time.monotonic(); import {module}; print(time.monotonic() - start)"
    return 1000 * float(subprocess.check_output([sys.executable, "-c", script], env=bench.environment))


def _command_ms(*command: str | Path) -> float:
    start = time.monotonic()
    subprocess.run(command, check=True)
    return 1000 * (time.monotonic() - start)


def _row(
    bench: Bench, case: str, bound: float, launches: Mapping[str, Callable[[], float]], times: int
) -> Row:
    def one_round(launch: Callable[[], float]) -> float:
        return median(launch() for _ in range(times))

    # The first launch compiles bytecode and creates files.
    interleave(launches, 1)
    figures = interleave(
        {label: partial(one_round, each) for label, each in launches.items()}, bench.plan.rounds
    )
    return Row(bench.store, case, figures.pop("crosslock"), figures, at_most(bound))


def start_up(bench: Bench) -> Iterator[Row]:
    imports = {module: partial(_import_ms, bench, module) for module in ("crosslock", "redis")}
    yield _row(bench, "`import`, ms", 1, imports, times=3)
    folder = Path(unquote(urlsplit(bench.url).path))
    commands = {
        "crosslock": partial(
            _command_ms, bench.builds.command, "run", "--url", bench.url, "job", "--", "true"
        ),
        "flock": partial(_command_ms, "flock", folder / "flock", "true"),
    }
    yield _row(bench, "`crosslock run job -- true`, ms", 5, commands, times=20)
