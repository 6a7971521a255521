"""The fixture that pytest finds through this package's entry point."""

from __future__ import annotations

import uuid
from collections.abc import Iterator

import pytest

from ._client import Client, configure, connect


@pytest.fixture
def crosslock_client() -> Iterator[Client]:
    """A client on an empty `memory://` store, which is the default store for the length of the test."""
    with connect(f"memory://{uuid.uuid4()}") as client, configure(client):
        yield client
