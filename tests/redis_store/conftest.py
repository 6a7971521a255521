import pytest
import redis

import servers
from support.store import skip_if_left_out


@pytest.fixture
def db(store):
    """redis-py's client of the shared server."""
    with redis.Redis.from_url(store.base_url) as db:
        yield db


@pytest.fixture(params=[False, True], ids=["redis-server", "valkey-server"])
def valkey(request):
    """False, and then true."""
    if request.param:
        skip_if_left_out("valkey")
    return request.param


@pytest.fixture
def server():
    """A private server, to reconfigure or kill."""
    with servers.Redis() as server:
        yield server


@pytest.fixture
def private(store, server):
    """`store` on the private server."""
    return store.at(server.url)
