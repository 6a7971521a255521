"""A real client, with one flaw put into a call that is built on the lock."""

import atexit
import contextlib
import os
from types import SimpleNamespace

import crosslock

FLAWS = {
    "one-slot-too-many",
    "one-slot-only",
    "never-a-slot",
    "keeps-a-part",
    "locks-only-the-first",
    "lease-too-long",
    "lease-too-short",
    "renewal-does-nothing",
    "max-hold-ignored",
    "transaction-on-another-key",
    "child-inherits",
    "child-releases-at-exit",
    "child-cannot-lock",
    # This one is in job.py.
    "job-escapes",
}


class _Altered:
    def __init__(self, real, **changes):
        self.__dict__.update(changes, _real=real)

    def __getattr__(self, name):
        return getattr(self._real, name)


class FlawedClient(_Altered):
    def __init__(self, real, flaw):
        super().__init__(real, _flaw=flaw, _pid=os.getpid())

    def semaphore(self, name, limit, **options):
        if self._flaw == "never-a-slot":
            return SimpleNamespace(acquire_async=_refuse)
        limit = {"one-slot-too-many": limit + 1, "one-slot-only": 1}.get(self._flaw, limit)
        return self._real.semaphore(name, limit, **options)

    def lock_all(self, names, **options):
        async def one_by_one():
            # Sorted, the name that only this client uses is the first. Nothing gives it back after a failure.
            first = await self._real.lock(min(names), **options).acquire_async()
            rest = await self._real.lock_all(sorted(names)[1:], **options).acquire_async()
            await first.release()
            return rest

        if self._flaw == "keeps-a-part":
            return SimpleNamespace(acquire_async=one_by_one)
        return self._real.lock_all(names[:1] if self._flaw == "locks-only-the-first" else names, **options)

    def leases(self, owner, ttl):
        factor = {"lease-too-long": 4, "lease-too-short": 0.5}.get(self._flaw, 1)
        leases = self._real.leases(owner, factor * ttl)
        return _Altered(leases, renew_async=_do_nothing) if self._flaw == "renewal-does-nothing" else leases

    def transaction_lock_async(self, connection, name, timeout):
        name += " too" * (self._flaw == "transaction-on-another-key")
        return self._real.transaction_lock_async(connection, name, timeout)

    def lock(self, name, max_hold=None, **options):
        lock = self._real.lock(
            name, max_hold=None if self._flaw == "max-hold-ignored" else max_hold, **options
        )
        return _Altered(lock, acquire=lambda: self._acquire(lock, name))

    def _acquire(self, lock, name):
        if os.getpid() != self._pid and self._flaw == "child-cannot-lock":
            raise crosslock.LockTimeout("busy")
        held = lock.acquire()
        if os.getpid() == self._pid and self._flaw == "child-releases-at-exit":
            # Only a child exits normally.
            atexit.unregister(self._free)
            atexit.register(self._free, name)
        return _ValidInChild(held) if self._flaw == "child-inherits" else held

    def _free(self, name):
        with contextlib.suppress(crosslock.StoreError):
            self._real.force_release(name)


class _ValidInChild(_Altered):
    def __init__(self, real):
        super().__init__(real, _pid=os.getpid())

    @property
    def lost(self):
        return os.getpid() == self._pid and self._real.lost


async def _refuse():
    raise crosslock.LockTimeout("busy")


async def _do_nothing(_name):
    pass
