"""Waiting for conditions and for other threads, always with an end."""

import threading
import time
from concurrent.futures import Future, wait

# For what should take no time, on a machine that is busy. It is well under the default ttl,
# so that nothing passes by waiting a lease out.
PATIENCE = 12


def wait_until(condition, timeout=PATIENCE, every=0.02):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(every)
    return value


def stopwatch():
    """A function that gives the seconds since this call."""
    began = time.monotonic()
    return lambda: time.monotonic() - began


class Background(Future):
    """A call on a thread of its own, which cannot keep a failed test run from ending."""

    def __init__(self, function, *args, **kwargs):
        super().__init__()
        threading.Thread(target=self._run, args=(function, args, kwargs), daemon=True).start()

    def _run(self, function, args, kwargs):
        try:
            self.set_result(function(*args, **kwargs))
        except BaseException as error:
            self.set_exception(error)

    def result(self, timeout=PATIENCE):
        return super().result(timeout)


def in_parallel(function, cases, timeout=120):
    """`function(case)` for all cases at once, so that their waits overlap."""
    calls = [(case, Background(function, case)) for case in cases]
    unfinished = wait([call for _, call in calls], timeout).not_done
    failures = [(case, call.exception()) for case, call in calls if call.done() and call.exception()]
    if failures:
        raise AssertionError(f"these cases failed: {failures}") from failures[0][1]
    assert not unfinished, f"these cases hang: {[case for case, c in calls if c in unfinished]}"
    return [call.result() for _, call in calls]
