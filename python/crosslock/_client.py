"""The way to a store. The module's functions are the methods of `default_store`."""

from __future__ import annotations

import copyreg
import math
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Literal

from . import _callers, _native, _process
from ._election import Election
from ._errors import ConfigError
from ._held import AsyncHeld, AsyncHeldAll, Duration, Held, HeldAll, seconds_of
from ._holder import Holder, from_fields
from ._leases import Leases
from ._lock import Lock
from ._once import Once
from ._transaction import lock_transaction, lock_transaction_async
from ._waiting import wait, wait_async
from ._zookeeper import ZooKeeper

if TYPE_CHECKING:
    from typing_extensions import Self


class _Store:
    """What can be asked of a store."""

    def __init__(self, client: _native.Client) -> None:
        self._client = client

    def _prepared(self) -> _native.Client:
        _process.prepare()
        return self._client

    def lock(
        self,
        name: str | Callable[..., str],
        *,
        timeout: Duration | None = None,
        ttl: Duration | None = None,
        max_hold: Duration | None = None,
        metadata: str | None = None,
        cancel_on_loss: bool = False,
        shared: bool = False,
    ) -> Lock[Held, AsyncHeld]:
        """The lock called `name`, for `with`, `async with`, a decorator or `acquire()`.

        Durations are seconds or a `timedelta`. An unusable argument raises `ConfigError` at once.

        Args:
            name: Any text of 1 to 1,024 UTF-8 bytes without NUL. For a decorator it may be a function,
                which gets the arguments of each call and returns the name.
            timeout: How long to wait before `LockTimeout`. The default is for ever; 0 is one attempt.
            ttl: How long others wait after this holder dies, freezes or is cut off. It is at least 1 s;
                the default is the URL's `ttl`, or 30 s. A live holder is renewed in the background.
            max_hold: How long a live holder may keep the lock before it counts as lost.
            metadata: A note of up to 4,096 bytes for those who look up the holder. SQL stores do not keep it.
            cancel_on_loss: Cancel the body of an `async with` when the lock is lost, and raise `LockLost`.
            shared: Take it as a reader. Any number of readers can hold it together, but none beside a plain
                holder. A store on which they could not overlap raises `Unsupported`.
        """
        return Lock(self._client, "lock", name, 1, (timeout, ttl, max_hold, metadata, shared), cancel_on_loss)

    def lock_all(
        self,
        names: Iterable[str] | Callable[..., Iterable[str]],
        *,
        timeout: Duration | None = None,
        ttl: Duration | None = None,
        max_hold: Duration | None = None,
        metadata: str | None = None,
        cancel_on_loss: bool = False,
        shared: bool = False,
    ) -> Lock[HeldAll, AsyncHeldAll]:
        """All of `names` or none, under one timeout. The options are those of `lock`.

        Every caller takes them in the same order, so overlapping sets cannot deadlock.
        """
        return Lock(
            self._client, "lock_all", names, 1, (timeout, ttl, max_hold, metadata, shared), cancel_on_loss
        )

    def semaphore(
        self,
        name: str | Callable[..., str],
        limit: int,
        *,
        timeout: Duration | None = None,
        ttl: Duration | None = None,
        max_hold: Duration | None = None,
        metadata: str | None = None,
        cancel_on_loss: bool = False,
        shared: Literal[False] = False,
    ) -> Lock[Held, AsyncHeld]:
        """A lock for up to `limit` holders (1 to 1,024). The options are those of `lock`.

        `held.slot` is the lowest number found free. Where callers differ in `limit`, the largest wins.
        """
        return Lock(
            self._client, "semaphore", name, limit, (timeout, ttl, max_hold, metadata, shared), cancel_on_loss
        )

    def _instance_id(self, service: str, limit: int, options: tuple[object, ...]) -> Lock[Held, AsyncHeld]:
        return Lock(self._client, "instance_id", service, limit, options, False)

    def instance_id(
        self,
        service: str,
        limit: int,
        *,
        ttl: Duration | None = None,
        metadata: str | None = None,
        shared: Literal[False] = False,
    ) -> Held:
        """Takes the lowest free id from 1 to `limit` among the instances of `service`, as `held.slot`.

        It is kept until it is released or the process exits; stop using it if it is lost.
        This never waits: with all ids taken it raises `LimitExceeded`.
        """
        return self._instance_id(service, limit, (None, ttl, None, metadata, shared)).acquire()

    async def instance_id_async(
        self,
        service: str,
        limit: int,
        *,
        ttl: Duration | None = None,
        metadata: str | None = None,
        shared: Literal[False] = False,
    ) -> AsyncHeld:
        """`instance_id` for asyncio."""
        return await self._instance_id(service, limit, (None, ttl, None, metadata, shared)).acquire_async()

    def once(
        self,
        name: str | Callable[..., str],
        within: Duration,
        *,
        retry: bool = True,
        timeout: Duration | None = 0,
        ttl: Duration | None = None,
        max_hold: Duration | None = None,
        metadata: str | None = None,
        cancel_on_loss: bool = False,
        shared: Literal[False] = False,
    ) -> Once:
        """Lets one caller in the fleet do the work called `name` per `within`, in a block or as a decorator.

        It takes the lock `name` and looks for a mark. If the lock is busy or the mark is there, the work is
        skipped. Otherwise it runs, and is marked if it ends without an error. The other options are those of
        `lock`.

        Args:
            within: How long the mark lasts from the start of the run, up to 5 years.
            retry: With `False` the mark is written first, so that even work that fails never runs twice.
            timeout: How long to wait for a run that is under way, before skipping. `None` is for ever.
        """
        options = (math.inf if timeout is None else timeout, ttl, max_hold, metadata, shared, within, retry)
        return Once(self._client, "once", name, 1, options, cancel_on_loss)

    def clear_once(self, name: str) -> bool:
        """Removes the mark of `name`, so that the next caller does the work. False if there was none."""
        return wait(self._prepared().clear_once(name), name)

    async def clear_once_async(self, name: str) -> bool:
        """`clear_once` for asyncio."""
        return await wait_async(self._prepared().clear_once(name), name)

    def elect(
        self,
        name: str,
        lead: Callable[[Held], object] | Callable[[AsyncHeld], Awaitable[object]] | None = None,
        *,
        ttl: Duration | None = None,
        metadata: str | None = None,
        shared: Literal[False] = False,
    ) -> Election:
        """Stands for election in the background, until it is closed. The leader holds the lock `name`.

        On each win it calls `lead(held)`. A plain function runs on a thread of its own, and should return
        once `held.lost` is true. A coroutine function runs as a task, which is cancelled on a loss. Outages
        and errors of `lead` are logged, and tried again after a pause.
        """
        return Election(self._prepared(), name, lead, (None, ttl, None, metadata, shared))

    def leases(self, owner: str, ttl: Duration) -> Leases:
        """Leases of `ttl` for `owner`: the way to take a lock in one process and release it in another.

        Raises `Unsupported` on files and SQL stores, where a lock ends with its process.
        """
        return Leases(_native.Leases(self._prepared(), owner, ttl))

    def transaction_lock(self, conn: object, name: str, timeout: Duration | None = None) -> None:
        """Locks `name` until the Postgres transaction on `conn` commits or rolls back. It needs no URL.

        `conn` is a connection of psycopg, psycopg2 or Django, or a `Connection` or `Session` of SQLAlchemy.
        The key is that of `lock`, with this store's `lock_prefix`. `timeout` is for ever by default.

        `LockTimeout` leaves the transaction usable; after a `StoreError`, roll back. Autocommit and isolation
        above READ COMMITTED are a `ConfigError`, and another database than Postgres is `Unsupported`.
        """
        lock_transaction(self._client, conn, name, timeout)

    async def transaction_lock_async(self, conn: object, name: str, timeout: Duration | None = None) -> None:
        """`transaction_lock` for asyncpg, and the asyncio classes of psycopg and SQLAlchemy.

        If it is cancelled, roll the transaction back.
        """
        _callers.require_asyncio(name)
        await lock_transaction_async(self._client, conn, name, timeout)

    def zookeeper(self) -> ZooKeeper:
        """Transactions and a tree printer on the store's ensemble. Other stores raise `Unsupported`."""
        return ZooKeeper(_native.ZooKeeper(self._prepared()))

    def holder(self, name: str) -> Holder | None:
        """Who holds `name`, or `None` if it is free."""
        fields = wait(self._prepared().holder(name), name)
        return fields and from_fields(fields)

    async def holder_async(self, name: str) -> Holder | None:
        """`holder` for asyncio."""
        fields = await wait_async(self._prepared().holder(name), name)
        return fields and from_fields(fields)

    def holders(self) -> list[Holder]:
        """Every holder on the store, except those known to be outside the URL's `lock_prefix`."""
        return list(map(from_fields, wait(self._prepared().holders())))

    async def holders_async(self) -> list[Holder]:
        """`holders` for asyncio."""
        return list(map(from_fields, await wait_async(self._prepared().holders())))

    def force_release(
        self, name: str, holder_id: str | None = None, whole_connection: bool = False
    ) -> Holder | None:
        """Takes `name` from its holder, and returns who that was, or `None` if it was free.

        The lock is free at once, while the holder may take a third of its `ttl` to learn of it.
        Raises `StoreError` if the holder's id is not `holder_id`, or if on a SQL store its other locks would
        go too and `whole_connection` is false.
        """
        fields = wait(self._prepared().force_release(name, holder_id, whole_connection), name)
        return fields and from_fields(fields)

    async def force_release_async(
        self, name: str, holder_id: str | None = None, whole_connection: bool = False
    ) -> Holder | None:
        """`force_release` for asyncio."""
        fields = await wait_async(self._prepared().force_release(name, holder_id, whole_connection), name)
        return fields and from_fields(fields)


