"""Runs callbacks when the core wakes them: on an asyncio loop, or on a thread of our own."""

from __future__ import annotations

import itertools
import sys
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import _native
from ._errors import StoreError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

new_key = itertools.count().__next__

CAN_WATCH_PIPES = sys.platform != "win32"


def _cannot_wait(name: str | None, cause: Exception) -> StoreError:
    """The process has run out of descriptors or threads."""
    subject = "the store" if name is None else f"lock {name!r}"
    return StoreError(f"cannot wait for {subject}: {cause}", name=name, retryable=True)


class Listener:
    """A wake queue, and what to call for each of its keys. `name` is the lock that first needs it."""

    # False if nothing will ever run the callbacks.
    is_running = True

    def __init__(self, name: str | None, *, with_descriptor: bool) -> None:
        try:
            self.wake_queue = _native.WakeQueue(with_descriptor)
        except OSError as error:
            raise _cannot_wait(name, error) from error
        self.callbacks: dict[int, Callable[[], object]] = {}
        # The operations that nobody will ever take if this listener's loop is closed.
        self.awaited: set[_native.Operation[object]] = set()

    def run(self, keys: list[int]) -> None:
        for key in keys:
            if callback := self.callbacks.get(key):
                try:
                    callback()
                except Exception:
                    # A broken log handler, say, must not keep the others from being woken.
                    sys.excepthook(*sys.exc_info())

    def dispatch(self) -> None:
        self.run(self.wake_queue.take())

    def when_done(self, operation: _native.Operation[object], callback: Callable[[], object]) -> None:
        """Calls back from a later dispatch, even if the operation is done already."""
        key, wake_queue, callbacks = new_key(), self.wake_queue, self.callbacks

        def poll() -> None:
            if operation.poll_with(wake_queue, key):
                del callbacks[key]
                callback()

        callbacks[key] = poll
        wake_queue.push(key)

    def relay(self, is_closed: Callable[[], bool], call_soon: Callable[..., object]) -> None:
        """Run by a thread, for an event loop that cannot watch a pipe."""
        try:
            while not is_closed():
                self.wake_queue.wait(1)
                if keys := self.wake_queue.take():
                    call_soon(self.run, keys)
        except RuntimeError:
            pass  # The loop closed after all.

    def stop(self) -> None:
        """For a forked child, in which a hub of greenlets lives on."""

    def __del__(self) -> None:
        for operation in tuple(getattr(self, "awaited", ())):
            operation.cancel_unless_done()


# Only its loop or hub keeps a listener alive, so closing the loop drops it.
by_loop: weakref.WeakValueDictionary[object, Listener] = weakref.WeakValueDictionary()


def of_loop(loop: AbstractEventLoop, name: str | None) -> Listener:
    """The listener that calls back on `loop`. Keep no reference to it while waiting."""
    listener = by_loop.get(weakref.ref(loop))
    if listener is None:
        listener = Listener(name, with_descriptor=CAN_WATCH_PIPES)
        if CAN_WATCH_PIPES:
            loop.add_reader(listener.wake_queue.fileno(), listener.dispatch)
        else:
            start_thread(name, listener.relay, loop.is_closed, loop.call_soon_threadsafe)
        by_loop[weakref.ref(loop)] = listener
    return listener


def on_own_thread(name: str | None) -> Listener:
    """A listener that runs whatever the program's own threads are doing."""
    listener = Listener(name, with_descriptor=False)

    def listen() -> None:
        while True:
            listener.wake_queue.wait(3600)
            listener.dispatch()

    try:
        start_thread(name, listen)
    except StoreError:
        if threading.main_thread().is_alive() and not sys.is_finalizing():
            raise
        listener.is_running = False  # An exit handler or a finalizer can lock all the same.
    return listener


def start_thread(name: str | None, run: Callable[..., None], *arguments: object) -> None:
    try:
        if sys.is_finalizing():
            # Python 3.12 refuses by itself. Earlier ones wait for ever for the thread to begin.
            raise RuntimeError("the interpreter is shutting down")
        threading.Thread(target=run, args=arguments, name="crosslock", daemon=True).start()
    except RuntimeError as error:
        raise _cannot_wait(name, error) from error


def forget() -> None:
    """For a forked child."""
    for listener in list(by_loop.values()):
        listener.stop()
    by_loop.clear()
