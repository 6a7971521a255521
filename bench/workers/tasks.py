"""LIBRARY URL NAME CALLERS: for each number of seconds read, prints the asyncio tasks' cycles a second."""

import asyncio
import sys
import time
from typing import Any

from .libraries import LIBRARIES


async def cycle(lock: Any, end: float) -> int:
    cycles = 0
    while True:
        async with lock:
            cycles += 1
        if time.monotonic() >= end:
            return cycles


async def main(library: str, url: str, name: str, callers: str) -> None:
    make_lock = LIBRARIES[library](url, int(callers))
    locks = [make_lock(f"{name}-{caller}") for caller in range(int(callers))]
    for seconds in sys.stdin:
        start = time.monotonic()
        cycles = sum(await asyncio.gather(*(cycle(lock, start + float(seconds)) for lock in locks)))
        print(cycles / (time.monotonic() - start), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
