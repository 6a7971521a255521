"""Pairs the exit of each `with` block with its own hold.

Many blocks can be open on one `Lock`, and a block can end on another thread or task than it began on.
`__exit__` is told nothing about which block it ends. But `with` and `ExitStack` both look the method up just
before they call `__enter__`, and keep it. So each look-up makes a new callable, and the `__enter__` that
follows on that thread puts its hold in it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable

from ._native import BlockExit


class _LookedUp(threading.local):
    exit: BlockExit | None = None


_looked_up = _LookedUp()


class block_exit:
    """Makes `finish(manager, held, release, error)` an `__exit__` or `__aexit__`.

    By then the release of `held` has begun. Both are `None` if the methods were called by hand.
    """

    def __init__(self, finish: Callable[..., object]) -> None:
        self._finish = finish

    def __get__(self, manager: object, owner: type | None = None) -> BlockExit:
        exit = _looked_up.exit = BlockExit(self._finish, manager)
        return exit


def take_exit(manager: object) -> BlockExit:
    """The exit of the block that is being entered, or one that is never called if that is done by hand."""
    exit, _looked_up.exit = _looked_up.exit, None
    if not (exit and exit.is_for(manager)):
        exit = BlockExit(None, manager)
    exit.entered = manager
    return exit
