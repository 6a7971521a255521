import contextlib

import pytest

from support import unique
from support.store import server_url

from .jobs import Jobs


@pytest.fixture
def open_jobs():
    """`open_jobs(lock_url)` gives tasks with a queue of their own, and no worker."""
    with contextlib.ExitStack() as cleanup:

        def open_one(lock_url=None):
            broker, prefix = server_url("REDIS"), f"{unique('celery')}:"
            arguments = broker, prefix, lock_url or f"{broker}?lock_prefix={prefix}"
            jobs = cleanup.enter_context(contextlib.closing(Jobs(*arguments)))
            jobs.arguments = arguments
            return jobs

        yield open_one


@pytest.fixture
def jobs(open_jobs):
    return open_jobs()
