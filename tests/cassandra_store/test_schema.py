"""Tables and keyspaces: found, created or refused."""

import pytest

from crosslock import StoreError
from support import in_parallel

pytestmark = pytest.mark.stores("cassandra")


def refusal(client, name):
    with pytest.raises(StoreError) as raised:
        client.lock(name).acquire()
    assert not raised.value.retryable
    return str(raised.value)


@pytest.mark.stores("cassandra")
@pytest.mark.parametrize(
    ("layout", "columns"),
    [("cassandra-sync", ["id", "expiry_ms", "metadata", "timestamp"]), ("lack", ["resource", "owner"])],
)
def test_first_time_clients_racing_to_create_the_table_get_one_holder(
    store, cql, table, name, layout, columns
):
    locks = [store.connect(table=table, layout=layout, connect_timeout=60).lock(name) for _ in range(10)]
    (winner,) = filter(None, in_parallel(lambda lock: lock.try_acquire(), locks))
    assert cql.execute(f"SELECT * FROM {table}").column_names == columns
    store.connect(layout=layout).lock(name).try_acquire().release()
    winner.release()


def test_without_create_the_error_gives_statements_that_work(store, cql, table, name):
    keyspace = table
    elsewhere = store.at(f"{store.base_url.rpartition('/')[0]}/{keyspace}")
    assert f"keyspace {keyspace} does not exist, and the URL has no replication=" in refusal(
        elsewhere.connect(), name
    )
    client = elsewhere.connect(create="false", replication=1)

    def follow(advice):
        assert "create=false" in advice
        for statement in advice.partition("run: ")[2].split(";")[:-1]:
            cql.execute(statement)

    try:
        follow(refusal(client, name))
        with client.lock(name) as held:
            with pytest.raises(StoreError, match=f"{keyspace}.crosslock_fence does not exist") as raised:
                held.fencing_token()
            follow(str(raised.value))
            assert held.fencing_token() > 0
    finally:
        cql.execute(f"DROP KEYSPACE IF EXISTS {keyspace}")


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        ("resource text PRIMARY KEY, holder text", "no column owner of type text"),
        ("resource text PRIMARY KEY, owner int", "no column owner of type text"),
        ("resource text, owner text, PRIMARY KEY (resource, owner)", "primary key is not resource alone"),
    ],
)
def test_a_table_of_the_wrong_shape_is_named_and_left_alone(store, cql, table, name, columns, problem):
    cql.execute(f"CREATE TABLE {table} ({columns})")
    message = refusal(store.connect(table=table, layout="lack"), name)
    assert f".{table} has the wrong shape" in message
    assert problem in message
    assert not list(cql.execute(f"SELECT * FROM {table}"))


def test_a_client_outlives_its_table_being_dropped(store, cql, table, name):
    client = store.connected(table=table)
    cql.execute(f"DROP TABLE {table}")
    client.lock(name).acquire().release()


def test_without_create_once_says_what_to_create_and_does_not_do_the_work(store, cql, table, name):
    elsewhere, runs = store.at(f"{store.base_url.rpartition('/')[0]}/{table}"), []
    try:
        elsewhere.connected(replication=1)
        work = elsewhere.connect(create="false").once(name, 60)(lambda: runs.append(True))
        with pytest.raises(StoreError, match=f"{table}.crosslock_once does not exist") as raised:
            work()
        assert not runs
        for statement in str(raised.value).partition("run: ")[2].split(";")[:-1]:
            cql.execute(statement)
        work()
        work()
        assert runs == [True]
    finally:
        cql.execute(f"DROP KEYSPACE IF EXISTS {table}")
