"""A lone thread that locks without a break drives the runtime itself. Nothing else may suffer for it."""

import pytest

from support import Background

from .helpers import assert_runs_silently, is_free, program

quick_stores = pytest.mark.stores("postgres", "mysql", "redis")


@quick_stores
def test_other_holds_are_renewed_during_the_loop_and_after_it(store):
    source = """
        import time
        from crosslock import lock

        with lock("kept", ttl=2):
            end = time.monotonic() + 3
            while time.monotonic() < end:
                lock("quick").acquire().release()
            time.sleep(3)
    """
    assert_runs_silently(source, url=store.url())


@quick_stores
def test_fork_and_exit_work_beside_the_loop(store):
    source = """
        import os, signal, threading, time, warnings
        from crosslock import lock

        def churn():
            while True:
                lock("quick").acquire().release()

        warnings.simplefilter("ignore", DeprecationWarning)
        lock("kept").acquire()
        threading.Thread(target=churn, daemon=True).start()
        for _ in range(5):
            time.sleep(0.1)
            if os.fork() == 0:
                signal.alarm(30)
                for _ in range(50):
                    lock("child").acquire().release()
                os._exit(7)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
    """
    assert_runs_silently(source, url=store.url())
    assert is_free("kept", store.connect())


@quick_stores
def test_loop_on_a_small_stack_outlives_broken_connections(store):
    source = """
        import contextlib, itertools, logging, threading
        from crosslock import LockLost, lock

        def churn():
            for cycle in itertools.count():
                with contextlib.suppress(LockLost), lock(f"quick-{cycle}"):
                    if cycle % 200 == 199:
                        print("going", flush=True)

        logging.disable()
        threading.stack_size(256 * 1024)
        threading.Thread(target=churn).start()
    """
    route = store.proxied()
    with program(source, url=route.url()) as process:
        for _ in range(5):
            assert Background(process.stdout.readline).result() == "going\n"
            route.fault("reset")
        for _ in range(2):
            assert Background(process.stdout.readline).result() == "going\n"
        assert process.poll() is None
        assert route.fault("count connections") > 1
