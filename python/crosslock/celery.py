"""A base class for Celery tasks that are neither queued twice nor run twice at once.

A lease, owned by the task's id, marks a call as queued. The worker takes an ordinary lock for the run and
only then ends the lease. So a killed worker leaves behind nothing but a lock that expires, and a call that is
dropped as a duplicate is always followed by a run that starts after it.
"""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from celery import Task, signals
from celery.exceptions import Ignore
from celery.utils.time import maybe_iso8601, maybe_make_aware
from kombu.serialization import registry
from kombu.utils import json as kombu_json

from . import _native
from ._client import Client, _Store, default_store
from ._errors import ConfigError, LockError, LockLost, LockTimeout, StoreError, Unsupported
from ._events import logger
from ._held import Duration, Held
from ._leases import Leases

__all__ = ["UniqueTask"]

# With one of these, something waits for this very message: a retry, a workflow or a callback.
_AWAITED = ("task_id", "link", "link_error", "chain", "chord", "group_id")
# The shortest and the longest lease that the core allows.
_MIN_SECONDS, _MAX_SECONDS = 1, 7 * 24 * 3600
# Enough for a run that has just sent its own retry to let go.
_WAIT_SECONDS = 0.25

_held: ContextVar[Held | None] = ContextVar("crosslock_celery_held", default=None)


