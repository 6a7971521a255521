"""Who is asking for a lock, and what they hold."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import Unsupported

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Task

# The client, the name and the slot. A plain lock is slot 1 of its name.
LockKey = tuple[int, str, int]
# In place of the slot, for a shared hold.
READER = 0

_current: ContextVar[Caller | None] = ContextVar("crosslock_caller", default=None)

# Where each of the standard thread pools calls a job, and how its variables there tell one job from another.
_POOLS: dict[str, tuple[str, Callable[[Mapping[str, Any]], object]]] = {
    "run": ("concurrent.futures.thread", lambda variables: weakref.ref(variables["self"])),
    "worker": ("multiprocessing.pool", lambda variables: (variables.get("job"), variables.get("i"))),
}


class Caller:
    """A thread, task or greenlet.

    It is found through the context, because a pool's thread serves many: FastAPI, for one, enters the
    dependencies of different requests on the same thread, each in a context of its own.
    """

    __slots__ = ("holds", "jobs", "outer", "task", "thread")

    def __init__(self, thread: int, task: Task[Any] | None, inherited: Caller | None) -> None:
        self.thread = thread
        self.task = None if task is None else weakref.ref(task)
        # By the hash of each `LockKey`, which takes a third of its memory.
        self.holds: dict[int, _native.Hold] = {}
        # The job of a thread pool that took a hold, which can outlast it.
        self.jobs: dict[_native.Hold, object] = {}
        # The code that runs this task's event loop cannot go on before the task does.
        self.outer: Caller | None = None
        if inherited and inherited.thread == thread:
            self.outer = inherited.outer if inherited.task else inherited

    def with_outer(self) -> list[Caller]:
        """This caller, and all the code that cannot go on before it does."""
        return [self, *self.outer.with_outer()] if self.outer else [self]

    def has(self, key: LockKey) -> bool:
        """A hold from an earlier job of a pool has gone to whoever sent that job."""
        hold = self.holds.get(hash(key))
        if not (hold and hold.still_has(key[1])):
            return False
        job = self.jobs.get(hold)
        return job is None or job == current_job()


def running_loop() -> AbstractEventLoop | None:
    try:
        return sys.modules["asyncio"]._get_running_loop() if "asyncio" in sys.modules else None
    except AttributeError:
        return None  # Another thread is halfway through importing it.


def current_task() -> Task[Any] | None:
    loop = running_loop()
    return sys.modules["asyncio"].current_task(loop) if loop else None


def require_asyncio(name: str | None) -> None:
    """Comes before each async call, so that another framework fails even where there is no wait."""
    if current_task() is None:
        raise Unsupported(
            "async calls need an asyncio task; under Trio, Curio or Twisted, make blocking calls in a thread",
            name=name,
        )


def current_job() -> object:
    """Stands for the job that a thread pool is running on this thread. `None` if there is none."""
    if _native.thread_id() == threading.main_thread().ident:
        return None
    frame: FrameType | None = sys._getframe()
    while frame:
        if (pool := _POOLS.get(frame.f_code.co_name)) and frame.f_globals.get("__name__") == pool[0]:
            return pool[1](frame.f_locals)
        frame = frame.f_back
    return None


def current() -> Caller:
    caller, thread, task = _current.get(), _native.thread_id(), current_task()
    if caller is None or caller.thread != thread or (caller.task() if caller.task else None) is not task:
        caller = Caller(thread, task, caller)
        _current.set(caller)
    return caller
