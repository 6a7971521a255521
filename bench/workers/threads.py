"""LIBRARY URL NAME CALLERS: for each number of seconds read, prints the threads' cycles a second."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .libraries import LIBRARIES


def cycle(lock: Any, end: float) -> int:
    cycles = 0
    while True:
        with lock:
            cycles += 1
        if time.monotonic() >= end:
            return cycles


def main(library: str, url: str, name: str, callers: str) -> None:
    make_lock = LIBRARIES[library](url, int(callers))
    locks = [make_lock(f"{name}-{caller}") for caller in range(int(callers))]
    with ThreadPoolExecutor(len(locks)) as threads:
        for seconds in sys.stdin:
            start = time.monotonic()
            cycles = sum(threads.map(cycle, locks, [start + float(seconds)] * len(locks)))
            print(cycles / (time.monotonic() - start), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
