"""What is sent to a real broker, and calls that need no worker."""

import uuid
from concurrent import futures
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import pytest
from kombu.exceptions import OperationalError

from crosslock import ConfigError, SelfDeadlock, StoreError, Unsupported
from crosslock.testing import Proxy
from support import Background, in_parallel, urls, wait_until


def lease_seconds(jobs):
    (key,) = jobs.redis.keys(f"{jobs.prefix}celery:queued:*")
    return jobs.redis.pttl(key) / 1000


@pytest.mark.stores("redis", "memory", "postgres_table", "mysql_table", "postgres_laravel", "zookeeper")
def test_duplicate_returns_the_queued_result(store, open_jobs):
    jobs = open_jobs(store.url())
    assert len({result.id for result in in_parallel(jobs.echo.delay, [1] * 6)}) == 1
    assert jobs.messages() == 1
    jobs.echo.clear_queued(1)
    jobs.echo.delay(1)
    assert jobs.messages() == 2
    jobs.echo.clear_queued(1)


def test_spelling_does_not_matter(jobs):
    echo = jobs.echo
    calls = [echo.delay({1: "a", "b": (2,)}), echo.delay(value={"b": [2], "1": "a"}, options=[1, 2])]
    calls.append(echo.s({1: "a", "b": (2,)}, (1, 2)).delay())
    assert len({call.id for call in calls}) == 1
    assert echo.delay(a=1, b=2).id == echo.delay(None, b=2, a=1).id
    assert jobs.messages() == 2


def test_other_arguments_and_other_tasks_are_sent(jobs):
    for value in (1, "1", True, None, [1], Decimal(1), b"1", uuid.UUID(int=1)):
        jobs.echo.delay(value)
    jobs.echo.delay(1, (1, 2), 3)
    jobs.gated.delay(1)
    assert jobs.messages() == 10


def test_chosen_key(jobs):
    assert jobs.keyed.delay(1).id == jobs.keyed.delay(note="other", customer=1).id != jobs.keyed.delay(2).id


def test_argument_outside_json_needs_a_key(jobs):
    with pytest.raises(ConfigError, match="unique_key"):
        jobs.echo.apply_async([{1, 2}], serializer="pickle")
    jobs.keyed.apply_async([1, {1, 2}], serializer="pickle")


def test_wrong_arguments_leave_no_lease(jobs):
    with pytest.raises(TypeError):
        jobs.gated.delay()
    assert jobs.client.holders() == []


@pytest.mark.parametrize(
    ("options", "seconds"),
    [
        ({}, 3600),
        ({"countdown": 7200}, 10800),
        ({"eta": timedelta(hours=2)}, 10800),
        ({"eta": timedelta(days=30)}, 7 * 86400),
        ({"expires": 100}, 100),
        ({"expires": timedelta(seconds=100)}, 100),
    ],
)
def test_lease_covers_the_wait(jobs, options, seconds):
    now = datetime.now(timezone(timedelta(hours=5)))
    options = {key: now + value if isinstance(value, timedelta) else value for key, value in options.items()}
    jobs.echo.apply_async(**options)
    assert seconds - 12 < lease_seconds(jobs) <= seconds + 1


def test_lost_message_blocks_only_for_queued_ttl(jobs):
    jobs.echo.queued_ttl = timedelta(seconds=1)
    lost = jobs.echo.delay()
    wait_until(lambda: jobs.echo.delay().id != lost.id)


def test_failed_publish_leaves_no_lease(jobs):
    broker = jobs.arguments[0]
    with Proxy(urls.address(broker)) as proxy:
        proxy.close()
        down = jobs.app.connection_for_write(urls.with_address(broker, f"127.0.0.1:{proxy.port}"))
        down.transport_options["max_retries"] = 0
        with pytest.raises(OperationalError):
            jobs.echo.apply_async(connection=down, retry=False)
    jobs.echo.delay()
    assert jobs.messages() == 1


def test_store_that_is_down_stops_only_new_calls(open_store, open_jobs):
    store = open_store("redis").proxied()
    jobs = open_jobs(store.url(connect_timeout="200ms"))
    store.proxy.close()
    with pytest.raises(StoreError):
        jobs.echo.delay()
    assert jobs.messages() == 0
    jobs.echo.apply_async(task_id="a retry")
    assert jobs.messages() == 1


@pytest.mark.stores("file", "postgres")
def test_store_without_leases_names_the_remedy(store, open_jobs):
    jobs = open_jobs(store.url())
    with pytest.raises(Unsupported, match=r"layout=table.*lock_client"):
        jobs.echo.delay()
    assert jobs.messages() == 0


def test_eager_and_direct_calls_need_no_leases(open_store, open_jobs):
    jobs = open_jobs(open_store("file").url())
    jobs.app.conf.task_always_eager = True
    assert jobs.flaky.delay("key").get() == jobs.flaky.apply(["key"]).get() == 2
    assert jobs.total([1, 2, 3]) == jobs.total.delay([1, 2, 3]).get() == 6
    assert jobs.messages() == 0 and jobs.total.held is None


def test_direct_call_waits_for_the_lock(jobs):
    name = jobs.keyed(1)
    with jobs.client.lock(name):
        with pytest.raises(SelfDeadlock):
            jobs.keyed(1, "other")
        call = Background(jobs.keyed, 1)
        with pytest.raises(futures.TimeoutError):
            call.exception(0.5)
    assert call.result() == name
