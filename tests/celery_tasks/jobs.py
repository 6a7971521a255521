"""The tasks that the tests and their workers share. They report to, and wait on, lists in Redis."""

import os

import redis
from celery import Celery

import crosslock
from crosslock.celery import UniqueTask


class Jobs:
    def __init__(self, broker, prefix, lock_url):
        self.prefix = prefix
        self.redis = redis.Redis.from_url(broker, decode_responses=True, socket_timeout=None)
        self.client = crosslock.connect(lock_url)
        self.app = app = Celery(prefix, broker=broker, backend=broker, set_as_current=False, fixups=[])
        app.conf.update(
            broker_transport_options={"global_keyprefix": prefix, "polling_interval": 0.1},
            result_backend_transport_options={"global_keyprefix": prefix},
        )

        def task(**options):
            quick = {"lock_client": self.client, "lock_ttl": 2, "busy_countdown": 0.1}
            return lambda body: app.task(
                body, name=body.__name__, base=UniqueTask, shared=False, lazy=False, **quick, **options
            )

        def gated(key, extra=None):
            self.redis.rpush(f"{prefix}started:{key}", os.getpid())
            self.redis.blpop(f"{prefix}gate:{key}", 60)
            return key

        def gated_late(key):
            return gated(key)

        def retrying(task, key):
            if task.request.retries == 0:
                gated(key)
                raise task.retry(countdown=0.1, queue="retries")
            return task.request.retries

        def flaky(task, key):
            if task.request.retries < 2:
                raise KeyError(key)
            return task.request.retries

        def echo(value=None, options=(1, 2), *rest, **more):
            return value

        def total(task, numbers):
            return numbers[0] + task(numbers[1:]) if numbers else 0

        def keyed(task, customer, note="none"):
            return task.held.name

        def unprepared(key):
            pass

        self.unprepared = task(before_start=lambda *_: {}["missing"])(unprepared)
        self.gated = task()(gated)
        self.gated_late = task(acks_late=True, reject_on_worker_lost=True)(gated_late)
        self.retrying = task(bind=True)(retrying)
        self.flaky = task(bind=True, autoretry_for=(KeyError,), default_retry_delay=0, max_retries=2)(flaky)
        self.echo = task()(echo)
        self.total = task(bind=True)(total)
        self.keyed = task(bind=True, unique_key=lambda customer, note: customer)(keyed)

    def started(self, key):
        """Waits for the next start of a gated task, and gives its process id."""
        found = self.redis.blpop(f"{self.prefix}started:{key}", 30)
        assert found, f"{key} did not start"
        return int(found[1])

    def finish(self, key):
        self.redis.rpush(f"{self.prefix}gate:{key}", 1)

    def messages(self):
        return self.redis.llen(f"{self.prefix}celery")

    def close(self):
        self.client.close()
        self.app.close()
        for key in self.redis.scan_iter(f"{self.prefix}*", count=1000):
            self.redis.delete(key)


if __name__ == "__main__":
    import sys

    flags = ["--concurrency=2", "--without-mingle", "--without-gossip", "--without-heartbeat", "-l", "info"]
    Jobs(*sys.argv[1:4]).app.worker_main(["worker", *flags, *sys.argv[4:]])
