"""Each Python library, configured as a user who cares for speed would.

A library is a function of the URL and the number of callers. It gives a function that makes one caller's
reusable lock. Imports are local, so that a process carries only the library that it measures.
"""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

Locks = Callable[[str], Any]

# crosslock's default.
TTL = 30
# For those that poll. Their defaults, 50 and 100 ms, would lose the hand-off without a contest.
POLL = 0.001


def _crosslock(url: str, callers: int) -> Locks:
    import crosslock

    return crosslock.connect(url).lock


def _crosslock_shared(url: str, callers: int) -> Locks:
    import crosslock

    client = crosslock.connect(url)
    return lambda name: client.lock(name, shared=True)


def _filelock(url: str, callers: int) -> Locks:
    import filelock

    return lambda name: filelock.FileLock(f"{unquote(urlsplit(url).path)}/{name}.lock", poll_interval=POLL)


def _engine(url: str, callers: int) -> Any:
    """An engine on a driver written in C, with a connection for each caller and no BEGIN or ROLLBACK."""
    import sqlalchemy

    at = urlsplit(url)
    if at.scheme == "postgres":
        url = at._replace(scheme="postgresql+psycopg2").geturl()
    else:
        url = at._replace(scheme="mysql+mysqldb", query="ssl_mode=DISABLED").geturl()
    return sqlalchemy.create_engine(url, pool_size=callers, isolation_level="AUTOCOMMIT")


def _pals(url: str, callers: int) -> Locks:
    import pals

    locker = pals.Locker("bench", create_engine_callable=lambda: _engine(url, callers))
    return lambda name: locker.lock(name)


def _sqlalchemy_dlock(url: str, callers: int) -> Locks:
    from sqlalchemy_dlock.factory import create_sadlock

    engine = _engine(url, callers)
    # MariaDB has no endless wait. On Postgres a timeout would make it poll.
    timeout = 60 if url.startswith("mariadb") else None
    return lambda name: create_sadlock(engine.connect(), name, contextual_timeout=timeout)


def _psycopg_rows(url: str, callers: int) -> Locks:
    """What `layout=table` sends, by hand: a connection each, prepared statements, durable commits."""
    import uuid

    import psycopg

    take = (
        "INSERT INTO crosslock_locks AS l (name, token, expires_at, holder) "
        f"VALUES (%s, %s, clock_timestamp() + interval '{TTL} s', '') ON CONFLICT (name) DO UPDATE "
        "SET token = excluded.token, expires_at = excluded.expires_at, holder = excluded.holder "
        "WHERE l.expires_at <= clock_timestamp()"
    )
    free = "DELETE FROM crosslock_locks WHERE name = %s AND token = %s"

    class Lock:
        def __init__(self, name: str) -> None:
            self.name, self.token = name.encode(), ""
            self.cursor = psycopg.connect(url.replace("&layout=table", ""), autocommit=True).cursor()

        def __enter__(self) -> None:
            self.token = uuid.uuid4().hex
            assert self.cursor.execute(take, (self.name, self.token), prepare=True).rowcount

        def __exit__(self, *_: object) -> None:
            assert self.cursor.execute(free, (self.name, self.token), prepare=True).rowcount

    return Lock


def _redis_py(url: str, callers: int) -> Locks:
    import redis

    client = redis.Redis.from_url(url)
    return lambda name: client.lock(name, timeout=TTL, sleep=POLL)


def _redis_py_asyncio(url: str, callers: int) -> Locks:
    import redis.asyncio

    client = redis.asyncio.Redis.from_url(url)
    return lambda name: client.lock(name, timeout=TTL, sleep=POLL)


def _python_redis_lock(url: str, callers: int) -> Locks:
    import redis
    import redis_lock

    client = redis.Redis.from_url(url)
    return lambda name: redis_lock.Lock(client, name, expire=TTL)


def _kazoo(url: str, callers: int) -> Locks:
    from kazoo.client import KazooClient

    at = urlsplit(url)
    client: Any = KazooClient(at.netloc, timeout=TTL)
    client.start()
    return lambda name: client.Lock(f"{at.path}/{name}")


LIBRARIES: dict[str, Callable[[str, int], Locks]] = {
    "crosslock": _crosslock,
    "crosslock-shared": _crosslock_shared,
    "filelock": _filelock,
    "PALs": _pals,
    "sqlalchemy-dlock": _sqlalchemy_dlock,
    "psycopg": _psycopg_rows,
    "redis-py": _redis_py,
    "redis.asyncio": _redis_py_asyncio,
    "python-redis-lock": _python_redis_lock,
    "kazoo": _kazoo,
}

PEERS = {
    "file": ["filelock"],
    "postgres": ["PALs", "sqlalchemy-dlock"],
    "postgres-table": ["psycopg"],
    "mysql": ["sqlalchemy-dlock"],
    "mariadb": ["sqlalchemy-dlock"],
    "redis": ["redis-py", "python-redis-lock"],
    "zookeeper": ["kazoo"],
}
