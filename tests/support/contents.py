"""How many entries a store has under a test's prefix, as a client other than crosslock sees it."""

import json
import re
import ssl
from base64 import b64decode, b64encode
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from servers import web
from servers.s3 import Bucket

from . import urls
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


def _count_mentions(prefix, entries):
    """The prefix's colon is left out, because a store may escape it."""
    return sum(prefix.rstrip(":") in str(entry) for entry in entries)


def _kubernetes_leases(url, prefix, _cleanup):
    authority = re.search(r"certificate-authority-data: (\S+)", urls.kubeconfig(url.geturl()).read_text())[1]
    context = ssl.create_default_context(cadata=b64decode(authority).decode())
    leases = (
        f"https://{urls.address(url.geturl())}/apis/coordination.k8s.io/v1/namespaces/{url.netloc}/leases"
    )
    login = {"Authorization": f"Bearer {urls.secret(url.geturl())}"}
    reply = web.request("GET", leases, headers=login, context=context)
    return _count_mentions(prefix, reply.checked().json()["items"])


def _s3_objects(url, prefix, _cleanup):
    options = dict(parse_qsl(url.query))
    bucket = Bucket(options["endpoint"], url.hostname, url.username, unquote(url.password), options["region"])
    return _count_mentions(prefix, bucket.list(url.path.lstrip("/")))


def _etcd_keys(url, prefix, _cleanup):
    # "0" comes right after "/".
    span = {"key": f"{url.path}/", "range_end": f"{url.path}0"}
    body = json.dumps({field: b64encode(key.encode()).decode() for field, key in span.items()})
    reply = web.request("POST", f"http://{url.netloc.split(',')[0]}/v3/kv/range", body.encode())
    pairs = reply.checked().json().get("kvs", [])
    return _count_mentions(
        prefix, (b64decode(pair["key"]) + b64decode(pair.get("value", "")) for pair in pairs)
    )


def _mongodb_documents(url, prefix, cleanup):
    from pymongo import MongoClient

    client = cleanup.enter_context(MongoClient(url.geturl()))
    return _count_mentions(prefix, client.get_default_database().distributed_locks.find())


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
    "kubernetes": _kubernetes_leases,
    "s3": _s3_objects,
    "etcd": _etcd_keys,
    "mongodb": _mongodb_documents,
}


def count_entries(store):
    with ExitStack() as cleanup:
        return COUNTERS[store.name](urlsplit(store.base_url), store.prefix, cleanup)
