"""Who holds a lock."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timezone
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._native import _HolderFields


@dataclass(frozen=True)
class Holder:
    """Who holds a lock, as far as the store knows. It may be out of date by the time it is read."""

    id: str
    """Tells this holder from others, for `force_release`."""
    key: str
    """What the store calls the lock."""
    name: str | None = None
    """The lock's name, without `lock_prefix`."""
    host: str | None = None
    """The holder's machine."""
    pid: int | None = None
    """The holder's process id on that machine."""
    since: datetime | None = None
    """When the holder took the lock, in UTC."""
    metadata: str | None = None
    """The holder's note."""


def from_fields(fields: _HolderFields) -> Holder:
    id, key, name, host, pid, seconds, metadata = fields
    try:
        since = None if seconds is None else datetime.fromtimestamp(seconds, timezone.utc)
    except (ValueError, OverflowError, OSError):
        since = None  # Another program wrote it, and may mean something else by it.
    return Holder(id, key, name, host, pid, since, metadata)
