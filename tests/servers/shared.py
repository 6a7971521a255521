"""The long-running servers that a whole test run shares."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from . import process
from .azurite import Azurite
from .base import MARKER, Server, remove
from .cassandra import Cassandra
from .cluster import Cluster
from .etcd import EtcdCluster
from .host import ServerError, exclusive, state_dir
from .install import install, left_out
from .kubernetes import Kubernetes
from .mongo import Mongo
from .mysql import MariaDB, MySQL
from .pgbouncer import PgBouncer
from .postgres import Postgres
from .redis import Redis
from .redis_topologies import RedisCluster, RedisSentinel
from .s3 import SeaweedFS
from .zookeeper import ZooKeeper

_SINGLE = (
    Postgres,
    PgBouncer,
    MySQL,
    MariaDB,
    Redis,
    ZooKeeper,
    Cassandra,
    Azurite,
    Kubernetes,
    SeaweedFS,
    Mongo,
)
KINDS: dict[str, Callable[..., Server | Cluster[Any]]] = {
    **{kind.kind: kind for kind in _SINGLE},
    RedisSentinel.kind: RedisSentinel,
    RedisCluster.kind: RedisCluster,
    EtcdCluster.kind: EtcdCluster,
}


def up(names: Iterable[str]) -> dict[str, str]:
    """Start those of `names` that are neither running nor set, and return their variables."""
    wanted = set(names)
    if "pgbouncer" in wanted and not _preset("pgbouncer"):
        wanted.add("postgres")
    ordered = [name for name in KINDS if name in wanted]
    install(name for name in ordered if not _preset(name))
    with exclusive(state_dir()), ThreadPoolExecutor(len(KINDS)) as pool:
        jobs = {name: pool.submit(_ensure, name) for name in ordered if name != "pgbouncer"}
        if _preset("pgbouncer") and "pgbouncer" in wanted:
            jobs["pgbouncer"] = pool.submit(_ensure, "pgbouncer")
        elif "pgbouncer" in wanted and not jobs["postgres"].exception():
            upstream = jobs["postgres"].result()[_variable("postgres")]
            jobs["pgbouncer"] = pool.submit(_ensure, "pgbouncer", upstream)
    if failures := [str(error) for job in jobs.values() if (error := job.exception())]:
        raise ServerError("\n\n".join(failures))
    found = {key: url for name in ordered for key, url in jobs[name].result().items()}
    return {key: os.environ.get(key) or url for key, url in found.items()}


def available() -> list[str]:
    """The servers that this machine can start, or that the environment names."""
    return [name for name in KINDS if _preset(name) or name not in left_out()]


def down() -> None:
    """End every server of this state folder, private ones too, and delete their data."""
    state = state_dir()
    with exclusive(state):
        for marker in list(state.glob(f"*/{MARKER}")):
            remove(marker.parent)
        # The folder may be the user's own, with other things in it.
        with contextlib.suppress(OSError):
            state.rmdir()


def _variable(name: str) -> str:
    return f"CROSSLOCK_TEST_{name.upper()}"


def _record(name: str) -> str:
    return f"shared-{name}.json"


def _preset(name: str) -> dict[str, str]:
    """The server's variables, if the environment already names such a server."""
    if not os.environ.get(_variable(name)):
        return {}
    keys = (_variable(name), _variable(f"{name}_session"))
    return {key: os.environ[key] for key in keys if os.environ.get(key)}


def _ensure(name: str, *arguments: str) -> dict[str, str]:
    return _preset(name) or _running(name, arguments) or _start(name, arguments)


def _running(name: str, arguments: tuple[str, ...]) -> dict[str, str]:
    """The variables of a server from an earlier run; one that is dead or outdated is removed."""
    for path in list(state_dir().glob(f"*/{_record(name)}")):
        record = json.loads(path.read_text())
        folders = [Path(folder) for folder in record["folders"]]
        if all(map(process.find, folders)) and record["arguments"] == list(arguments):
            return dict(record["variables"])
        for folder in folders:
            remove(folder)
    return {}


def _start(name: str, arguments: tuple[str, ...]) -> dict[str, str]:
    began = time.monotonic()
    options = {"valkey": "valkey" not in left_out()} if name == RedisCluster.kind else {}
    server = KINDS[name](*arguments, **options).__enter__()
    folders = [str(folder) for folder in server.folders]
    variables = {_variable(name): server.url}
    if isinstance(server, PgBouncer):
        variables[_variable("pgbouncer_session")] = server.session_url
    record = Path(folders[0], _record(name))
    record.touch(0o600)
    record.write_text(json.dumps({"arguments": arguments, "variables": variables, "folders": folders}))
    sys.stderr.write(f"started {name} in {time.monotonic() - began:.1f} s: {folders[0]}\n")
    return variables
