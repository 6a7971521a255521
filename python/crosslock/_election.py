"""Calls an election's `lead`, on a thread or as a task."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from types import CoroutineType
from typing import TYPE_CHECKING, Any, NoReturn

from . import _callers, _decorator, _events, _listeners, _native, _process
from ._errors import ConfigError
from ._held import AsyncHeld, Held
from ._holder import Holder, from_fields
from ._waiting import wait, wait_async

if TYPE_CHECKING:
    from asyncio import Task

    from typing_extensions import Self

# A loop keeps only weak references to its tasks.
_tasks: set[Task[None]] = set()


class Election:
    """One instance's candidacy, as made by `elect`. It stands until it is closed, as by a `with` block.

    A *term* is one hold of the lock. When `lead` ends or the lock is lost, the instance gives the lock back
    and stands again. It never runs two terms at once.
    """

    def __init__(
        self,
        client: _native.Client,
        name: str,
        lead: Callable[[Any], object] | None,
        options: tuple[object, ...],
    ) -> None:
        if lead is not None and (not callable(lead) or _decorator.is_generator(lead)):
            raise ConfigError(
                "lead must be a function or a coroutine function, and not a generator", name=name
            )
        self._name = name
        self._election = _native.Election(client, name, options, lead is not None)
        # The thread of `lead`, which cannot wait for it to end.
        self._thread: int | None = None
        if lead is not None:
            self._start(lead)
        _process.elections.add(self._election)

    @property
    def is_leader(self) -> bool:
        """Whether this instance leads. Like `Held.lost`, it is right straight after a pause."""
        return self._election.is_leader

    def leader(self) -> Holder | None:
        """Asks the store who leads."""
        fields = wait(self._election.leader(), self._name)
        return fields and from_fields(fields)

    async def leader_async(self) -> Holder | None:
        """`leader` for asyncio."""
        fields = await wait_async(self._election.leader(), self._name)
        return fields and from_fields(fields)

    def resign(self) -> None:
        """Ends this instance's term, if it leads, and stands again once others have had time to win.

        The hold counts as lost at once. The lock is given back when `lead` has ended, or after `ttl`, and
        this waits up to 2 s for that.
        """
        self._wait_unless_leading(self._election.resign())

    async def resign_async(self) -> None:
        """`resign` for asyncio."""
        await wait_async(self._election.resign(), self._name)

    def close(self) -> None:
        """Resigns, stands no more, and waits until the lock has been given back."""
        self._wait_unless_leading(self._close())

    async def close_async(self) -> None:
        """`close` for asyncio."""
        await wait_async(self._close(), self._name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close_async()

    def __getstate__(self) -> NoReturn:
        raise TypeError("cannot pickle or copy an election; call elect in each process")

    def __repr__(self) -> str:
        return f"<crosslock.Election {self._name!r} is_leader={self.is_leader}>"

    def _close(self) -> _native.Operation[None]:
        _process.elections.discard(self._election)
        return self._election.close()

    def _wait_unless_leading(self, operation: _native.Operation[None]) -> None:
        if self._thread != threading.get_ident():
            wait(operation, self._name)

    def _start(self, lead: Callable[[Any], Any]) -> None:
        if not _decorator.is_async(lead):
            _listeners.start_thread(self._name, self._serve, lead)
        elif loop := _callers.running_loop():
            self._thread = threading.get_ident()
            _tasks.add(task := loop.create_task(self._serve_async(lead)))
            task.add_done_callback(_tasks.discard)
            task.add_done_callback(lambda _: self._close())
        else:
            import asyncio

            _listeners.start_thread(self._name, lambda: asyncio.run(self._serve_async(lead)))

    def _serve(self, lead: Callable[[Held], object]) -> None:
        self._thread = threading.get_ident()
        try:
            while hold := wait(self._election.next_term(), self._name):
                try:
                    if isinstance(result := lead(Held(hold)), CoroutineType):
                        result.close()
                        raise ConfigError("lead returned a coroutine; pass the `async def` itself")
                    self._end_term(hold, None)
                except Exception as error:
                    self._end_term(hold, error)
        finally:
            self._election.end_term(False)
            self._close()

    async def _serve_async(self, lead: Callable[[AsyncHeld], Any]) -> None:
        import asyncio

        async def call(held: AsyncHeld) -> None:
            await lead(held)

        def end_term(hold: _native.Hold, term: Task[None]) -> None:
            self._end_term(hold, None if term.cancelled() else term.exception())

        self._thread = threading.get_ident()
        while hold := await wait_async(self._election.next_term(), self._name):
            term = asyncio.create_task(call(held := AsyncHeld(hold)))
            term.add_done_callback(functools.partial(end_term, hold))
            held.on_lost(term.cancel)
            try:
                await asyncio.wait([term])
            finally:
                term.cancel()

    def _end_term(self, hold: _native.Hold, error: BaseException | None) -> None:
        # An error after the end of the term is only how `lead` has stopped.
        has_failed = error is not None and not hold.lost
        self._election.end_term(has_failed)
        if has_failed:
            _events.logger.error("the leader of %r failed", self._name, exc_info=error)
