"""A server that asks for fewer requests is slow or broken, and never busy."""

import itertools

import pytest

import crosslock
from support import urls
from support.http_relay import Relay


@pytest.fixture
def relay(store):
    with Relay(urls.address(store.base_url).split(",")[0]) as relay:
        url = urls.with_address(store.base_url, f"127.0.0.1:{relay.server_port}")
        relay.store = store.at(url.replace("endpoint=https", "endpoint=http"))
        yield relay


@pytest.mark.stores("s3", "etcd")
@pytest.mark.parametrize("status", [429, 503])
def test_throttling_that_passes_is_not_noticed(relay, name, status):
    client = relay.store.connected()

    def throttle_three():
        count = itertools.count()
        relay.intercept = lambda _: (status, "SlowDown") if next(count) < 3 else None
        return count

    count = throttle_three()
    with client.lock(name, timeout=5) as held:
        assert next(count) > 3
        throttle_three()
        held.fencing_token()
        throttle_three()
    assert client.holder(name) is None


@pytest.mark.stores("s3", "etcd", "kubernetes")
@pytest.mark.parametrize("status", [429, 503])
def test_throttling_that_lasts_is_a_store_error(relay, name, status):
    relay.intercept = lambda _: (status, "SlowDown")
    with pytest.raises(crosslock.StoreError, match=str(status)) as failure:
        relay.store.connect().lock(name, timeout=1).acquire()
    assert failure.value.retryable
    assert 3 <= len(relay.seen) < 40
    # A pod's token is never sent without TLS.
    assert not any("Bearer" in request.headers.get("authorization", "") for request in relay.seen)
