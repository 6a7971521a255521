"""A description of a lock to acquire."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ._acquirer import Acquirer
from ._held import AsyncHeld, AsyncHeldAll, Held, HeldAll

if TYPE_CHECKING:
    import typing_extensions

    H = typing_extensions.TypeVar("H", bound=Held | HeldAll, default=Held)
    A = typing_extensions.TypeVar("A", bound=AsyncHeld | AsyncHeldAll, default=AsyncHeld)
else:
    H, A = TypeVar("H"), TypeVar("A")
F = TypeVar("F", bound=Callable[..., Any])


class Lock(Acquirer, Generic[H, A]):
    """A lock to acquire, as made by `lock`, `lock_all` or `semaphore`. It holds nothing itself.

    Use it in `with` or `async with`, as a decorator, or through `acquire`. Threads and tasks may share one:
    they exclude each other just as processes do. It is not re-entrant.
    """

    __slots__ = ()

    def acquire(self) -> H:
        """Waits up to `timeout` for the lock. It stays held until you release it or the process exits.

        Raises `LockTimeout` if others held it throughout, and `StoreError` if the store did not answer.
        After any exception, `KeyboardInterrupt` included, you hold nothing.
        """
        return self._acquire(False, None)  # type: ignore[no-any-return]

    def try_acquire(self) -> H | None:
        """One attempt, whatever the `timeout`: `None` if the lock is taken. Otherwise like `acquire`."""
        return self._acquire(True, None)  # type: ignore[no-any-return]

    async def acquire_async(self) -> A:
        """`acquire` for asyncio. After a cancellation you hold nothing."""
        return await self._acquire_async(False, None)  # type: ignore[no-any-return]

    async def try_acquire_async(self) -> A | None:
        """`try_acquire` for asyncio."""
        return await self._acquire_async(True, None)  # type: ignore[no-any-return]

    def __call__(self, function: F, /) -> F:
        """Makes each call of `function`, sync or async, run under the lock."""
        return self._decorate(function)  # type: ignore[no-any-return]

    if TYPE_CHECKING:

        def __enter__(self) -> H: ...

        def __aenter__(self) -> Coroutine[Any, Any, A]: ...
