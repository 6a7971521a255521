"""What every kind of server has in common: a folder, a port and a life cycle."""

from __future__ import annotations

import contextlib
import os
import pwd
import secrets
import shutil
import signal
import socket
import ssl
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from . import process
from . import tls as certificates
from .host import LOOPBACK, Command, ServerError, claim_port, has_ipv6, state_dir, tail
from .install import install

if TYPE_CHECKING:
    from typing_extensions import Self

Settings = Mapping[str, Any]

# The name of the administrator, and of the database or keyspace.
NAME = "crosslock"
# Marks a folder as a server's, so that nothing else is ever deleted.
MARKER = ".crosslock-server"
# Lists the files that a server leaves outside its folder.
LITTER = "litter"
# Generous, because several Java servers may be starting on a busy machine.
START_TIMEOUT = 240.0


class Startable:
    """`with` starts it, and closes it afterwards, also if the start fails."""

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def url(self) -> str:
        """The URL to give to crosslock."""
        raise NotImplementedError

    @property
    def folders(self) -> list[Path]:
        """The folder of each of its processes."""
        raise NotImplementedError

    def start(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class Server(Startable):
    """A throwaway server. `with` starts it, and afterwards stops it and deletes its data.

    `settings` are in the server's own terms and override the defaults. They are read at each
    start, so a test may change `server.settings` while the server is down.
    """

    kind: ClassVar[str]
    stop_signal: ClassVar[signal.Signals] = signal.SIGTERM
    # The account to use in place of root, for servers that refuse it.
    account: ClassVar[str | None] = None

    def __init__(self, *, settings: Settings | None = None, tls: bool = False, host: str = LOOPBACK) -> None:
        self.settings = dict(settings or {})
        self.tls = tls
        self.host = host
        self.user: str | None = None
        self.password: str | None = None
        # A group id to run under, by which a firewall can tell its packets from those of other servers.
        self.group: int | None = None
        self._claims = contextlib.ExitStack()
        self.port = self._claim_port()
        self.folder = Path(tempfile.mkdtemp(prefix=f"{self.kind}-", dir=state_dir()))
        self.folder.chmod(0o755)
        (self.folder / MARKER).touch()
        self._created = False
        self._provisioned = False

    @property
    def address(self) -> str:
        """`host:port`, as it stands in a URL."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def folders(self) -> list[Path]:
        return [self.folder]

    @property
    def ca_file(self) -> Path | None:
        """The authority that signed the server's certificate, with `tls`."""
        return self.folder / certificates.CA if self.tls else None

    @property
    def socket(self) -> Path | None:
        """The Unix socket, on servers that have one."""
        return None

    @property
    def pid(self) -> int | None:
        """The process id, while the server runs."""
        return process.find(self.folder)

    def log(self) -> str:
        """All that the server has logged."""
        path = self.folder / process.LOG
        return path.read_text(errors="replace") if path.exists() else ""

    def start(self) -> None:
        """Start, on the same port and data as before, and wait until it serves."""
        self.launch()
        self.wait()

    def launch(self) -> None:
        """Start without waiting, as a cluster's node must while it lacks a quorum."""
        if self.pid is not None:
            return
        if not self._created:
            install([self.kind])
            if self.tls and not (self.folder / certificates.CA).exists():
                certificates.issue(self.folder)
            self._hand_over(self.folder, *self.folder.iterdir())
            self._create()
            self._created = True
        group = {"group": self.group} if self.group else {}
        process.spawn(self.folder, self._configure(), **self._identity() | group)

    def wait(self) -> None:
        """Wait until the server answers a real request."""
        self._until(self._probe)
        if not self._provisioned:
            self._until(self._provision)
            self._provisioned = True

    def stop(self) -> None:
        """Shut down cleanly, and keep the data."""
        process.stop(self.folder, self.stop_signal, patience=60)

    def kill(self) -> None:
        """SIGKILL every process of the server, and keep the data."""
        process.kill(self.folder)

    def freeze(self) -> None:
        """SIGSTOP every process of the server: connections stay open and go silent."""
        process.send(self.folder, signal.SIGSTOP)

    def thaw(self) -> None:
        """Undo `freeze`."""
        process.send(self.folder, signal.SIGCONT)

    def close(self) -> None:
        """End the server and delete its data."""
        remove(self.folder)
        self._claims.close()

    def _create(self) -> None:
        """Make the data folder, before the first start."""

    def _configure(self) -> Command:
        """Write the configuration, and return the command that starts the server."""
        raise NotImplementedError

    def _probe(self) -> None:
        """Raise `ServerError` or `OSError` unless the server is serving."""
        raise NotImplementedError

    def _provision(self) -> None:
        """Create what the URL names, after the first start. It is retried if it fails."""

    def _until(self, attempt: Callable[[], object]) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        pause = 0.02
        while True:
            try:
                attempt()
            except (ServerError, OSError) as error:
                if self.pid is None:
                    raise self._failure("exited") from None
                if time.monotonic() > deadline:
                    raise self._failure(f"is not serving ({error})") from None
                time.sleep(pause)
                pause = min(pause * 1.5, 0.25)
            else:
                return

    def _failure(self, what: str) -> ServerError:
        return ServerError(f"{self.kind} {what}; its log ends:\n{tail(self.log())}")

    def _claim_port(self) -> int:
        return claim_port(self._claims, self.host)

    def _add_user(self) -> None:
        self.user, self.password = NAME, secrets.token_hex(12)

    def _authority(self) -> str:
        login = f"{self.user or ''}:{self.password}@" if self.password else ""
        return login + self.address

    def _hosts(self) -> list[str]:
        """Where to listen, for servers that can take both address families at once."""
        return [self.host, "::1"] if self.host == LOOPBACK and has_ipv6() else [self.host]

    def _write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.touch(0o600)
        path.write_text(text)
        self._hand_over(path)
        return path

    def _identity(self) -> dict[str, Any]:
        """The options that make `subprocess` run a command under the server's account."""
        if os.geteuid() or self.account is None:
            return {}
        entry = pwd.getpwnam(self.account)
        return {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": []}

    def _hand_over(self, *paths: Path) -> None:
        if identity := self._identity():
            for path in paths:
                os.chown(path, identity["user"], identity["group"])


def connect(server: Server, timeout: float = 10) -> socket.socket:
    """Open a connection to `server`, with verified TLS if it has TLS."""
    connection = socket.create_connection((server.host, server.port), timeout)
    if not server.tls:
        return connection
    context = ssl.create_default_context(cafile=server.ca_file)
    context.load_cert_chain(server.folder / certificates.KEY_AND_CERTIFICATE)
    return context.wrap_socket(connection, server_hostname=server.host)


def flags(settings: Settings) -> list[str]:
    """`settings` as the options of a Go program."""
    return [
        f"--{key}={str(value).lower() if isinstance(value, bool) else value}"
        for key, value in settings.items()
    ]


def share_certificate(source: Server, target: Server) -> None:
    """Have `target`, not yet started, use the certificate and authority of `source`."""
    if not (source.folder / certificates.CA).exists():
        certificates.issue(source.folder)
    for name in certificates.FILES:
        shutil.copy(source.folder / name, target.folder)


def remove(folder: Path) -> None:
    """End the server recorded in `folder`, and delete the folder."""
    if (folder / "data" / "postmaster.pid").exists():
        # Killed outright, Postgres would leave its shared memory behind.
        process.stop(folder, signal.SIGQUIT, patience=10)
    process.kill(folder)
    with contextlib.suppress(FileNotFoundError):
        for path in (folder / LITTER).read_text().splitlines():
            Path(path).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
