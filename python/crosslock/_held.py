"""What an acquisition gives: one hold or a set of them, for blocking code or for asyncio."""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from datetime import timedelta
from types import TracebackType
from typing import TYPE_CHECKING, Any, NoReturn

from . import _blocks, _callers, _decorator, _listeners, _native, _observers, _process
from ._errors import ConfigError, LockLost, Unsupported
from ._waiting import block, suspend, wait, wait_async

if TYPE_CHECKING:
    from asyncio import Task

    from typing_extensions import Self

Duration = float | timedelta


def seconds_of(timeout: Duration | None) -> float:
    return math.inf if timeout is None else _native.seconds("timeout", timeout)


def _check_callback(callback: object) -> None:
    if not callable(callback):
        raise ConfigError(f"on_lost takes a function, not {type(callback).__name__}")


def _call_on_thread(callback: Callable[[], object]) -> None:
    try:
        threading.Thread(target=callback, name="crosslock-on-lost", daemon=True).start()
    except RuntimeError:
        callback()  # Python 3.12 starts no thread in an exit handler, and the loss must still be heard.


class _HeldBase:
    """What every kind of hold has."""

    __slots__ = ("__weakref__", "_caller", "_hold", "_on_release", "_slot")

    def __init__(self, hold: _native.Hold) -> None:
        self._hold = hold
        self._caller: _callers.Caller | None = None
        # The last part of its `LockKey`s, unless nobody can wait for it.
        self._slot: int | None = None
        self._on_release: list[_observers.OnRelease] | None = None

    def _register(self, caller: _callers.Caller, names: Iterable[str] = (), slot: int | None = None) -> None:
        """The release undoes this."""
        self._caller, self._slot, hold = caller, slot, self._hold
        hold.list_in(_process.holds, hold, caller)
        if slot is None:
            return
        if not caller.task and (job := _callers.current_job()):
            hold.list_in(caller.jobs, hold, job)
        for name in names:
            key = hold.client_id, name, slot
            # Of nested readers, the outermost stays longest.
            if slot != _callers.READER or not caller.has(key):
                hold.list_in(caller.holds, hash(key), hold)

    def _enter(self, exit: _native.BlockExit | None) -> None:
        """A block makes the hold its own, whoever acquired it."""
        if exit:
            exit.held, exit.hold = self, self._hold
        self.check()
        self._hold.unlist()
        self._register(_callers.current(), self._hold.names, self._slot)

    def _report_release(self, error: BaseException | None) -> None:
        while self._on_release:
            self._on_release.pop()(error)

    @property
    def ttl(self) -> float:
        """The `ttl` in force, in seconds. The store may have rounded it."""
        return self._hold.ttl

    @property
    def lost(self) -> bool:
        """Whether the hold can no longer be vouched for. It is right straight after a pause, and final."""
        return self._hold.lost

    def check(self) -> None:
        """Raises `LockLost` unless the lock is still held."""
        self._hold.check()

    def set_max_hold(self, limit: Duration | None) -> None:
        """Makes the hold count as lost `limit` from now, in place of any earlier `max_hold`."""
        self._hold.set_max_hold(limit)

    def _when_lost(self, listener: _listeners.Listener, callback: Callable[[], object]) -> None:
        ended = self._hold.wait_lost()
        listener.when_done(ended, lambda: ended.result() and callback())

    def __getstate__(self) -> NoReturn:
        raise TypeError("cannot pickle or copy a hold; to pass a lock between processes, use a lease")

    def __repr__(self) -> str:
        state = "lost" if self.lost else "released" if self._hold.released else "held"
        return f"<crosslock.{type(self).__name__} {', '.join(map(repr, self._hold.names))} {state}>"


class _Blocking(_HeldBase):
    __slots__ = ()

    def on_lost(self, callback: Callable[[], object]) -> None:
        """Calls `callback()` once, on a thread of its own, if the hold is lost or already was."""
        _check_callback(callback)
        if _decorator.is_async(callback):
            raise ConfigError("an async callback needs a hold from `async with` or `acquire_async`")
        listener = _process.prepare(self._hold.name)
        if not listener.is_running or sys.is_finalizing():
            message = "on_lost needs a thread, which an exiting interpreter cannot start; use held.check()"
            raise Unsupported(message, name=self._hold.name)
        self._when_lost(listener, lambda: _call_on_thread(callback))

    def wait_lost(self, timeout: Duration | None = None) -> bool:
        """Waits for the end of the hold: true if it was lost, false on its release or at `timeout`."""
        ended = self._hold.wait_lost()
        return block(ended, self._hold.name, seconds_of(timeout)) and ended.result()

    def release(self) -> None:
        """Releases, waiting up to 2 s. Raises `LockLost` if the lock was lost. Later calls do nothing."""
        self._finish(None, self._hold.release(), None)

    def __enter__(self) -> Self:
        exit = _blocks.take_exit(self)
        try:
            self._enter(exit)
            return self
        except BaseException:
            self._hold.release()
            raise

    def _finish(
        self, _: object, release: _native.Operation[None] | None, error: BaseException | None
    ) -> None:
        release = release or self._hold.end_block(error is None)
        if self._on_release:
            self._report_release(error)
        try:
            wait(release)
        except LockLost:
            if error is None:
                raise

    if TYPE_CHECKING:

        def __exit__(
            self,
            kind: type[BaseException] | None,
            error: BaseException | None,
            trace: TracebackType | None,
            /,
        ) -> None: ...

    else:
        __exit__ = _blocks.block_exit(_finish)


