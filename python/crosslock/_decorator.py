"""Wraps a function so that its whole body runs under a lock."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import CoroutineType
from typing import Any, TypeVar, cast

from ._errors import ConfigError

F = TypeVar("F", bound=Callable[..., Any])


def is_async(function: Callable[..., Any]) -> bool:
    """Refuses a generator, whose body runs after the call has returned."""
    import inspect

    forms = (function, type(function).__call__)
    if any(inspect.isgeneratorfunction(form) or inspect.isasyncgenfunction(form) for form in forms):
        raise ConfigError("a lock cannot decorate a generator; use a `with` block inside it")
    return any(inspect.iscoroutinefunction(form) for form in forms)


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
