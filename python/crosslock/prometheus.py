"""Metrics for Prometheus, in one call. It needs the package `prometheus-client`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram

from . import _events, _native
from ._errors import ConfigError

__all__ = ["instrument"]

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800)
_MOST_LABELS = 100


def instrument(
    registry: CollectorRegistry | None = None, *, group: Callable[[str], str] | None = None
) -> None:
    """Reports this process's locks to `registry`, or the default one. A later call only replaces `group`.

    `group` gives the label of a lock's name, such as `lambda name: name.partition(":")[0]`. After 100
    combinations of a store and a group, further ones are labelled `other`.
    """
    if group is not None and not callable(group):
        raise ConfigError("group must be a function that takes a lock's name")
    _metrics_in(registry or REGISTRY).group = group


class _Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.group: Callable[[str], str] | None = None
        self._known: set[tuple[str, str]] = set()
        labels = ("store", "group", "outcome")
        histogram = functools.partial(Histogram, labelnames=labels, buckets=_BUCKETS, registry=registry)
        self._waits = histogram("crosslock_wait_seconds", "Time waited for a lock")
        self._holds = histogram("crosslock_hold_seconds", "Time for which a lock was held")
        self._errors = Counter(
            "crosslock_store_errors", "Calls that a store failed", labels[:2], registry=registry
        )
        self._held = Gauge(
            "crosslock_locks_held", "Locks held now", registry=registry, multiprocess_mode="livesum"
        )
        self._held.set_function(_native.locks_held)

    def record(self, fields: dict[str, Any]) -> None:
        labels = self._labels(fields["store"], fields["lock"])
        if fields["waited_seconds"] is not None:
            self._waits.labels(*labels, fields["event"]).observe(fields["waited_seconds"])
        elif fields["held_seconds"] is not None:
            self._holds.labels(*labels, fields["event"]).observe(fields["held_seconds"])
        else:
            self._errors.labels(*labels).inc()
        # The multiprocess mode sees only what is set.
        self._held.set(_native.locks_held())

    def _labels(self, store: str, name: str | None) -> tuple[str, str]:
        try:
            labels = store, str(self.group(name)) if self.group and name else ""
        except Exception:
            _events.logger.exception("the group of lock %r is unknown", name)
            labels = store, "other"
        if labels not in self._known and len(self._known) >= _MOST_LABELS:
            labels = "other", "other"
        if labels not in self._known:
            self._known.add(labels)
            # Prometheus sees no increase in a series' first sample, and so would miss the first loss.
            self._holds.labels(*labels, "lost")
            self._waits.labels(*labels, "timed_out")
            self._errors.labels(*labels)
        return labels


@functools.cache
def _metrics_in(registry: CollectorRegistry) -> _Metrics:
    metrics = _Metrics(registry)
    _events.listeners.append(metrics.record)
    return metrics
