"""Work that one caller in the fleet does per period."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from ._acquirer import Acquirer
from ._held import AsyncHeld, Held

P = ParamSpec("P")
T = TypeVar("T")


class Once(Acquirer):
    """As made by `once`, for `with`, `async with` or a decorator.

    A block is given the hold, or `None` if the work is done or is running elsewhere. If the block ends
    without an error, the mark is written. If that fails, it raises `StoreError`.
    """

    __slots__ = ()

    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> Callable[P, Coroutine[Any, Any, T | None]]: ...

    @overload
    def __call__(self, function: Callable[P, T], /) -> Callable[P, T | None]: ...

    def __call__(self, function: Any, /) -> Any:
        """Makes a call of `function`, sync or async, return `None` at once when it is to be skipped."""
        return self._decorate(function)

    if TYPE_CHECKING:

        def __enter__(self) -> Held | None: ...

        def __aenter__(self) -> Coroutine[Any, Any, AsyncHeld | None]: ...
