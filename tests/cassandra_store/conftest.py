import pytest
from cassandra import ConsistencyLevel
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile

from support import unique, urls
from support.store import server_url

from .relay import Relay


@pytest.fixture(scope="session")
def cql():
    """A session of the DataStax driver, in the shared server's keyspace."""
    url = server_url("CASSANDRA")
    host, _, port = urls.address(url).rpartition(":")
    profile = ExecutionProfile(consistency_level=ConsistencyLevel.QUORUM, request_timeout=60)
    with Cluster(
        [host],
        port=int(port),
        protocol_version=4,
        execution_profiles={EXEC_PROFILE_DEFAULT: profile},
        schema_metadata_enabled=False,
    ) as cluster:
        yield cluster.connect(url.rpartition("/")[2])


@pytest.fixture
def table(cql):
    """The name of a table that does not exist yet."""
    name = unique().replace("-", "_")
    yield name
    cql.execute(f"DROP TABLE IF EXISTS {name}")


@pytest.fixture
def relay(store):
    """A relay to the server. `relay.store` is `store` seen through it."""
    with Relay(urls.address(store.base_url)) as relay:
        relay.store = store.at(urls.with_address(store.base_url, f"127.0.0.1:{relay.port}"))
        yield relay
