import contextlib

import pytest
from azure.core.exceptions import ResourceNotFoundError
from azure.storage.blob import ContainerClient

from support import unique, urls
from support.http_relay import Relay


@pytest.fixture
def container(store):
    """A container that does not exist yet, through Microsoft's Python client."""
    with ContainerClient.from_connection_string(store.base_url, unique(), retry_total=0) as container:
        yield container
        with contextlib.suppress(ResourceNotFoundError):
            container.delete_container()


@pytest.fixture
def connect(store, container):
    """Makes clients of that container, whose names have no prefix."""

    def connect(route=store, **options):
        return route.connect(container=container.container_name, lock_prefix=None, **options)

    return connect


@pytest.fixture
def relay(store):
    """A relay to the server. `relay.store` is `store` seen through it."""
    with Relay(urls.address(store.base_url)) as relay:
        relay.store = store.at(urls.with_address(store.base_url, f"127.0.0.1:{relay.server_port}"))
        yield relay
