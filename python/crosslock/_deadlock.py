"""Turns a wait for oneself into `SelfDeadlock`, and leaves alone every wait that can end."""

from __future__ import annotations

import gc
import sys
from collections.abc import Collection
from typing import TYPE_CHECKING

from . import _callers, _hubs, _native, _process
from ._callers import Caller
from ._errors import SelfDeadlock
from ._waiting import suspend

if TYPE_CHECKING:
    from ._acquirer import Acquirer

# Nearly every wait is over by then, and so pays for no check.
PAUSE_SECONDS = 0.02


def refuse_blocking(lock: Acquirer, operation: _native.Operation[object], caller: Caller) -> None:
    """Raises if blocking for `operation` would stop the only code that can free `lock`."""
    holders = set(caller.with_outer())
    if sys.is_finalizing():
        holders.update(_process.holds.values())
    elif (in_hub := _hubs.is_in_hub()) or _callers.running_loop():
        others = _process.holds.copy().values()
        holders.update(other for other in others if other.thread == caller.thread and (in_hub or other.task))
    # The tasks of a blocked loop, and any wait that a signal handler or a finalizer has interrupted.
    greenlets_run = _hubs.listener(lock._name) is not None
    waiters = [
        wanted
        for other, (waiter, wanted) in (_process.blocked | _process.suspended).items()
        if waiter.thread == caller.thread and other is not operation and not other.cancelled
        if waiter is caller or waiter.task or not greenlets_run
    ]
    if _find(lock, holders, waiters):
        _close_abandoned_generators()
        if error := _find(lock, holders, waiters):
            raise error


async def refuse_suspending(lock: Acquirer, operation: _native.Operation[object], caller: Caller) -> None:
    """Raises if only the task itself, or the code that runs its loop, can free `lock`."""
    holders = caller.with_outer()
    blocked = _process.blocked.copy().values() if caller.outer else ()
    waiters = [wanted for waiter, wanted in blocked if waiter in holders]
    quiet_pauses = 0
    while error := _find(lock, holders, waiters):
        # One pause can end between the closing of a generator and that of another inside it.
        if quiet_pauses == 2:
            raise error
        if quiet_pauses == 1:
            _close_abandoned_generators()
        if await suspend(operation, lock._name, PAUSE_SECONDS):
            return
        quiet_pauses = 0 if _is_closing_generator() else quiet_pauses + 1


def is_nested_reader(lock: Acquirer, caller: Caller) -> bool:
    """Whether the caller already shares this lock. Only a writer that waits for it can then be in its way."""
    keys = [(lock._client.id, name, _callers.READER) for name in lock._names]
    return len(keys) == 1 and any(holder.has(keys[0]) for holder in caller.with_outer())


def behind_own_writer(name: str | None) -> SelfDeadlock:
    return SelfDeadlock(
        f"this thread or task holds lock {name!r} shared, so it cannot wait for it again behind a writer",
        name=name,
    )


def _find(lock: Acquirer, holders: Collection[Caller], waiters: Collection[Acquirer]) -> SelfDeadlock | None:
    """The error, if those who cannot go on have every slot of a name or are ahead in the queue for it."""
    if sum(len(holder.holds) for holder in holders) + len(waiters) < lock._limit:
        return None
    client = lock._client.id
    rivals = [other for other in waiters if not (other._is_shared and lock._is_shared)]
    wanted = [set(other._names) for other in rivals if other._client.id == client]
    for name in lock._names:
        slots = range(1, lock._limit + 1)
        held = sum(any(holder.has((client, name, slot)) for holder in holders) for slot in slots)
        if held == lock._limit:
            message = f"this thread or task already holds lock {name!r}, and locks are not re-entrant"
            return SelfDeadlock(message, name=name)
        if not lock._is_shared and any(holder.has((client, name, _callers.READER)) for holder in holders):
            held += 1
            if held == lock._limit:
                message = f"this thread or task holds lock {name!r} shared, and there is no upgrade"
                return SelfDeadlock(message, name=name)
        if held + sum(name in names for names in wanted) >= lock._limit:
            message = (
                f"this thread already waits for lock {name!r}, in code that cannot go on before this call "
                "returns; lock outside the signal handler, and in a coroutine use `async with`"
            )
            return SelfDeadlock(message, name=name)
    return None


def _close_abandoned_generators() -> None:
    """One that was left inside its block, and is in a reference cycle, only waits for the collector."""
    if gc.isenabled():
        gc.collect()


def _is_closing_generator() -> bool:
    """asyncio closes an abandoned async generator in a task of its own, whose clean-up can take any time."""
    import asyncio

    return any(type(task.get_coro()).__name__ == "async_generator_athrow" for task in asyncio.all_tasks())