class Client(_Store):
    """One store, as made by `connect`. Make one and share it: between threads, loops and forked children.

    In a `with` or `async with` block it is closed at the end.
    """

    def close(self, timeout: Duration | None = 0) -> None:
        """Fails the waiters, refuses new calls, and waits up to `timeout` for the holders to release.

        Then it makes every hold that is left lost, releases it and disconnects, which takes up to 2 s more.
        """
        wait(self._client.close(seconds_of(timeout)))

    async def close_async(self, timeout: Duration | None = 0) -> None:
        """`close` for asyncio."""
        await wait_async(self._client.close(seconds_of(timeout)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close_async()

    def __repr__(self) -> str:
        return f"<crosslock.Client {self._client.label}>"


class _Configured(Client):
    def __init__(self, client: _native.Client) -> None:
        super().__init__(client)
        self._previous = client.configure()

    def __exit__(self, *_: object) -> None:
        self._previous.configure()

    async def __aexit__(self, *_: object) -> None:
        self._previous.configure()


def connect(url: str | None = None, *, previous: str | None = None) -> Client:
    """A client for the store at `url`. There is no I/O until the first lock.

    With `previous`, the URL of a store that the fleet is moving from, each lock is taken on both.
    Raises `ConfigError`, which names what is wrong with the URL. There is no default.
    """
    return Client(_native.Client("" if url is None else url, previous))


def configure(url: str | Client, *, previous: str | None = None) -> Client:
    """Makes `url`, or a client, the store of the module's functions for the whole process.

    Returns its client. In a `with` block, the store from before comes back at the end.
    Locks that are held stay where they are. `previous` is as in `connect`.
    """
    if isinstance(url, Client) and previous is not None:
        raise ConfigError("previous goes with a URL; give it to connect, and configure that client")
    return _Configured(url._client if isinstance(url, Client) else _native.Client(url, previous))


def _default_client() -> _native.Client:
    return _native.Client.default()


def _reduce_client(client: _native.Client) -> tuple[Callable[[], _native.Client], tuple[()]]:
    """Pickles go to brokers, caches and logs, where a URL's password must not."""
    if not client.is_default:
        raise TypeError(
            "cannot pickle a Client or its locks, since its URL can hold a password; call connect(url) in "
            "each process, or use crosslock.lock and set CROSSLOCK_URL"
        )
    return _default_client, ()


copyreg.pickle(_native.Client, _reduce_client)

default_store = _Store(_default_client())
