"""What the suites share: the table of stores, worker processes, and ways to wait."""

from .kinds import KINDS, Kind
from .store import Store, unique
from .waiting import PATIENCE, Background, in_parallel, stopwatch, wait_until
from .workers import LANGUAGES, ROOT, Worker, WorkerError, run_python

__all__ = [
    "KINDS",
    "LANGUAGES",
    "PATIENCE",
    "ROOT",
    "Background",
    "Kind",
    "Store",
    "Worker",
    "WorkerError",
    "in_parallel",
    "run_python",
    "stopwatch",
    "unique",
    "wait_until",
]
