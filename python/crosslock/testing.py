"""For testing code that takes locks: a rival, a lost lock, a throwaway server and a faulty network.

Under pytest, the fixture `crosslock_client` puts a test's locks on a `memory://` store of its own.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING

from . import _callers, _native
from ._client import Client, default_store
from ._held import Held

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["Proxy", "Server", "hold", "lose"]


def hold(name: str, client: Client | None = None) -> Held:
    """Takes `name` as another process would, until you release the result or leave its `with` block.

    It acts on `client`, or else on the default store. Raises `Unsupported` unless that is `memory://`,
    and `LockTimeout` if the lock is already taken.
    """
    held = Held(_native.hold_as_rival((client or default_store)._prepared(), name))
    held._register(_callers.current())
    return held


def lose(name: str, client: Client | None = None) -> None:
    """Makes the holder of `name` lose it, at once.

    It acts on `client`, or else on the default store. Raises `Unsupported` unless that is `memory://`,
    and `ConfigError` if nobody holds the lock.
    """
    _native.lose((client or default_store)._prepared(), name)


class Proxy:
    """A TCP proxy to `target`, given as `host:port`, that shows what an outage does to your code.

    It runs on a native thread, so a busy interpreter does not hold it up. `with` closes it at the end.
    """

    def __init__(self, target: str) -> None:
        self._proxy = _native.Proxy(target)

    @property
    def port(self) -> int:
        """The port on 127.0.0.1 to connect to. It never changes."""
        return self._proxy.port

    def close(self) -> None:
        """Resets every connection and refuses new ones, as a server that is down does."""
        self._proxy.close()

    def reopen(self) -> None:
        """Accepts connections again after `close`."""
        self._proxy.reopen()

    def freeze(self) -> None:
        """Passes nothing in either direction, not even a disconnection, as a broken network does."""
        self._proxy.freeze()

    def unfreeze(self) -> None:
        """Delivers what was held up since `freeze`, and carries on."""
        self._proxy.unfreeze()

    def _fault(self, command: str) -> int:
        """For crosslock's own suites; the core's `Proxy::fault` lists the commands."""
        return self._proxy.fault(command)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<crosslock.testing.Proxy 127.0.0.1:{self.port}>"


class Server:
    """Starts a real `"zookeeper"` or `"redis"` on a free port of 127.0.0.1, and waits until it serves.

    `settings` are further lines for its configuration file. It is stopped by `stop`, at the end of a `with`
    block, or when this object or the interpreter ends. Raises `StoreError` if it cannot be started.

    Redis needs `redis-server` on `PATH`. ZooKeeper needs `java`, and either Debian's `libzookeeper-java` or
    an unpacked release that `ZOOKEEPER_HOME` points at.
    """

    def __init__(self, kind: str, settings: Mapping[str, str | int] | None = None) -> None:
        self._server = _native.Server(kind, [(name, str(value)) for name, value in (settings or {}).items()])
        weakref.finalize(self, self._server.stop)

    @property
    def url(self) -> str:
        """The URL to give to `connect` or `configure`."""
        return self._server.url

    @property
    def port(self) -> int:
        """The server's port on 127.0.0.1."""
        return self._server.port

    def stop(self) -> None:
        """Ends the server and deletes its data. Later calls do nothing."""
        self._server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<crosslock.testing.Server {self.url}>"
