"""Locks that last until the transaction ends, and a warning for those that do not."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from django.db import connections
from django.db.transaction import Atomic, atomic, get_connection

from .. import _decorator, _observers
from .._client import Client, default_store
from .._errors import ConfigError, LockLost
from .._events import logger
from .._held import Held

F = TypeVar("F", bound=Callable[..., Any])


class _Transaction:
    """It lasts until a connection's outermost block ends, not counting those of `TestCase`."""

    def __init__(self, alias: str) -> None:
        self.alias = alias
        self.is_open = True
        # By client, name, and whether the hold is shared.
        self.holds: dict[tuple[int, str, bool], Held] = {}
        self.loss: LockLost | None = None

    def end(self) -> None:
        self.is_open = False
        while self.holds:
            try:
                self.holds.popitem()[1].release()
            except LockLost as loss:
                self.loss = loss


# By connection, and only where a lock was taken.
_transactions: WeakKeyDictionary[Any, _Transaction] = WeakKeyDictionary()
_warned_at: set[tuple[str, int]] = set()


def _depth(connection: Any) -> int:
    return sum(not block._from_testcase for block in connection.atomic_blocks)


def _transaction_of(connection: Any) -> _Transaction:
    return _transactions.setdefault(connection, _Transaction(connection.alias))


def _is_installed() -> bool:
    return _watch_for_early_release in _observers.observers


def install() -> None:
    """Django has no hook before a commit or after a rollback, so this wraps the end of every block."""
    if _is_installed():
        return
    _observers.observers.append(_watch_for_early_release)
    exit_block = Atomic.__exit__

    @functools.wraps(exit_block)
    def __exit__(block: Any, exc_type: Any, exc_value: Any, traceback: Any) -> None:
        connection = get_connection(block.using)
        if connection not in _transactions or _depth(connection) > 1:
            exit_block(block, exc_type, exc_value, traceback)
            return
        transaction = _transactions.pop(connection)
        commits = exc_type is None and not (connection.needs_rollback or connection.closed_in_transaction)
        try:
            try:
                if commits and transaction.holds:
                    _prepare_commit(connection, transaction)
            except BaseException as error:
                exit_block(block, type(error), error, error.__traceback__)
                raise
            exit_block(block, exc_type, exc_value, traceback)
        finally:
            transaction.end()
        if commits and transaction.loss:
            message = f"the transaction was committed, but {transaction.loss}"
            raise LockLost(message, name=transaction.loss.name)

    Atomic.__exit__ = __exit__


def _prepare_commit(connection: Any, transaction: _Transaction) -> None:
    for held in transaction.holds.values():
        held.check()
    # The release goes before the other callbacks, which may be slow or want the same lock.
    if len(connection.atomic_blocks) == 1:
        connection.on_commit(transaction.end)
        connection.run_on_commit.insert(0, connection.run_on_commit.pop())


class AtomicLock:
    """What `atomic_lock` returns. Its state is with the connection, so threads may share one."""

    def __init__(
        self,
        name: str | Callable[..., str],
        using: str | None,
        client: Client | None,
        options: dict[str, Any],
    ) -> None:
        self._name, self._using, self._client, self._options = name, using, client, options
        self._lock = (client or default_store).lock(name, **options)
        self._atomic = atomic(using)

    def __call__(self, function: F, /) -> F:
        _decorator.refuse_unless_function(function)
        if _decorator.is_async(function):
            raise ConfigError("Django has no async transactions; call a sync function through sync_to_async")
        name = self._name
        if isinstance(name, str):
            _decorator.warn_of_templates([name], function)
            return _decorator.wrap(function, False, lambda *_, **__: self)
        rest = self._using, self._client, self._options
        return _decorator.wrap(function, False, lambda *a, **k: AtomicLock(name(*a, **k), *rest))

    def __enter__(self) -> Held:
        if not _is_installed():
            raise ConfigError('atomic_lock needs "crosslock.django" in INSTALLED_APPS')
        if not isinstance(self._name, str):
            raise ConfigError("a lock that is named by a function can only be used as a decorator")
        connection = get_connection(self._using)
        client_id = (self._client or default_store)._client.id
        key = client_id, self._name, bool(self._options.get("shared"))
        holds = _transactions[connection].holds if connection in _transactions else {}
        if held := holds.get(key) or holds.get((client_id, self._name, False)):
            held.check()
            self._atomic.__enter__()
            return held

        _refuse_old_snapshot(connection)
        with contextlib.ExitStack() as undo:
            held = self._lock.acquire()
            undo.callback(held.release)
            undo.enter_context(self._atomic)
            if not connection.commit_on_exit:
                raise ConfigError("atomic_lock needs autocommit; without it, commit inside a plain lock()")
            _transaction_of(connection).holds[key] = held
            undo.pop_all()
        return held

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None, /
    ) -> None:
        self._atomic.__exit__(kind, error, trace)


def atomic_lock(
    name: str | Callable[..., str], using: str | None = None, *, client: Client | None = None, **options: Any
) -> AtomicLock:
    """Takes the lock `name`, opens `atomic(using)`, and holds the lock until the transaction has ended.

    Use it in `with`, which gives the `Held`, or as a decorator, where `name` may be a function of the
    arguments. Inside another `atomic()`, or with `ATOMIC_REQUESTS`, the lock lasts until the outermost block
    ends, and that transaction may take the same name again. If the lock is lost before the commit, the
    outermost block rolls back and raises `LockLost`.

    `client` defaults to the store of the module's functions. The other options are those of `crosslock.lock`.
    """
    return AtomicLock(name, using, client, options)


def _refuse_old_snapshot(connection: Any) -> None:
    """A transaction that is already open could go on reading what was there before the last holder wrote."""
    if not _depth(connection) or connection.vendor not in ("postgresql", "mysql"):
        return
    # Postgres has an enum and MySQL text. There, `None` leaves the server's REPEATABLE READ in place.
    level = getattr(connection.isolation_level, "name", connection.isolation_level)
    if not str(level).lower().startswith("read"):
        raise ConfigError(
            "atomic_lock inside an open transaction needs the isolation level READ COMMITTED, or it could "
            "miss the last holder's writes; make it the outermost block"
        )


def _watch_for_early_release(wait: _observers.Wait) -> _observers.OnRelease | None:
    if wait.hold is None:
        return None
    in_blocks = [each for each in connections.all(initialized_only=True) if _depth(each)]
    site = _call_site() if in_blocks else None
    if site is None or site in _warned_at:
        return None
    transactions = [_transaction_of(connection) for connection in in_blocks]

    def on_release(error: BaseException | None) -> None:
        still_open = [transaction.alias for transaction in transactions if transaction.is_open]
        # After an error there is usually nothing to commit.
        if still_open and error is None and site not in _warned_at:
            _warned_at.add(site)
            logger.warning(
                "lock %r, taken at %s:%d, was released before the transaction on database %r committed, so "
                "the next holder can miss its writes; use crosslock.django.atomic_lock instead",
                *(wait.name, *site, still_open[0]),
            )

    return on_release


def _call_site() -> tuple[str, int] | None:
    """The line that asked for the lock, or `None` if it asked through `atomic_lock`."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not AtomicLock.__enter__.__code__:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("crosslock", "contextlib"):
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None
