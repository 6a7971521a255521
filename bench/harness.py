"""What a section works with: the plan, a store, and the processes that it measures."""

import contextlib
import json
import os
import secrets
import select
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import ROOT
from .builds import Builds

# Longer than any step, so that only a hang reaches it.
PATIENCE = 300


@dataclass(frozen=True)
class Plan:
    rounds: int
    # The length of one contender's round.
    seconds: float
    # The scale section's sizes are divided by this.
    shrink: int
    # That of the idle holds and waiters.
    ttl: float
    # Only the cases with this many threads or tasks.
    callers: int | None = None


FULL = Plan(rounds=5, seconds=0.4, shrink=1, ttl=30)
SMOKE = Plan(rounds=2, seconds=0.1, shrink=100, ttl=3)


class Worker:
    def __init__(self, process: "subprocess.Popen[str]", label: str) -> None:
        assert process.stdin and process.stdout
        self._input, self._output, self._label = process.stdin, process.stdout, label

    def send(self, request: object) -> None:
        print(json.dumps(request), file=self._input, flush=True)

    def receive(self) -> Any:
        if not select.select([self._output], [], [], PATIENCE)[0]:
            raise RuntimeError(f"{self._label} gave no answer in {PATIENCE} s")
        if not (answer := self._output.readline()):
            raise RuntimeError(f"{self._label} failed")
        return json.loads(answer)

    def ask(self, request: object) -> Any:
        self.send(request)
        return self.receive()


@dataclass(frozen=True)
class Bench:
    plan: Plan
    builds: Builds
    store: str
    url: str

    @property
    def environment(self) -> dict[str, str]:
        """One in which Python imports the benchmark's own build."""
        return {**os.environ, "PYTHONPATH": str(self.builds.python), "PYTHONDONTWRITEBYTECODE": ""}

    def python(self, module: str, *arguments: object) -> contextlib.AbstractContextManager[Worker]:
        return worker([sys.executable, "-m", f"bench.workers.{module}"], arguments, self.environment)


@contextlib.contextmanager
def worker(
    program: Sequence[str | Path], arguments: Sequence[object], environment: dict[str, str] | None = None
) -> Iterator[Worker]:
    """Runs a program until the block ends. Its first argument names it in errors."""
    command = [*program, *map(str, arguments)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT, env=environment) as process:
        try:
            yield Worker(process, f"{Path(program[-1]).name} {arguments[0]}")
        finally:
            process.kill()


def fresh_name() -> str:
    return f"bench-{secrets.token_hex(4)}"
