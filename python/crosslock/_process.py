"""What there is one of per process, and what becomes of it at a fork and at exit."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from logging import DEBUG
from typing import TYPE_CHECKING

from . import _events, _hubs, _listeners, _native
from ._callers import Caller

if TYPE_CHECKING:
    from ._acquirer import Acquirer

# Every delivered hold with who uses it. Being here keeps it from garbage collection.
holds: dict[_native.Hold, Caller] = {}
# The acquisitions under way, with who wants what: those of threads and greenlets, and those of tasks.
blocked: dict[_native.Operation[object], tuple[Caller, Acquirer]] = {}
suspended: dict[_native.Operation[object], tuple[Caller, Acquirer]] = {}
# Those that have not been closed. Being here keeps them from garbage collection.
elections: set[_native.Election] = set()

_EXIT_SECONDS = 2

# Whose state this is. A fork from C, as uWSGI makes, runs none of Python's hooks.
_pid = os.getpid()
_background: _listeners.Listener | None = None
# By process id, since a fork can copy a mutex that is locked.
_starting: dict[int, threading.RLock] = {}
_logging = threading.Lock()


def prepare(name: str | None = None) -> _listeners.Listener:
    """Comes before each call to a store. Returns the listener that runs in the background."""
    _native.want_debug_events(_events.logger.isEnabledFor(DEBUG) or bool(_events.listeners))
    return (_pid == os.getpid() and _background) or _start(name)


def _start(name: str | None) -> _listeners.Listener:
    global _background, _logging
    with _starting.setdefault(os.getpid(), threading.RLock()):
        _notice_fork()
        if _background is None:
            # Before our own thread: with no other, the core can give its descriptors safer numbers.
            _native.start_runtime()
            # A green thread that blocked in the wake queue would stop all the others.
            listener = _hubs.listener_if_patched(name) or _listeners.on_own_thread(name)
            # Made now, so that monkey-patching since the import applies to it.
            _logging, key = threading.Lock(), _listeners.new_key()
            listener.callbacks[key] = _log_in_background
            _native.collect_events(listener.wake_queue, key)
            _watch_multiprocessing_exit()
            _background = listener
        return _background


def _log_in_background() -> None:
    with _logging:
        _events.flush()


def _at_exit(exiting_thread: int | None = None) -> None:
    _notice_fork()
    # First, or another thread would be granted what is released below, and die with it.
    for operation in blocked | suspended:
        operation.cancel_unless_done()
    still_running = set(sys._current_frames()) - {_native.thread_id(), exiting_thread}
    for hold, caller in holds.copy().items():
        if caller.thread not in still_running:
            hold.release()
    deadline = _native.uptime() + _EXIT_SECONDS
    for closing in [election.close() for election in elections.copy()]:
        while _native.uptime() < deadline and not closing.block(deadline - _native.uptime()):
            pass
    _native.finish_releases()
    _events.flush()
    if _logging.acquire(timeout=1):
        _logging.release()


def _watch_multiprocessing_exit() -> None:
    """A child of `multiprocessing` skips `atexit`. It runs finalizers instead, and then joins its threads."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None or sys.is_finalizing():
        return
    from multiprocessing.util import Finalize, register_after_fork

    if multiprocessing.parent_process():
        Finalize(None, _at_multiprocessing_exit, exitpriority=-sys.maxsize)
    else:
        # A fork server's child imports the main module, which may lock, before it knows that it is a child.
        register_after_fork(multiprocessing, lambda _: _watch_multiprocessing_exit())


def _at_multiprocessing_exit() -> None:
    exiting_id, exiting = _native.thread_id(), threading.current_thread()

    def unfinished() -> list[threading.Thread]:
        ours = (exiting, threading.current_thread())
        return [
            each for each in threading.enumerate() if each.is_alive() and not each.daemon and each not in ours
        ]

    def exit_last() -> None:
        while threads := unfinished():
            threads[0].join()
        _at_exit(exiting_id)

    if unfinished():
        threading.Thread(target=exit_last, name="crosslock", daemon=False).start()
    else:
        _at_exit()


def _notice_fork() -> None:
    if _pid != os.getpid():
        _in_forked_child()


def _in_forked_child() -> None:
    global _background, _logging, _pid
    _native.forget_events()
    _listeners.forget()
    for table in (holds, blocked, suspended, elections):
        table.clear()
    _background, _logging = None, threading.Lock()
    _pid = os.getpid()


atexit.register(_at_exit)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_in_forked_child)
