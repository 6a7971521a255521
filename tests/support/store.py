"""One test's view of a store."""

import os
import secrets

import pytest

import crosslock
from crosslock.testing import Proxy

from . import urls
from .workers import Worker


def unique(stem="test"):
    return f"{stem}-{secrets.token_hex(5)}"


def skip_if_left_out(server):
    if server in os.environ.get("CROSSLOCK_TEST_LEFT_OUT", "").split(","):
        pytest.skip(f"{server} cannot be installed without micromamba")


def server_url(server):
    variable = f"CROSSLOCK_TEST_{server}"
    if not os.environ.get(variable):
        skip_if_left_out(server.lower())
        pytest.fail(f"{variable} is not set; `tests/stores up` starts the servers", pytrace=False)
    return os.environ[variable]


class Store:
    """Makes URLs, clients and workers under one `lock_prefix`, and ends them with the test.

    The fields of its `Kind` read as its own. Keyword arguments are URL options, and
    `lock_prefix=None` leaves the prefix out.
    """

    def __init__(self, kind, base_url, cleanup, prefix=None, proxy=None):
        self.kind = kind
        self.base_url = base_url
        self.prefix = prefix or f"{unique('t')}:"
        self.proxy = proxy
        self._cleanup = cleanup

    def __getattr__(self, field):
        return getattr(self.kind, field)

    def url(self, **options):
        options = {**self.kind.options, "lock_prefix": self.prefix, **options}
        given = {key: value for key, value in options.items() if value is not None}
        return urls.with_options(self.base_url, **given)

    def connect(self, previous=None, **options):
        """A new client, which is as much a rival to the others as another process would be."""
        client = crosslock.connect(self.url(**options), previous=previous)
        self._cleanup.callback(self._close, client)
        return client

    def connected(self, **options):
        """A new client that has already been to the store and back."""
        client = self.connect(**options)
        client.lock(unique("warm-up")).acquire().release()
        return client

    def worker(self, language="python", **options):
        return self._cleanup.enter_context(Worker(language, self.url(**options)))

    def at(self, base_url):
        """The same kind of store and prefix at another URL, such as a private server's."""
        return Store(self.kind, base_url, self._cleanup, self.prefix)

    def proxied(self):
        """The same store and prefix, reached through a new `proxy`."""
        if self.announces_nodes:
            from .redis_nodes import Proxies

            proxies = Proxies(self.base_url, self._cleanup)
            return Store(self.kind, proxies.url, self._cleanup, self.prefix, proxies)
        # Of several nodes only the first is kept, so that a trap springs once.
        proxy = Proxy(urls.address(self.base_url).split(",")[0])
        self._cleanup.callback(proxy.close)
        url = urls.with_address(self.base_url, f"127.0.0.1:{proxy.port}")
        return Store(self.kind, url, self._cleanup, self.prefix, proxy)

    def fault(self, command):
        """A command for the proxy, from those listed at `Proxy::fault` in the core."""
        return self.proxy._fault(command)

    def _close(self, client):
        if self.proxy:
            # Or closing would wait for a store that cannot answer.
            self.fault("heal")
            self.proxy.reopen()
        client.close()
