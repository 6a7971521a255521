"""The server's nodes as kazoo sees them."""

import contextlib
from urllib.parse import urlsplit

from kazoo.client import KazooClient

from support import urls


@contextlib.contextmanager
def kazoo_at(url, **options):
    client = KazooClient(urls.address(url), **options)
    try:
        client.start(60)
        yield client
    finally:
        client.stop()
        client.close()


def base_of(url):
    return urlsplit(url).path


def node_of(store, name):
    return f"{base_of(store.base_url)}/{store.prefix}{name}"
