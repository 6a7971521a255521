"""What is stored in a container, and what is left alone."""

import hashlib
import json
from urllib.parse import unquote, urlsplit

import pytest
from azure.storage.blob import BlobLeaseClient

from contract.checks import assert_free, assert_rising, assert_taken
from crosslock import ConfigError, LockLost, StoreError
from support import in_parallel

pytestmark = pytest.mark.stores("azure")


def body_of(container, blob):
    return json.loads(container.download_blob(blob).readall())


def lease_of(container, blob):
    return container.get_blob_client(blob).get_blob_properties().lease


def hashed(path):
    return "crosslock~" + hashlib.sha256(path.encode()).hexdigest()


def test_twenty_first_time_contenders_give_one_holder_and_no_error(connect, container):
    holds = in_parallel(lambda client: client.lock("new").try_acquire(), [connect() for _ in range(20)])
    (winner,) = filter(None, holds)
    assert body_of(container, "new")["Epoch"] == 1
    winner.release()


def test_blob_that_is_created_and_leased_during_an_attempt_is_busy(connect, container, relay):
    rival, holds = connect(), []

    def get_in_first(request):
        if request.action == "create":
            holds.append(rival.lock("new").acquire())
            # Azurite says 409 here.
            return 412, "LeaseIdMissing"

    relay.intercept = get_in_first
    assert connect(relay.store).lock("new").try_acquire() is None
    holds[0].release()


def test_body_keeps_its_fields_and_the_blob_stays(connect, container):
    container.create_container()
    container.upload_blob("Order-7", '{"Offset":"42","Key":"Order-7","Epoch":6,"Token":"stale","More":[1]}')
    with connect().lock("Order-7", metadata="note") as held:
        held.fencing_token()
        body = body_of(container, "Order-7")
        assert (body["Offset"], body["Key"], body["Epoch"]) == ("42", "Order-7", 7)
        assert body["crosslock"]["metadata"] == "note"
        container.get_blob_client("Order-7").get_blob_properties(lease=body["Token"])
    released = {"Offset": "42", "Key": "Order-7", "Epoch": 7, "Token": "", "More": [1]}
    assert body_of(container, "Order-7") == released
    assert lease_of(container, "Order-7").state == "available"
    assert sorted(container.list_blob_names()) == ["Order-7", "crosslock~fence"]


def test_names_that_the_service_would_rewrite_are_sent_hashed(connect, container, relay):
    client = connect(relay.store)
    kept = ["key", "Key", "a/b c", "a//b", "50%+[x]?#", "\u00e9\U0001f512"]
    rewritten = ["./key", "a/../key", "key.", "/key", "key/", "a\\b", "key\n", "crosslock~fence"]
    for name, blob in [(name, name) for name in kept] + [(name, hashed(name)) for name in rewritten]:
        relay.seen.clear()
        assert_free(client, name)
        paths = {unquote(urlsplit(each.path).path) for each in relay.seen if "restype" not in each.path}
        assert paths == {f"/devstoreaccount1/{container.container_name}/{blob}"}


def test_directory_is_in_lower_case_and_bounds_the_list_of_holders(connect, container):
    jobs, flat = connect(directory="Jobs"), connect()
    with jobs.lock_all(["Order-7", "dot."]), flat.lock_all(["Order-7", "dot."]):
        assert_taken(flat, "jobs/Order-7")
        listed = [(holder.name, holder.key) for holder in jobs.holders()]
        assert listed == [("Order-7", "jobs/Order-7"), ("dot.", hashed("jobs/dot."))]


@pytest.mark.parametrize("content", [b"", b'{"customer": 7}', b"\xff" * 300_000], ids=len)
def test_blob_that_is_not_a_lock_is_named_and_never_touched(connect, container, content):
    container.create_container()
    blob = container.upload_blob("report.pdf", content)
    client, etag = connect(), blob.get_blob_properties().etag
    with pytest.raises(StoreError, match='"report.pdf" holds data that is not a lock') as refusal:
        client.lock("report.pdf").acquire()
    assert not refusal.value.retryable
    lease = blob.acquire_lease(60)
    with pytest.raises(StoreError, match="not a lock"):
        client.force_release("report.pdf")
    assert client.holders() == []
    lease.renew()
    assert blob.get_blob_properties().etag == etag


