"""Acquiring, for a `with` block, a decorator or a call: what `Lock` and `Once` have in common."""

from __future__ import annotations

from collections.abc import Coroutine, Iterable
from itertools import islice
from types import TracebackType
from typing import TYPE_CHECKING, Any

from . import _blocks, _callers, _deadlock, _decorator, _events, _native, _observers, _process
from ._errors import ConfigError
from ._held import AsyncHeld, AsyncHeldAll, Held, HeldAll
from ._waiting import block, suspend

if TYPE_CHECKING:
    from typing_extensions import Self


class _Skipped:
    """Stands in for the hold of a block that `once` has skipped."""

    def __init__(self, is_async: bool) -> None:
        self._caller, self._is_async = _callers.current(), is_async

    def _finish(self, *_: object) -> Coroutine[Any, Any, None] | None:
        return self._finish_async() if self._is_async else None

    async def _finish_async(self) -> None:
        pass


class Acquirer:
    """`options` are those of the native `Request`."""

    __slots__ = (
        "_cancel_on_loss",
        "_client",
        "_is_shared",
        "_kind",
        "_limit",
        "_name",
        "_names",
        "_open",
        "_options",
        "_request",
        "_subject",
    )

    def __init__(
        self,
        client: _native.Client,
        kind: str,
        subject: Any,
        limit: int,
        options: tuple[object, ...],
        cancel_on_loss: bool,
    ) -> None:
        self._client, self._kind, self._limit = client, kind, limit
        self._options, self._cancel_on_loss = options, cancel_on_loss
        self._is_shared = len(options) > 4 and options[4] is True
        # The holds of the calls to `__enter__` that were made by hand, oldest first.
        self._open: dict[Any, bool] = {}
        self._request: _native.Request | None = None
        # The names that can be waited for, and the one to give in an error.
        self._names: tuple[str, ...] = ()
        self._name: str | None = None
        if type(subject) is str or not callable(subject):
            if kind == "lock_all":
                self._names = subject = _read_names(subject)
            elif kind != "instance_id":
                self._names = (subject,)
            self._request = _native.Request(client, kind, subject, limit, options)
            self._name = subject[0] if kind == "lock_all" else subject
        self._subject = subject

    def __enter__(self) -> Any:
        exit = _blocks.take_exit(self)
        if exit is None:
            held = self._acquire(False, None)
            self._open[_Skipped(False) if held is None else held] = True
            return held
        try:
            return self._acquire(False, exit)
        except BaseException:
            # Python 3.10 can raise KeyboardInterrupt after the call has returned.
            if exit.hold:
                exit.hold.release()
            raise

    def __aenter__(self) -> Coroutine[Any, Any, Any]:
        exit = _blocks.take_exit(self)
        return self._acquire_async(False, exit) if exit else self._enter_async_by_hand()

    async def _enter_async_by_hand(self) -> Any:
        # An exit that is never called stands in for the block's, so that `cancel_on_loss` applies.
        held = await self._acquire_async(False, exit := _native.BlockExit(None, self))
        self._open[exit.held] = True
        return held

    def _decorate(self, function: Any) -> Any:
        if isinstance(function, classmethod | staticmethod):
            return type(function)(self._decorate(function.__func__))
        _decorator.refuse_unless_function(function)
        _decorator.warn_of_templates(self._names, function)
        is_async = _decorator.is_async(function)
        if not is_async:
            self._refuse_cancel_on_loss()
        if self._request:
            return _decorator.wrap(function, is_async, lambda *_, **__: self)
        self._named(["name"] if self._kind == "lock_all" else "name")  # Checks the options now.
        return _decorator.wrap(function, is_async, lambda *a, **k: self._named(self._subject(*a, **k)))

    def __reduce__(self) -> tuple[object, ...]:
        fields = (self._client, self._kind, self._subject, self._limit, self._options, self._cancel_on_loss)
        return type(self), fields

    def __repr__(self) -> str:
        return f"<crosslock.{self._kind} {self._subject!r}>"

    def _named(self, subject: object) -> Self:
        return type(self)(self._client, self._kind, subject, self._limit, self._options, self._cancel_on_loss)

    def _refuse_cancel_on_loss(self) -> None:
        if self._cancel_on_loss:
            raise ConfigError(
                "cancel_on_loss needs async code; in sync code use held.check() or held.on_lost()"
            )

    def _begin(self, try_once: bool) -> _native.Operation[Any]:
        if self._request is None:
            raise ConfigError("a lock that is named by a function can only be used as a decorator")
        _process.prepare(self._name)
        return self._request.acquire(try_once)

    def _waits_for_ever(self, try_once: bool) -> bool:
        return bool(not try_once and self._names and self._request and self._request.waits_for_ever)

    def _is_nested_reader(self, try_once: bool) -> bool:
        return self._waits_for_ever(try_once) and _deadlock.is_nested_reader(self, _callers.current())

    def _require(self, held: object) -> object:
        if held is None:
            raise _deadlock.behind_own_writer(self._name)
        return held

    def _acquire(self, try_once: bool, exit: _native.BlockExit | None) -> Any:
        if self._cancel_on_loss:
            self._refuse_cancel_on_loss()
        if self._is_shared and self._is_nested_reader(try_once):
            return self._require(self._acquire(True, exit))
        began = _native.uptime() if _observers.observers else None
        operation, caller, held = self._begin(try_once), _callers.current(), None
        try:
            _process.blocked[operation] = caller, self
            if not (operation.poll() or block(operation, self._name, _deadlock.PAUSE_SECONDS)):
                if self._waits_for_ever(try_once):
                    _deadlock.refuse_blocking(self, operation, caller)
                block(operation, self._name)
            if hold := operation.result():
                held = (HeldAll if self._kind == "lock_all" else Held)(hold)
                self._deliver(held, caller, exit)
            elif exit:
                exit.held = _Skipped(False)
            _process.blocked.pop(operation, None)
            _events.flush()
            if began:
                self._report(began, held, None, exit)
            return held
        except BaseException as error:
            operation.cancel()
            _process.blocked.pop(operation, None)
            _events.flush()
            if began:
                self._report(began, None, error, exit)
            raise

    async def _acquire_async(self, try_once: bool, exit: _native.BlockExit | None) -> Any:
        if self._is_shared and self._is_nested_reader(try_once):
            return self._require(await self._acquire_async(True, exit))
        began = _native.uptime() if _observers.observers else None
        operation, caller, held = self._begin(try_once), _callers.current(), None
        try:
            if not caller.task:
                _callers.require_asyncio(self._name)
            _process.suspended[operation] = caller, self
            if not operation.poll():
                if (caller.holds or caller.outer) and self._waits_for_ever(try_once):
                    await _deadlock.refuse_suspending(self, operation, caller)
                await suspend(operation, self._name)
            if hold := operation.result():
                held = (AsyncHeldAll if self._kind == "lock_all" else AsyncHeld)(hold, self._cancel_on_loss)
                self._deliver(held, caller, exit)
                if exit:
                    held._start_cancel_on_loss()
            elif exit:
                exit.held = _Skipped(True)
            _process.suspended.pop(operation, None)
            _events.flush()
            if began:
                self._report(began, held, None, exit)
            return held
        except BaseException as error:
            operation.cancel()
            _process.suspended.pop(operation, None)
            _events.flush()
            if began:
                self._report(began, None, error, exit)
            raise

    def _deliver(self, held: Any, caller: _callers.Caller, exit: _native.BlockExit | None) -> None:
        hold = held._hold
        slot = _callers.READER if self._is_shared else hold.slot or 1
        held._register(caller, self._names, slot if self._names else None)
        if exit:
            exit.held, exit.hold = held, hold

    def _report(self, began: float, held: Any, error: BaseException | None, exit: object) -> None:
        name, seconds, hold = self._name or "", _native.uptime() - began, held._hold if held else None
        on_release = _observers.report(
            _observers.Wait(name, self._client.label, seconds, hold, error, exit is not None)
        )
        if held:
            held._on_release = on_release

    def _finish(self, held: Any, release: _native.Operation[None] | None, error: BaseException | None) -> Any:
        return (held or self._take_open_hold())._finish(None, release, error)

    def _take_open_hold(self) -> Any:
        """For an `__exit__` by hand: the caller's own newest `__enter__` by hand, else the only one."""
        holds, caller = list(self._open), _callers.current()
        own = [held for held in holds if held._caller is caller]
        if len(holds) > 1 and not own:
            raise RuntimeError(
                "other threads or tasks entered this lock several times, so __exit__ cannot tell which hold "
                "to end; use acquire(), and release the hold that it returns"
            )
        for held in reversed(own or holds):
            if self._open.pop(held, False):
                return held
        raise RuntimeError("this lock has no open block that was entered by hand")

    if TYPE_CHECKING:

        def __exit__(
            self,
            kind: type[BaseException] | None,
            error: BaseException | None,
            trace: TracebackType | None,
            /,
        ) -> None: ...

        async def __aexit__(
            self,
            kind: type[BaseException] | None,
            error: BaseException | None,
            trace: TracebackType | None,
            /,
        ) -> None: ...

    else:
        __exit__ = __aexit__ = _blocks.block_exit(_finish)


def _read_names(names: object) -> tuple[str, ...]:
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        raise ConfigError(f"lock_all takes a list of names, not one {type(names).__name__}")
    checked = []
    # One more than the core accepts, so that it can refuse an iterator that has no end.
    for name in islice(names, _native.MAX_NAMES + 1):
        _native.check_name(name)
        checked.append(name)
    return tuple(checked)