class UniqueTask(Task):  # type: ignore[misc]
    """For the same arguments, at most one call waits in the queue and at most one runs.

        @app.task(base=UniqueTask)
        def rebuild(customer_id): ...

    A duplicate `delay()` sends nothing, and returns the `AsyncResult` of the call that is waiting. A call
    that is made during a run is queued, and runs afterwards. The store must have leases.

    These attributes are also options of `app.task`:

    Attributes:
        unique_key: A function that gets the task's arguments, and returns what makes two calls the same, as
            anything that JSON can hold. The default is all the arguments.
        lock_client: The default is the store of the module's functions.
        lock_ttl: How long a killed worker holds up the next run. The default is the store's `ttl`.
        queued_ttl: How long after it is due a call still counts as queued, in case its message was lost.
        busy_countdown: How long a call goes back to the queue for, when it finds another one running.
    """

    unique_key: Callable[..., object] | None = None
    lock_client: Client | None = None
    lock_ttl: Duration | None = None
    queued_ttl: Duration = 3600
    busy_countdown: Duration = 5

    @property
    def held(self) -> Held | None:
        """The lock of the run, inside the task's body."""
        return _held.get()

    def apply_async(
        self,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        task_id: str | None = None,
        producer: Any = None,
        link: Any = None,
        link_error: Any = None,
        shadow: str | None = None,
        **options: Any,
    ) -> Any:
        """Sends the task, unless the same call is queued already. It then returns that call's result."""
        options.update(task_id=task_id, producer=producer, link=link, link_error=link_error, shadow=shadow)
        if self.app.conf.task_always_eager:
            return super().apply_async(args, kwargs, **options)

        name = self._lock_name("queued", *self._as_delivered(args, kwargs, options.get("serializer")))
        lease = self._leases(task_id or str(uuid.uuid4()), self._seconds_in_queue(options))
        if any(options.get(option) for option in _AWAITED):
            # An outage must not lose a retry or break a workflow. The run is under the lock in any case.
            with contextlib.suppress(LockTimeout, StoreError):
                lease.claim(name)
        elif queued_id := self._mark_queued(lease, name):
            logger.debug("task %s is already queued as %s", self.name, queued_id)
            return self.AsyncResult(queued_id)
        try:
            return super().apply_async(args, kwargs, **{**options, "task_id": lease.owner})
        except BaseException:
            with contextlib.suppress(LockError):
                lease.release(name)
            raise

    def clear_queued(self, *args: Any, **kwargs: Any) -> None:
        """Lets this call be queued again at once, as after `revoke` or a purge. It removes no message."""
        name = self._lock_name("queued", *self._as_delivered(args, kwargs, None))
        if holder := self._store.holder(name):
            self._end_lease(holder.id, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        request = self.request
        # A task that calls itself directly still sees the request of its message.
        is_message = not (request.called_directly or request.is_eager or _held.get())
        name = self._lock_name("running", args, kwargs)
        with contextlib.ExitStack() as run:
            try:
                timeout = _WAIT_SECONDS if is_message else None
                held = run.enter_context(self._store.lock(name, timeout=timeout, ttl=self.lock_ttl))
                if is_message:
                    self._end_lease(request.id, self._lock_name("queued", args, kwargs))
            except (LockTimeout, StoreError) as error:
                if not is_message or (isinstance(error, StoreError) and not error.retryable):
                    raise
                self._put_back(error)
                raise Ignore from None
            run.callback(_held.reset, _held.set(held))
            return super().__call__(*args, **kwargs)

    @property
    def _store(self) -> _Store:
        return self.lock_client or default_store

    def _put_back(self, cause: LockError) -> None:
        """Unlike `retry`, this uses up none of the task's own retries."""
        log = logger.warning if isinstance(cause, StoreError) else logger.debug
        log("task %s[%s] goes back to the queue: %s", self.name, self.request.id, cause)
        countdown = _native.seconds("busy_countdown", self.busy_countdown)
        self.signature_from_request(countdown=countdown).apply_async()

    def _leases(self, task_id: str, seconds: float) -> Leases:
        try:
            return self._store.leases(task_id, seconds)
        except Unsupported as error:
            remedy = "name such a store in CROSSLOCK_URL, or give the task a lock_client"
            raise Unsupported(f"task {self.name} cannot be marked as queued: {error}; {remedy}") from None

    def _mark_queued(self, lease: Leases, name: str) -> str | None:
        """Takes the lease, or returns the id of the task that has it."""
        for _ in range(3):
            try:
                lease.acquire(name)
                return None
            except LockTimeout as busy:
                if holder := busy.holder or self._store.holder(name):
                    return holder.id
        # Each rival started before it could be looked up. One run too many is better than one too few.
        return None

    def _end_lease(self, task_id: str, name: str) -> None:
        # It may have run out, or be another call's.
        with contextlib.suppress(LockLost):
            self._leases(task_id, _MIN_SECONDS).release(name)

    def _seconds_in_queue(self, options: Mapping[str, Any]) -> float:
        due = self._seconds_until(options.get("countdown") or options.get("eta") or 0)
        seconds = max(due, 0) + _native.seconds("queued_ttl", self.queued_ttl)
        # A broker may drop an expired message without any worker seeing it.
        if (expires := options.get("expires", self.expires)) is not None:
            seconds = min(seconds, self._seconds_until(expires))
        return min(max(seconds, _MIN_SECONDS), _MAX_SECONDS)

    def _seconds_until(self, when: float | str | datetime) -> float:
        if isinstance(when, str | datetime):
            return float(maybe_make_aware(maybe_iso8601(when)).timestamp() - self.app.now().timestamp())
        return when

    def _as_delivered(self, args: Any, kwargs: Any, serializer: str | None) -> tuple[Any, Any]:
        """The arguments as the worker will get them: in JSON, for one, a tuple arrives as a list."""
        serializer = serializer or self.serializer
        if (dump_models := getattr(self, "_dump_pydantic_arguments", None)) and serializer != "pickle":
            args, kwargs = dump_models(args, kwargs)
        kind, encoding, data = registry.dumps((args or (), kwargs or {}), serializer)
        args, kwargs = registry.loads(data, kind, encoding, accept=[kind])
        return args, kwargs

    def _lock_name(self, state: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        call = inspect.signature(self.run).bind(*args, **kwargs)
        # From the class, so that a plain function does not get `self`.
        if unique_key := type(self).unique_key:
            call.apply_defaults()
            key = unique_key(*call.args, **call.kwargs)
        else:
            # Leaving defaults out also keeps the key when a release adds a parameter.
            parameters = call.signature.parameters
            key = {
                name: value
                for name, value in call.arguments.items()
                if not _is_default(value, parameters[name].default)
            }
        if (text := _canonical(key)) is None:
            raise ConfigError(
                f"the key of task {self.name} does not fit in JSON; give it a unique_key that returns "
                "something that does, such as an id"
            )
        # A digest, since arguments can be long or secret.
        return f"celery:{state}:{self.name}:{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def _canonical(value: object) -> str | None:
    try:
        # The first pass makes every key text, so that keys can be sorted.
        return json.dumps(json.loads(kombu_json.dumps(value)), sort_keys=True)
    except (TypeError, ValueError):
        return None


def _is_default(value: object, default: object) -> bool:
    text = _canonical(default)
    return value is default or (text is not None and text == _canonical(value))


def _on_revoked(sender: object, request: Any, **_: object) -> None:
    _on_failure(sender, request.id, request.args, request.kwargs)


def _on_failure(sender: object, task_id: str, args: Any, kwargs: Any, **_: object) -> None:
    """A task that is revoked, expires or fails before its body starts has not ended its own lease."""
    if isinstance(sender, UniqueTask) and not sender.request.is_eager:
        # The lease runs out by itself, and the task's own error is the one to report.
        with contextlib.suppress(Exception):
            sender._end_lease(task_id, sender._lock_name("queued", args, kwargs))


signals.task_revoked.connect(_on_revoked)
signals.task_failure.connect(_on_failure)
