"""Wraps a function so that its whole body runs under a lock."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import CoroutineType
from typing import Any, TypeVar, cast

from ._errors import ConfigError

F = TypeVar("F", bound=Callable[..., Any])


def refuse_generator(function: Callable[..., Any]) -> None:
    """Its body runs after the call has returned, also under a wrapper such as `contextmanager`."""
    bodies = (function, type(function).__call__, inspect.unwrap(function))
    if any(inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body) for body in bodies):
        raise ConfigError("a lock cannot decorate a generator; use a `with` block inside it")


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def wrap(function: F, is_async: bool, lock_for: Callable[..., Any]) -> F:
    """`lock_for` gets the arguments of each call."""

    async def locked_async(*args: Any, **kwargs: Any) -> Any:
        async with lock_for(*args, **kwargs):
            return await function(*args, **kwargs)

    def locked(*args: Any, **kwargs: Any) -> Any:
        with lock_for(*args, **kwargs):
            result = function(*args, **kwargs)
            if isinstance(result, CoroutineType):
                result.close()
                raise ConfigError(
                    "this function returned a coroutine, which would run unlocked; "
                    "put the lock's decorator directly on the `async def`"
                )
            return result

    return cast(F, functools.wraps(function)(locked_async if is_async else locked))
