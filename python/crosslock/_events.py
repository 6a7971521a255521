"""Hands the core's events to the `crosslock` logger."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from . import _native

# It has no NullHandler: a lost lock must be seen in a program that never set up logging.
logger = logging.getLogger("crosslock")
# Each gets the fields of every event, whatever the logger's level.
listeners: list[Callable[[dict[str, Any]], object]] = []


def flush() -> None:
    """Logs the events that are waiting."""
    while event := _native.next_event():
        level, message, fields = event
        for listener in listeners if fields["event"] else ():
            listener(fields)
        logger.log(level, message, extra={key: value for key, value in fields.items() if value is not None})
