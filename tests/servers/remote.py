"""Private servers for tests in other languages, driven through standard input and output."""

from __future__ import annotations

import json
import re
import signal
import sys
from collections.abc import Callable
from typing import Any

from .base import Server
from .cassandra import CassandraCluster
from .cluster import Cluster
from .etcd import Etcd
from .host import ServerError
from .mongo import MongoReplicaSet
from .s3 import MinIO
from .shared import KINDS as SHARED
from .zookeeper import ZooKeeperCluster

KINDS: dict[str, Callable[..., Server | Cluster[Any]]] = {
    **SHARED,
    "zookeeper-cluster": ZooKeeperCluster,
    "cassandra-cluster": CassandraCluster,
    "etcd-node": Etcd,
    "mongodb-replica-set": MongoReplicaSet,
    "minio": MinIO,
}

_FIELDS = ("url", "session_url", "host", "port", "user", "password", "socket", "ca_file", "folder")
_REQUEST = re.compile(r"(?:(\d+)\s+)?([a-z_]+)\s*(.*)")


def serve(kind: str, options: dict[str, Any]) -> None:
    """Run one server until standard input closes, answering each line with a line of JSON."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        server = KINDS[kind](**options)
    except TypeError as error:
        raise ServerError(f"bad options for {kind}: {error}") from None
    known: list[object] = []
    with server:
        _reply(_describe(server, known))
        for line in sys.stdin:
            try:
                _reply({"ok": _describe(_call(line, known), known)})
            except (
                ServerError,
                OSError,
                AttributeError,
                LookupError,
                TypeError,
                ValueError,
            ) as error:
                _reply({"error": str(error)})


def _call(line: str, known: list[object]) -> object:
    request = _REQUEST.fullmatch(line.strip())
    if request is None:
        raise ValueError("expected: [ID] METHOD [JSON]")
    number, name, text = request.groups()
    method = getattr(known[int(number or 0)], name)
    arguments = json.loads(text or "[]")
    if isinstance(arguments, dict):
        return method(**arguments)
    return method(*arguments) if isinstance(arguments, list) else method(arguments)


def _describe(value: object, known: list[object]) -> object:
    if not isinstance(value, Server | Cluster):
        return value
    if value not in known:
        known.append(value)
    fields = {name: getattr(value, name) for name in _FIELDS if hasattr(value, name)}
    if isinstance(value, Cluster):
        fields["nodes"] = [_describe(node, known) for node in value.nodes]
    return {"id": known.index(value), **fields}


def _reply(value: object) -> None:
    print(json.dumps(value, default=str), flush=True)
