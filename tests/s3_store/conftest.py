from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from servers.s3 import Bucket
from support import unique


@pytest.fixture
def bucket(store):
    url = urlsplit(store.base_url)
    return Bucket(dict(parse_qsl(url.query))["endpoint"], url.hostname, url.username, unquote(url.password))


@pytest.fixture
def folder():
    return unique("folder")


@pytest.fixture
def connect(store, folder):
    """Makes clients of that folder, whose names have no prefix."""

    def connect(route=store, **options):
        return route.at(route.base_url.replace("/locks?", f"/{folder}?")).connect(lock_prefix=None, **options)

    return connect
