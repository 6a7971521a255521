"""What is in the collection, and what else may be there."""

import json
from datetime import datetime, timedelta, timezone

import pytest
from pymongo import MongoClient

import crosslock
from contract.checks import assert_free, assert_freed, assert_taken
from support import unique, wait_until

pytestmark = pytest.mark.stores("mongodb")


@pytest.fixture
def collection(store):
    with MongoClient(store.base_url) as client:
        collection = client.get_default_database()[unique()]
        yield collection
        collection.drop()


@pytest.fixture
def connect(store, collection):
    return lambda **options: store.connect(collection=collection.name, lock_prefix=None, **options)


def in_seconds(seconds):
    return datetime.now(timezone.utc) + timedelta(seconds=seconds)


def test_lock_mark_and_counter_have_their_frozen_form(connect, collection):
    with connect().once("$job", 3600) as held:
        token, lock = held.fencing_token(), collection.find_one("$job")
        record = json.loads(lock["crosslock"])
        assert set(lock) == {"_id", "lockId", "acquiredAt", "expiresAt", "crosslock"}
        assert (lock["lockId"], record["name"]) == (record["token"], "$job")
        assert lock["expiresAt"] - lock["acquiredAt"] >= timedelta(seconds=30)
    counter, mark = (collection.find_one({"_id": id}) for id in ({"counter": "fence"}, {"once": "$job"}))
    assert (set(counter), json.loads(counter["crosslock"])["fence"]) == ({"_id", "crosslock"}, token)
    assert (set(mark), json.loads(mark["crosslock"])["mark"]) == ({"_id", "crosslock", "expiresAt"}, "$job")
    assert collection.count_documents({}) == 2
    index = wait_until(lambda: collection.index_information().get("crosslock_expiry"))
    assert (index["expireAfterSeconds"], index["partialFilterExpression"]) == (
        0,
        {"crosslock": {"$exists": True}},
    )


def test_document_with_the_fields_of_dotnet_is_a_holder_until_it_expires(connect, collection):
    client = connect()
    held = client.lock("job").acquire()
    # A take-over sets its own fields, and leaves the others.
    collection.update_one({"_id": "job"}, {"$set": {"lockId": "theirs", "expiresAt": in_seconds(60)}})
    with pytest.raises(crosslock.LockLost):
        held.release()
    assert_taken(client, "job")
    assert [(holder.id, holder.host) for holder in client.holders()] == [("theirs", None)]
    collection.update_one({"_id": "job"}, {"$set": {"expiresAt": in_seconds(0.5)}})
    assert_freed(client, "job")


def test_other_document_is_left_alone(connect, collection):
    collection.insert_one({"_id": "job", "balance": 100})
    with pytest.raises(crosslock.StoreError, match="not a lock"):
        connect().lock("job").acquire()
    assert (connect().holders(), list(collection.find())) == ([], [{"_id": "job", "balance": 100}])


def test_listing_goes_past_one_page(connect, collection):
    collection.insert_many(
        {"_id": f"job-{n}", "lockId": "a", "expiresAt": in_seconds(60)} for n in range(2001)
    )
    assert len(connect().holders()) == 2001


def test_collection_is_not_created_where_that_is_forbidden(connect, collection):
    with pytest.raises(crosslock.StoreError, match="createCollection"):
        connect(create="false").lock("job").acquire()
    assert collection.name not in collection.database.list_collection_names()
    collection.database.create_collection(collection.name)
    assert_free(connect(create="false"), "job")


def test_missing_right_is_named(store):
    url = store.base_url.replace("/crosslock?", "/elsewhere?authSource=crosslock&")
    with pytest.raises(crosslock.StoreError, match="find, insert, update and remove") as failure:
        store.at(url).connect().lock("job").acquire()
    assert not failure.value.retryable
