"""The nodes in which `once` keeps its marks."""

import pytest
from kazoo.security import make_acl

from crosslock import StoreError
from support import unique

from .nodes import base_of, kazoo_at


@pytest.mark.stores("zookeeper")
def test_client_that_may_not_write_marks_does_not_do_the_work(store):
    with kazoo_at(store.base_url) as kazoo:
        base = f"{base_of(store.base_url)}/{unique()}"
        kazoo.create(f"{base}/.crosslock", makepath=True)
        kazoo.create(f"{base}/.crosslock/once", acl=[make_acl("world", "anyone", read=True)])
        client = store.at(store.base_url.rpartition("/")[0] + base).connect()
        with pytest.raises(StoreError, match="the work was not started"):
            client.once("job", 60)(lambda: pytest.fail("the work ran"))()
        client.close()
        kazoo.delete(base, recursive=True)
