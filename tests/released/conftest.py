import contextlib

import pytest

from support import Store

from .readers import READERS


@pytest.fixture
def reader(store):
    # Clients close before their place is removed, because they share this stack.
    with contextlib.ExitStack() as cleanup:
        yield READERS[store.name](Store(store.kind, store.base_url, cleanup), cleanup)
