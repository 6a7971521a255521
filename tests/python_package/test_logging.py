import logging
import time

import pytest

from crosslock import LockLost, LockTimeout, lock, testing
from support import wait_until

from .helpers import outcome


@pytest.fixture
def events(caplog, name):
    caplog.set_level(logging.DEBUG, "crosslock")
    return lambda: [record for record in caplog.records if getattr(record, "lock", None) == name]


def test_each_event_is_logged_once_with_the_name_the_store_and_the_time(events, name):
    with lock(name), pytest.raises(LockTimeout):
        lock(name, timeout=0.1).acquire()
    acquired, timed_out, released = events()
    assert [record.event for record in events()] == ["acquired", "timed_out", "released"]
    assert 0 <= acquired.waited_seconds < 12
    assert 0.1 <= timed_out.waited_seconds <= released.held_seconds < 12
    for record in events():
        assert (record.name, record.levelname) == ("crosslock", "DEBUG")
        assert record.store.startswith("memory://")
        assert name in record.getMessage()


async def test_async_blocks_are_logged_too(events, name):
    async with lock(name):
        assert [record.event for record in events()] == ["acquired"]
    assert [record.event for record in events()] == ["acquired", "released"]


def test_loss_is_one_warning_that_needs_no_further_call(events, name):
    held = lock(name, max_hold=0.1).acquire()
    (lost,) = wait_until(lambda: events()[1:])
    assert (lost.event, lost.levelname) == ("lost", "WARNING")
    assert lost.held_seconds >= 0.09
    with pytest.raises(LockLost):
        held.release()
    time.sleep(0.05)
    assert [record.event for record in events()] == ["acquired", "lost"]


def test_name_is_never_a_format_string(caplog):
    caplog.set_level(logging.DEBUG, "crosslock")
    testing.hold("100%s {0}\n").release()
    assert any('"100%s {0}\\n"' in message for message in caplog.messages)


def test_program_that_never_set_up_logging_shows_a_loss_and_nothing_else():
    code, _, errors = outcome("""
        from crosslock import lock, testing
        lock("kept").acquire().release()
        lock("job").acquire()
        testing.lose("job")
    """)
    (line,) = errors.splitlines()
    assert code == 0
    assert line.startswith('lost lock "job"')


def test_broken_log_handler_leaves_no_lock_held_and_no_loss_unreported():
    code, output, errors = outcome("""
        import logging, threading
        import crosslock

        class Broken(logging.Handler):
            def emit(self, record):
                raise RuntimeError("broken handler")

        logger, called = logging.getLogger("crosslock"), threading.Event()
        logger.addHandler(Broken())
        crosslock.lock("short", max_hold=0.2).acquire().on_lost(called.set)
        print(called.wait(10))
        logger.setLevel("DEBUG")
        try:
            crosslock.lock("job").acquire()
        except RuntimeError:
            logger.handlers.clear()
            logger.setLevel("ERROR")
            print(crosslock.lock("job", timeout=10).acquire().name)
    """)
    assert (code, output) == (0, "True\njob\n"), errors
