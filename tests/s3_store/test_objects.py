"""What is in the bucket, what it takes to put it there, and which servers are refused."""

import collections
import email.utils
import hashlib
import json
import time

import pytest

import crosslock
import servers
from contract.checks import assert_free, assert_freed
from support import urls, wait_until
from support.http_relay import Relay
from support.store import skip_if_left_out

pytestmark = pytest.mark.stores("s3")


@pytest.fixture
def relay(store):
    with Relay(urls.address(store.base_url)) as relay:
        relay.store = store.at(urls.with_address(store.base_url, f"127.0.0.1:{relay.server_port}"))
        yield relay


def test_lock_mark_and_counter_have_their_frozen_form(bucket, folder, connect):
    def read(key):
        return json.loads(bucket.request("GET", f"{folder}/{key}").checked().body)

    client, digest = connect(), hashlib.sha256(b"a/b").hexdigest()
    with client.lock("invoice:42"), client.once("a/b", 3600) as held:
        assert (read("invoice:42")["name"], read(f"crosslock~lock-{digest}")["name"]) == ("invoice:42", "a/b")
        assert held.fencing_token() == read("crosslock~fence")["fence"]
    assert read(f"crosslock~once/{digest}")["mark"] == "a/b"
    assert sorted(bucket.list(folder)) == [f"{folder}/crosslock~fence", f"{folder}/crosslock~once/{digest}"]


def test_other_object_is_left_alone(bucket, folder, connect):
    bucket.request("PUT", f"{folder}/report.csv", b"precious").checked()
    client = connect()
    for call in (client.lock("report.csv").acquire, lambda: client.force_release("report.csv")):
        with pytest.raises(crosslock.StoreError, match="not a lock"):
            call()
    assert (client.holders(), bucket.request("GET", f"{folder}/report.csv").body) == ([], b"precious")


def test_client_that_takes_over_sweeps_old_locks_and_marks(bucket, folder, connect):
    client = connect()
    client.leases("alive", 600).acquire("kept")
    for name in ("left", "a/b", "taken over"):
        client.leases("dead", 1).acquire(name)
    assert client.once("done", 1)(lambda: True)()
    assert len(bucket.list(folder)) == 5
    time.sleep(3)
    assert_freed(connect(), "taken over")
    wait_until(lambda: bucket.list(folder) == [f"{folder}/kept"])


def test_each_step_takes_the_requests_that_the_documentation_counts(relay, connect):
    def requests():
        seen, relay.seen = relay.seen, []
        return dict(collections.Counter(request.command for request in seen))

    client = connect(relay.store)
    assert_free(client, "first")
    assert requests() == {"GET": 1, "PUT": 4 + 1, "DELETE": 3 + 1}
    with client.lock("job") as held:
        assert requests() == {"PUT": 1}
        held.fencing_token()
        assert requests() == {"GET": 1, "PUT": 2}
    assert requests() == {"DELETE": 1}


def test_loss_is_reported_where_deleting_nothing_succeeds(bucket, folder, relay, connect):
    def succeed_if_missing(request):
        is_missing = bucket.request("GET", request.path.split("/", 2)[2]).status == 404
        return (204, "") if request.command == "DELETE" and is_missing else None

    relay.intercept = succeed_if_missing
    held = connect(relay.store).lock("job").acquire()
    connect().force_release("job")
    with pytest.raises(crosslock.LockLost):
        held.release()


def test_proxy_whose_clock_is_ahead_is_refused(relay, connect, monkeypatch):
    forward = relay.RequestHandlerClass.forward

    def date_later(request):
        status, headers, body = forward(request)
        later = email.utils.formatdate(time.time() + 30, usegmt=True)
        return status, [(name, later if name.lower() == "date" else value) for name, value in headers], body

    monkeypatch.setattr(relay.RequestHandlerClass, "forward", date_later)
    with pytest.raises(crosslock.StoreError, match="run out early"):
        connect(relay.store).lock("job").acquire()


@pytest.mark.parametrize("header", ["if-match", "if-none-match"])
def test_server_that_refuses_conditions_is_told_what_it_lacks(relay, connect, header):
    relay.intercept = lambda request: (501, "NotImplemented") if request.headers[header] else None
    with pytest.raises(crosslock.StoreError, match="conditional writes"):
        connect(relay.store).lock("job").acquire()


def test_server_that_ignores_conditions_is_refused_and_keeps_nothing(store):
    skip_if_left_out("minio")
    with servers.MinIO() as minio:
        with pytest.raises(
            crosslock.StoreError, match="If-Match on a delete.*missing object.*=conditions"
        ) as no:
            store.at(minio.url).connect().lock("job").acquire()
        assert (no.value.retryable, minio.bucket.list()) == (False, [])
        assert_free(store.at(minio.url).connect(allow_unsafe="conditions"), "job")
        with pytest.raises(crosslock.StoreError, match="create the bucket"):
            store.at(minio.url.replace("@crosslock", "@missing")).connect().lock("job").acquire()


@pytest.mark.slow
def test_reader_can_look_and_is_told_which_right_it_lacks(store):
    with servers.SeaweedFS() as server, store.at(server.url).connect().lock("job"):
        reader = store.at(server.read_only.url).connect()
        assert [holder.name for holder in reader.holders()] == ["job"]
        with pytest.raises(crosslock.StoreError, match="s3:PutObject") as failure:
            reader.lock("other").acquire()
        assert not failure.value.retryable
