"""How many entries a store has under a test's prefix, as its vendor's own driver sees it."""

import re
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import unquote, urlsplit

from .database import Database


def _files(url, _prefix, _cleanup):
    return sum(path.is_file() for path in Path(unquote(url.path)).rglob("*"))


def _redis_keys(url, prefix, cleanup):
    import redis

    client = cleanup.enter_context(redis.Redis.from_url(url.geturl()))
    return len(set(client.scan_iter(f"*{prefix}*", count=1000)))


def _redis_keys_on_every_primary(url, prefix, cleanup):
    from .redis_nodes import primaries

    return sum(_redis_keys(urlsplit(f"redis://{node}"), prefix, cleanup) for node in primaries(url.geturl()))


def _zookeeper_nodes(url, prefix, cleanup):
    from kazoo.client import KazooClient
    from kazoo.exceptions import NoNodeError

    client = KazooClient(url.netloc)
    cleanup.callback(client.close)
    cleanup.callback(client.stop)
    client.start()

    def count(path):
        try:
            return (prefix in path) + sum(count(f"{path}/{child}") for child in client.get_children(path))
        except NoNodeError:
            return 0

    return count(url.path)


def _cassandra_rows(url, prefix, cleanup):
    from cassandra.cluster import Cluster

    cluster = cleanup.enter_context(Cluster([url.hostname], url.port or 9042))
    session = cluster.connect(keyspace := url.path.strip("/"))
    tables = cluster.metadata.keyspaces[keyspace].tables
    return sum(prefix in str(row) for table in tables for row in session.execute(f'SELECT * FROM "{table}"'))


def _sql_rows(url, prefix, _cleanup):
    """A row of the lock table, or a record, mark or waiter beside it."""
    with Database(url.geturl()) as database:
        tables = [
            table for table in database.tables() if re.fullmatch(r"\w+(_locks|_crosslock|_once|_line)", table)
        ]
        return sum(prefix in str(row) for table in tables for row in database.sql(f"SELECT * FROM {table}"))


# The other stores write nothing per name, except Azure and ShedLock, where one entry is meant to stay.
COUNTERS = {
    "file": _files,
    **dict.fromkeys(
        ["postgres", "mysql", "postgres_table", "mysql_table", "postgres_laravel", "mysql_symfony"], _sql_rows
    ),
    "redis": _redis_keys,
    **dict.fromkeys(["redis_sentinel", "redis_cluster"], _redis_keys_on_every_primary),
    "zookeeper": _zookeeper_nodes,
    "cassandra": _cassandra_rows,
    "cassandra_lack": _cassandra_rows,
}


def count_entries(store):
    with ExitStack() as cleanup:
        return COUNTERS[store.name](urlsplit(store.base_url), store.prefix, cleanup)
