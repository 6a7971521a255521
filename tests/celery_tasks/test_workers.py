"""Real workers, with Redis as the broker and the store."""

import contextlib
import os
import signal
import subprocess
import sys
import uuid
from datetime import datetime, timezone
from decimal import Decimal
from pathlib import Path

import pytest
from celery import chain, chord
from celery.exceptions import TaskRevokedError

from crosslock import LockLost
from crosslock.testing import Proxy
from support import unique, urls, wait_until
from support.store import server_url

from .jobs import Jobs

PATIENCE = 30


@contextlib.contextmanager
def worker(arguments, log, *flags):
    command = [sys.executable, Path(__file__).with_name("jobs.py"), *arguments, *flags]
    with log.open("a") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Tasks with a worker of two processes."""
    broker, prefix = server_url("REDIS"), f"{unique('celery')}:"
    arguments = broker, prefix, f"{broker}?lock_prefix={prefix}"
    with contextlib.closing(Jobs(*arguments)) as jobs:
        jobs.log = tmp_path_factory.mktemp("worker") / "log"
        with worker(arguments, jobs.log):
            assert jobs.echo.delay("ready").get(PATIENCE) == "ready"
            yield jobs


def wait_until_put_back(jobs, result, times=1):
    wait_until(lambda: jobs.log.read_text().count(f"[{result.id}] ignored") >= times)


def test_call_during_a_run_is_queued_once_and_runs_afterwards(served, name):
    first = served.gated.delay(name)
    served.started(name)
    second = served.gated.delay(name)
    # More often than `max_retries`.
    wait_until_put_back(served, second, times=5)
    assert served.gated.delay(key=name).id == second.id != first.id
    assert served.echo.delay(name).get(PATIENCE) == name
    assert not served.redis.exists(f"{served.prefix}started:{name}")
    served.finish(name)
    served.finish(name)
    assert first.get(PATIENCE) == second.get(PATIENCE) == name
    assert served.redis.llen(f"{served.prefix}started:{name}") == 1


def test_worker_finds_the_senders_key(served):
    value = {2: (Decimal("1.50"), uuid.uuid4(), b"\xff", datetime.now(timezone.utc)), "é": 1.0}
    served.echo.delay(value, extra=(1,)).get(PATIENCE)
    assert served.client.holders() == []


def test_retry_counts_as_queued(served, name):
    served.finish(name)
    # The retry goes to a queue that nobody serves, so it is still waiting when the duplicate comes.
    result = served.retrying.delay(name)
    wait_until(lambda: result.state == "RETRY")
    assert served.retrying.delay(name).id == result.id
    served.app.control.add_consumer("retries", reply=True, limit=1, timeout=PATIENCE)
    assert result.get(PATIENCE) == 1


def test_autoretry(served, name):
    assert served.flaky.delay(name).get(PATIENCE) == 2
    assert served.client.holders() == []


def test_failure_leaves_nothing(served):
    with pytest.raises(TypeError):
        served.total.delay(["text"]).get(PATIENCE)
    assert served.client.holders() == []


def test_failure_before_the_body_leaves_nothing(served, name):
    with pytest.raises(KeyError):
        served.unprepared.delay(name).get(PATIENCE)
    wait_until(lambda: served.client.holders() == [])


def test_task_may_call_itself_directly(served):
    assert served.total.delay([1, 2, 3]).get(PATIENCE) == 6


def test_message_from_send_task_is_locked_too(served, name):
    first = served.app.send_task("gated", [name])
    served.started(name)
    second = served.app.send_task("gated", kwargs={"key": name})
    wait_until_put_back(served, second)
    served.finish(name)
    served.finish(name)
    assert first.get(PATIENCE) == second.get(PATIENCE) == name


def test_workflows_keep_their_duplicates(served, name):
    served.gated.delay(name)
    served.started(name)
    served.gated.delay(name)
    steps = chain(served.gated.s(name), served.echo.s(), served.echo.s(), app=served.app).delay()
    joined = chord([served.gated.s(name), served.gated.s(name)], served.echo.s(), app=served.app).delay()
    wait_until_put_back(served, steps.parent.parent)
    wait_until_put_back(served, joined.parent.results[1])
    for _ in range(5):
        served.finish(name)
    assert steps.get(PATIENCE) == name and joined.get(PATIENCE) == [name, name]
    wait_until(lambda: not served.redis.exists(f"{served.prefix}gate:{name}") and not served.client.holders())


def test_revoked_task_can_be_queued_again(served, name):
    result = served.echo.apply_async([name], queue="revoked")
    served.app.control.revoke(result.id, reply=True, limit=1, timeout=PATIENCE)
    served.app.control.add_consumer("revoked", reply=True, limit=1, timeout=PATIENCE)
    with pytest.raises(TaskRevokedError):
        result.get(PATIENCE)
    wait_until(lambda: served.client.holders() == [])


def test_expired_task_can_be_queued_again(served, name):
    result = served.echo.apply_async([name], expires=-1)
    with pytest.raises(TaskRevokedError):
        result.get(PATIENCE)
    wait_until(lambda: served.echo.delay(name).id != result.id)
    wait_until(lambda: served.client.holders() == [])


def test_lost_lock_fails_the_task(served, name):
    result = served.gated.delay(name)
    served.started(name)
    (holder,) = served.client.holders()
    served.client.force_release(holder.name)
    served.finish(name)
    with pytest.raises(LockLost):
        result.get(PATIENCE)


def test_killed_process_with_acks_late_runs_the_task_again(served, name):
    result = served.gated_late.delay(name)
    os.kill(served.started(name), signal.SIGKILL)
    served.started(name)
    served.finish(name)
    assert result.get(PATIENCE) == name
    assert served.client.holders() == []


def test_killed_worker_blocks_neither_the_queue_nor_the_next_run(jobs, name, tmp_path):
    with worker(jobs.arguments, tmp_path / "log"):
        killed = jobs.gated.delay(name)
        jobs.started(name)
    again = jobs.gated.delay(name)
    assert again.id != killed.id
    with worker(jobs.arguments, tmp_path / "log", "--pool=threads"):
        jobs.started(name)
        jobs.finish(name)
        assert again.get(PATIENCE) == name
    assert jobs.client.holders() == []


def test_worker_puts_a_task_back_while_the_store_is_down(jobs, name, tmp_path):
    broker, prefix, lock_url = jobs.arguments
    result, jobs.log = jobs.echo.delay(name), tmp_path / "log"
    with Proxy(urls.address(broker)) as proxy:
        proxy.close()
        proxied = f"{urls.with_address(lock_url, f'127.0.0.1:{proxy.port}')}&connect_timeout=200ms"
        with worker([broker, prefix, proxied], jobs.log, "--pool=threads"):
            wait_until_put_back(jobs, result)
            proxy.reopen()
            assert result.get(PATIENCE) == name
    assert jobs.client.holders() == []
