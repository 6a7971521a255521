"""NAME URL: many holds or waiters in one process. Each line read is a call: `[method, arguments...]`."""

import asyncio
import contextlib
import json
import logging
import os
import resource
import sys
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import TypeVar

import crosslock

T = TypeVar("T")

TASKS = 64
BALLAST = 300


def resident_bytes() -> int:
    # Unlike statm, this is exact and not a batched counter.
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith("Anonymous:"))


def connections() -> int:
    sockets = {
        f"socket:[{row.split()[9]}]" for row in Path("/proc/self/net/tcp").read_text().splitlines()[1:]
    }
    count = 0
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            count += os.readlink(descriptor) in sockets
    return count


async def for_each(items: Iterable[T], act: Callable[[T], Awaitable[None]]) -> None:
    remaining = iter(items)

    async def task() -> None:
        for item in remaining:
            await act(item)

    await asyncio.gather(*(task() for _ in range(TASKS)))


class Crowd:
    def __init__(self, name: str, url: str) -> None:
        self._name = name
        self._client = crosslock.connect(url)
        self._holds: list[crosslock.AsyncHeld] = []
        self._ballast: list[crosslock.AsyncHeld] = []
        self._waiters: list[asyncio.Task[None]] = []
        self._elections: list[crosslock.Election] = []
        # When the waiter for each name got it.
        self._granted: dict[str, float] = {}
        self._baseline = 0

    async def _cycle(self, name: str) -> None:
        async with self._client.lock(name):
            pass

    def _usage(self) -> dict[str, float]:
        threads = len(os.listdir("/proc/self/task"))
        return {"bytes": resident_bytes() - self._baseline, "threads": threads, "connections": connections()}

    async def warm_up(self) -> None:
        await for_each((f"{self._name}-warm-{index}" for index in range(TASKS)), self._cycle)
        self._baseline = resident_bytes()

    async def use_up_slack(self) -> None:
        """Fills the memory that starting has left free, which would hide much of a small size's growth."""

        async def take(index: int) -> None:
            self._ballast.append(await self._client.lock(f"{self._name}-ballast-{index}").acquire_async())

        await for_each(range(BALLAST), take)
        self._baseline = resident_bytes()

    async def hold(self, count: int) -> dict[str, float]:
        async def take(index: int) -> None:
            self._holds.append(await self._client.lock(f"{self._name}-{index}").acquire_async())

        start = time.monotonic()
        await for_each(range(count), take)
        return {"seconds": time.monotonic() - start, **self._usage()}

    async def idle(self, seconds: float) -> dict[str, float]:
        """The share of a core that it used, and the peak of all else."""
        start, used, samples = time.monotonic(), time.process_time(), []
        for _ in range(10):
            await asyncio.sleep(seconds / 10)
            samples.append(self._usage())
        cpu = (time.process_time() - used) / (time.monotonic() - start)
        return {"cpu": cpu, **{key: max(sample[key] for sample in samples) for key in samples[0]}}

    async def release(self) -> dict[str, float]:
        lost = []

        async def give_back(held: crosslock.AsyncHeld) -> None:
            try:
                await held.release()
            except crosslock.LockLost:
                lost.append(held)

        start = time.monotonic()
        await for_each(self._holds, give_back)
        return {"seconds": time.monotonic() - start, "valid": len(self._holds) - len(lost)}

    async def queue(self, count: int, name: str, seconds: float) -> dict[str, float]:
        """Starts waiters for `name`, and lets them wait until `seconds` after the first came."""
        start = time.monotonic()
        self._waiters = [asyncio.create_task(self._cycle(name)) for _ in range(count)]
        await asyncio.sleep(0)
        queued = time.monotonic()
        await asyncio.sleep(start + seconds - queued)
        if any(waiter.done() for waiter in self._waiters):
            raise RuntimeError("a waiter did not wait")
        return {"seconds": queued - start, **self._usage()}

    async def wait_for_each(self, count: int, stem: str) -> None:
        """Starts a waiter for each name that the crowd called `stem` holds."""

        async def wait(name: str) -> None:
            async with self._client.lock(name):
                self._granted[name] = time.monotonic()

        self._waiters = [asyncio.create_task(wait(f"{stem}-{index}")) for index in range(count)]
        await asyncio.sleep(0)

    async def stand_for_each(self, count: int, stem: str) -> None:
        self._elections = [self._client.elect(f"{stem}-{index}") for index in range(count)]

    async def keep_waiting(self, seconds: float) -> float:
        """The share of a core that it used. Unlike `idle` it takes no samples, which would count too."""
        start, used = time.monotonic(), time.process_time()
        await asyncio.sleep(seconds)
        cpu = (time.process_time() - used) / (time.monotonic() - start)
        ended = [waiter.result() for waiter in self._waiters if waiter.done()]
        if ended or any(election.is_leader for election in self._elections):
            raise RuntimeError("a waiter did not wait")
        return cpu

    async def free_some(self, count: int, pause: float) -> dict[str, float]:
        """Releases names from all over its holds, one at a time, and gives when it began on each."""
        freed = {}
        for held in self._holds[:: len(self._holds) // count][:count]:
            await asyncio.sleep(pause)
            freed[held.name] = time.monotonic()
            await held.release()
        return freed

    async def await_grants(self, count: int, seconds: float) -> dict[str, float]:
        deadline = time.monotonic() + seconds
        while len(self._granted) < count and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        return self._granted

    async def serve(self) -> dict[str, float]:
        """Releases what the waiters wait for, and lets each have its turn."""
        start = time.monotonic()
        await self.release()
        await asyncio.gather(*self._waiters)
        return {"seconds": time.monotonic() - start}


async def main(name: str, url: str) -> None:
    # Losses are counted. A warning for each could be 100,000 lines.
    logging.disable(logging.WARNING)
    # On files, each hold has a descriptor.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    crowd = Crowd(name, url)
    for request in sys.stdin:
        method, *arguments = json.loads(request)
        print(json.dumps(await getattr(crowd, method)(*arguments)), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