class _Awaiting(_HeldBase):
    __slots__ = ("_cancel_on_loss", "_cancellations", "_cancelled", "_task")

    def __init__(self, hold: _native.Hold, cancel_on_loss: bool = False) -> None:
        super().__init__(hold)
        self._cancel_on_loss = cancel_on_loss
        self._cancelled = False
        # The task to cancel, and how many cancellations it had pending when its block began.
        self._task: Task[Any] | None = None
        self._cancellations = 0

    def on_lost(self, callback: Callable[[], object]) -> None:
        """Calls `callback()` once, on the running loop, if the hold is lost or already was.

        A coroutine that it returns is run as a task.
        """
        import asyncio

        _check_callback(callback)
        loop = asyncio.get_running_loop()

        def call() -> None:
            if asyncio.iscoroutine(result := callback()):
                _callback_tasks.add(task := loop.create_task(result))
                task.add_done_callback(_callback_tasks.discard)

        self._when_lost(_listeners.of_loop(loop, self._hold.name), lambda: loop.call_soon(call))

    async def wait_lost(self, timeout: Duration | None = None) -> bool:
        """Waits for the end of the hold: true if it was lost, false on its release or at `timeout`."""
        _callers.require_asyncio(self._hold.name)
        ended = self._hold.wait_lost()
        return await suspend(ended, self._hold.name, seconds_of(timeout)) and ended.result()

    async def release(self) -> None:
        """Releases, waiting up to 2 s. Raises `LockLost` if the lock was lost. Later calls do nothing.

        If this is cancelled, the release goes on in the background.
        """
        release = self._hold.release()
        self._report_release(None)
        await wait_async(release)

    def __aenter__(self) -> Coroutine[Any, Any, Self]:
        return self._enter_async(_blocks.take_exit(self))

    async def _enter_async(self, exit: _native.BlockExit | None) -> Self:
        try:
            self._enter(exit)
            self._start_cancel_on_loss()
            return self
        except BaseException:
            self._hold.release()
            raise

    def _start_cancel_on_loss(self) -> None:
        if self._cancel_on_loss and (task := _callers.current_task()):
            self._task = task
            self._cancellations = task.cancelling() if hasattr(task, "cancelling") else 0
            self._when_lost(_listeners.of_loop(task.get_loop(), self._hold.name), self._cancel_body)

    def _cancel_body(self) -> None:
        if self._task and not self._hold.released:
            self._cancelled = self._task.cancel()

    def _stop_cancel_on_loss(self, error: BaseException | None) -> bool:
        """Whether `error` is the cancellation that a loss caused, and nobody else has asked for one."""
        task, self._task = self._task, None
        if not (task and self._cancelled):
            return False
        from asyncio import CancelledError

        is_only_ours = task.uncancel() <= self._cancellations if hasattr(task, "uncancel") else True
        return is_only_ours and isinstance(error, CancelledError)

    async def _finish(
        self, _: object, release: _native.Operation[None] | None, error: BaseException | None
    ) -> None:
        release = release or self._hold.end_block(error is None)
        if self._on_release:
            self._report_release(error)
        if self._stop_cancel_on_loss(error):
            self.check()
        if isinstance(error, GeneratorExit) and self._is_abandoned():
            return
        try:
            await wait_async(release)
        except LockLost:
            if error is None:
                raise

    def _is_abandoned(self) -> bool:
        """A coroutine that is closed by garbage collection may not await."""
        task = self._caller and self._caller.task and self._caller.task()
        return not task or _callers.current_task() is None

    if TYPE_CHECKING:

        async def __aexit__(
            self,
            kind: type[BaseException] | None,
            error: BaseException | None,
            trace: TracebackType | None,
            /,
        ) -> None: ...

    else:
        __aexit__ = _blocks.block_exit(_finish)


# A loop keeps only weak references to its tasks.
_callback_tasks: set[Task[Any]] = set()


class _One(_HeldBase):
    __slots__ = ()

    @property
    def name(self) -> str:
        """The lock's name."""
        return self._hold.name

    @property
    def slot(self) -> int | None:
        """The number, from 1, of a semaphore's slot or an instance id. A plain lock has none."""
        return self._hold.slot


class _Several(_HeldBase):
    __slots__ = ()

    @property
    def names(self) -> list[str]:
        """The names, sorted, each once."""
        return self._hold.names

    def __contains__(self, name: object) -> bool:
        return name in self._hold.names

    def __iter__(self) -> Iterator[str]:
        return iter(self._hold.names)


class Held(_One, _Blocking):
    """A held lock, renewed in the background until it is released or the process exits.

    A long pause or an outage can still cost you the lock: see `lost`, `on_lost` and `fencing_token`.
    In a `with` block it is released at the end. In a forked child it counts as lost.
    """

    __slots__ = ()

    def fencing_token(self) -> int:
        """A positive number, greater than that of any earlier holder of this lock.

        Have the guarded resource refuse writes that carry a lower one than it has seen. The first call asks
        the store, and may raise `LockLost` or `StoreError`; later ones repeat the number.
        """
        return wait(self._hold.fencing_token(), self.name)


class AsyncHeld(_One, _Awaiting):
    """A `Held` for asyncio: it goes with `async with`, and the methods that wait are awaited."""

    __slots__ = ()

    async def fencing_token(self) -> int:
        """See `Held.fencing_token`."""
        return await wait_async(self._hold.fencing_token(), self.name)


class HeldAll(_Several, _Blocking):
    """The holds of `lock_all`. It is lost if any of them is."""

    __slots__ = ()

    def __getitem__(self, name: str) -> Held:
        """The hold of one name, for its fencing token."""
        return Held(self._hold.member(name))


class AsyncHeldAll(_Several, _Awaiting):
    """A `HeldAll` for asyncio."""

    __slots__ = ()

    def __getitem__(self, name: str) -> AsyncHeld:
        """The hold of one name, for its fencing token."""
        return AsyncHeld(self._hold.member(name))
