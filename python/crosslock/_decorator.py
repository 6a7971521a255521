"""Wraps a function so that its whole body runs under a lock."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import warnings
from collections.abc import Callable, Iterable
from types import CoroutineType
from typing import Any, TypeVar, cast

from ._errors import ConfigError

F = TypeVar("F", bound=Callable[..., Any])

# As in `{id}`, `{order.id}`, `%(id)s`, `$id` and `<int:id>`; or with no name, as in `{}` and `%s`.
_PLACEHOLDER = re.compile(r"(?:\{\s*|%\(|\$|<(?:\w+:)?)([^\W\d]\w*)|\{\d*\}|%[sd]\b")


def refuse_unless_function(target: Any) -> None:
    """Refuses what would lose its behaviour, or could still run unlocked, behind a wrapping function."""
    kind = target.__class__
    if isinstance(target, type):
        raise ConfigError("a lock cannot decorate a class; put @lock(...) on each method that needs it")
    if not (callable(target) or hasattr(kind, "__get__")):
        raise ConfigError('the decorator needs a name: write @lock("name"), not @lock')
    if not callable(target) or _can_run_its_function_otherwise(target):
        raise ConfigError(
            f"a lock cannot decorate this {kind.__name__} object, which is more than a function; "
            "put @lock(...) below the other decorators, directly above the `def`"
        )
    if is_generator(target):
        raise ConfigError("a lock cannot decorate a generator; use a `with` block inside it")


def is_generator(function: Callable[..., Any]) -> bool:
    """Its body runs after the call has returned, also under a wrapper such as `contextmanager`."""
    bodies = (function, type(function).__call__, inspect.unwrap(function))
    return any(inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body) for body in bodies)


def _can_run_its_function_otherwise(target: object) -> bool:
    """Whether it is an object that stands for a function, and has methods such as a task's `delay`."""
    stands_for_function = "__name__" in dir(target.__class__) or any(
        map(inspect.isroutine, getattr(target, "__dict__", {}).values())
    )
    return stands_for_function and any(not name.startswith("cache_") for name in _public_methods(target))


def _public_methods(target: object) -> list[str]:
    kind = target.__class__  # Not `type`, which for one of Celery's tasks is that of a proxy.
    return [name for name in dir(kind) if name[0] != "_" and inspect.isroutine(getattr(kind, name, None))]


def warn_of_templates(names: Iterable[str], function: Callable[..., Any]) -> None:
    """Names are taken exactly, so one that looks like a template excludes the wrong calls."""
    for name in names:
        for placeholder in _PLACEHOLDER.finditer(name):
            parameters = _parameters(function)
            takes_any = any(each.startswith("**") for each in parameters)
            if parameters and (placeholder[1] is None or placeholder[1] in parameters or takes_any):
                example = name if placeholder[1] and placeholder[0][0] == "{" else "..."
                warnings.warn(
                    f"every call locks the very text {name!r}; to name the lock after the arguments, "
                    f"pass a function: lambda {', '.join(parameters)}: f{example!r}",
                    stacklevel=4,
                )
                return


def _parameters(function: Callable[..., Any]) -> list[str]:
    with contextlib.suppress(TypeError, ValueError):  # Some built-in functions have no signature.
        parameters = inspect.signature(function).parameters.values()
        return [str(each.replace(annotation=each.empty, default=each.empty)) for each in parameters]
    return []


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def wrap(function: F, is_async: bool, lock_for: Callable[..., Any]) -> F:
    """`lock_for` gets the arguments of each call. A block that gives no hold is one that `once` skips."""

    async def locked_async(*args: Any, **kwargs: Any) -> Any:
        async with lock_for(*args, **kwargs) as held:
            return None if held is None else await function(*args, **kwargs)

    def locked(*args: Any, **kwargs: Any) -> Any:
        with lock_for(*args, **kwargs) as held:
            result = None if held is None else function(*args, **kwargs)
            if isinstance(result, CoroutineType):
                result.close()
                raise ConfigError(
                    "this function returned a coroutine, which would run unlocked; "
                    "put the lock's decorator directly on the `async def`"
                )
            return result

    kept = (*functools.WRAPPER_ASSIGNMENTS, *_public_methods(function))
    return cast(F, functools.wraps(function, kept)(locked_async if is_async else locked))
