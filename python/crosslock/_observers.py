"""Lets an integration see each acquisition on the caller's own thread, and in its context."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from . import _native


class Wait(NamedTuple):
    """An acquisition that has just ended, with a hold or without."""

    name: str
    store: str
    seconds: float
    hold: _native.Hold | None
    error: BaseException | None
    # The hold is that of a `with` block, which the caller is about to enter.
    is_block: bool


# Called when the caller has begun the release, with the error that ended its block.
OnRelease = Callable[[BaseException | None], object]

observers: list[Callable[[Wait], OnRelease | None]] = []


def report(wait: Wait) -> list[OnRelease]:
    return [on_release for observer in observers if (on_release := observer(wait))]
