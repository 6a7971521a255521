import contextlib
import functools

import psycopg
import pytest

from support.store import server_url

from .sessions import DRIVERS


@pytest.fixture(params=DRIVERS)
def driver(request):
    return request.param


@pytest.fixture(scope="module")
def session_of():
    """`session_of(driver, url, number)`, kept for the module because processes are slow to start."""
    with contextlib.ExitStack() as cleanup:
        yield functools.cache(lambda driver, url, number=0: cleanup.enter_context(DRIVERS[driver](url)))


@pytest.fixture
def transaction(session_of, driver, store):
    """A session that has begun, and is rolled back afterwards."""
    session = session_of(driver, store.base_url)
    session.call("begin")
    yield session
    session.call("rollback")


@pytest.fixture
def admin():
    """A connection in autocommit, straight to the server."""
    with psycopg.connect(server_url("POSTGRES"), autocommit=True) as connection:
        yield connection
