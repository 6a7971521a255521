import pytest

import servers
from support import unique
from support.store import server_url

from .nodes import base_of, kazoo_at


@pytest.fixture(scope="session")
def kazoo():
    """An independent client of the shared server."""
    with kazoo_at(server_url("ZOOKEEPER")) as client:
        yield client


@pytest.fixture
def zookeeper(open_store):
    return open_store("zookeeper")


@pytest.fixture
def root(kazoo, zookeeper):
    """An empty node of this test's own."""
    path = kazoo.create(f"{base_of(zookeeper.base_url)}/{unique()}")
    yield path
    kazoo.delete(path, recursive=True)


@pytest.fixture(scope="module")
def private_server():
    """A server to restart, on which a session ends after a second of silence."""
    with servers.ZooKeeper(settings={"maxSessionTimeout": 1000}) as server:
        yield server