def test_missing_container_is_named_when_it_may_not_be_created(connect, container):
    client = connect(create="false")
    with pytest.raises(StoreError, match=f"container create --name {container.container_name}") as refusal:
        client.lock("job").acquire()
    assert not refusal.value.retryable
    assert (client.holder("job"), client.holders(), container.exists()) == (None, [], False)
    container.create_container()
    assert_free(client, "job")


def test_lease_is_finite_and_from_15_to_60_seconds(connect, container, relay):
    client = connect(relay.store)
    for ttl, in_force in [(1, 15), (20.2, 21), (86400, 60)]:
        with client.lock("job", ttl=ttl) as held:
            asked = [each for each in relay.seen if each.action == "acquire"][-1]
            assert held.ttl == int(asked.headers["x-ms-lease-duration"]) == in_force
            assert lease_of(container, "job").duration == "fixed"
    with pytest.raises(ConfigError, match="60s at most"):
        client.leases("owner", 60.5)


def test_owner_renews_for_its_own_ttl_whatever_the_lease_was_taken_with(connect, relay):
    client = connect(relay.store)
    client.leases("owner", 15).acquire("job")
    client.leases("owner", 60).renew("job")
    assert relay.seen[-1].headers["x-ms-lease-duration"] == "60"


def test_broken_lease_or_deleted_container_is_a_loss_at_the_next_renewal(connect, container):
    client = connect(ttl=15)
    broken, breaking, deleted = (client.lock(name).acquire() for name in ("broken", "breaking", "deleted"))
    for name, period in [("broken", 0), ("breaking", 14)]:
        BlobLeaseClient(container.get_blob_client(name)).break_lease(period)
    assert_taken(connect(), "breaking")
    assert broken.wait_lost(6)
    assert breaking.wait_lost(1)
    container.delete_container()
    with pytest.raises(LockLost):
        deleted.fencing_token()
    assert_free(client, "deleted")


def test_lease_of_another_program_is_busy_and_not_put_down_to_an_earlier_holder(connect, container):
    client = connect()
    client.leases("earlier", 60).acquire("job")
    blob = container.get_blob_client("job")
    BlobLeaseClient(blob).break_lease(0)
    blob.acquire_lease(-1)
    assert_taken(client, "job")
    (holder,) = client.holders()
    assert (holder.name, holder.pid) == ("job", None)
    with pytest.raises(LockLost):
        client.leases("earlier", 60).renew("job")
    assert client.force_release("job", holder_id=holder.id)
    assert_free(client, "job")


def test_tokens_of_each_name_rise_while_many_names_race_for_the_counter(connect, container):
    def draw(client, name):
        with client.lock(name) as held:
            return held.fencing_token()

    clients = [connect() for _ in range(6)]
    container.create_container()
    # As a client whose clock is far ahead would leave it, so that the clock cannot do the counter's work.
    container.upload_blob("crosslock~fence", str(2**62))
    for tokens in in_parallel(lambda n: [draw(client, f"job-{n}") for client in clients], range(6)):
        assert_rising([2**62, *tokens])


def test_tokens_rise_after_the_counter_is_deleted_and_other_data_is_no_counter(connect, container):
    client = connect()
    with client.lock("job") as held:
        before = held.fencing_token()
    container.delete_blob("crosslock~fence")
    with client.lock("job") as held:
        assert held.fencing_token() > before
    container.upload_blob("crosslock~fence", "data", overwrite=True)
    with client.lock("job") as held, pytest.raises(StoreError, match="not a counter"):
        held.fencing_token()
    assert container.download_blob("crosslock~fence").readall() == b"data"
