"""OpenTelemetry spans for waiting and holding, in one call. It needs the package `opentelemetry-api`."""

from __future__ import annotations

import time

from opentelemetry import context, trace

from . import _callers, _native, _observers
from ._errors import LockTimeout

__all__ = ["instrument"]

_tracer: trace.Tracer = trace.NoOpTracer()


def instrument(tracer_provider: trace.TracerProvider | None = None) -> None:
    """Makes the spans `crosslock.wait` and `crosslock.hold` for each lock, as children of the caller's span.

    Inside a `with` block, the span of its hold is the current one. A later call replaces the provider.
    """
    global _tracer
    _tracer = trace.get_tracer("crosslock", _native.VERSION, tracer_provider)
    if _trace not in _observers.observers:
        _observers.observers.append(_trace)


def _end(span: trace.Span, outcome: str, is_error: bool) -> None:
    span.set_attribute("crosslock.outcome", outcome)
    if is_error:
        span.set_status(trace.StatusCode.ERROR)
    span.end()


def _trace(wait: _observers.Wait) -> _observers.OnRelease | None:
    attributes = {"crosslock.name": wait.name, "crosslock.store": wait.store}
    began = time.time_ns() - int(wait.seconds * 1e9)
    waiting = _tracer.start_span("crosslock.wait", attributes=attributes, start_time=began)
    if isinstance(wait.error, Exception) and not isinstance(wait.error, LockTimeout):
        waiting.record_exception(wait.error)
        _end(waiting, "error", True)
    else:
        is_cancelled = wait.error and not isinstance(wait.error, Exception)
        _end(waiting, "acquired" if wait.hold else "cancelled" if is_cancelled else "not_acquired", False)
    if not (hold := wait.hold):
        return None

    holding, caller = _tracer.start_span("crosslock.hold", attributes=attributes), _callers.current()
    token = context.attach(trace.set_span_in_context(holding)) if wait.is_block else None

    def on_release(_: BaseException | None) -> None:
        # A block can end in another context than it began in, where the token is not valid.
        if token and _callers.current() is caller:
            context.detach(token)
        _end(holding, "lost" if hold.lost else "released", hold.lost)

    return on_release
