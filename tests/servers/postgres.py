"""Postgres, and its standbys."""

from __future__ import annotations

import os
import signal
from pathlib import Path
from typing import Any

from . import tls as certificates
from .base import NAME, Server, Settings, share_certificate
from .host import LOOPBACK, Command, ServerError, run


def program(name: str) -> Path:
    """One of the newest installed Postgres's programs, which Debian keeps off PATH."""
    found = list(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    if not found:
        raise ServerError(f"{name} is not installed")
    return max(found, key=lambda path: float(path.parent.parent.name))


def psql(url: str, statement: str) -> str:
    """Run SQL and return its rows, a line each, with tabs between the columns."""
    options = ["-XAtqw", "--field-separator=\t", "--set=ON_ERROR_STOP=1"]
    return run([program("psql"), *options, url], input=statement, env=_environment(), timeout=90)


def _environment() -> dict[str, str]:
    # Tests set PGHOST and the like for crosslock, not for these tools.
    return {key: value for key, value in os.environ.items() if not key.startswith("PG")}


class Postgres(Server):
    """Postgres with its default durability. TLS is offered and not required."""

    kind = "postgres"
    account = "postgres"
    stop_signal = signal.SIGINT

    def __init__(self, *, settings: Settings | None = None, tls: bool = True, host: str = LOOPBACK) -> None:
        super().__init__(settings=settings, tls=tls, host=host)
        self._add_user()

    @property
    def url(self) -> str:
        return f"postgres://{self._authority()}/{NAME}"

    @property
    def socket(self) -> Path:
        """The socket file. Clients take its folder as their host."""
        return self.folder / f".s.PGSQL.{self.port}"

    def sql(self, statement: str) -> str:
        """Run SQL as the administrator; see `psql`."""
        return psql(self.url, statement)

    def standby(
        self, *, synchronous: bool = False, settings: Settings | None = None, group: int | None = None
    ) -> Standby:
        """Start a streaming standby, which is closed along with this server."""
        standby = Standby(self, settings={**self.settings, **(settings or {})})
        standby.group = group
        self._claims.enter_context(standby)
        if synchronous:
            self.sql(f"ALTER SYSTEM SET synchronous_standby_names = '\"{standby.name}\"'")
            self.sql("SELECT pg_reload_conf()")
        wanted = "streaming\tsync" if synchronous else "streaming\tasync"
        query = "SELECT state, sync_state FROM pg_stat_replication WHERE application_name = "

        def streaming() -> None:
            if (state := self.sql(f"{query}'{standby.name}'")) != wanted:
                raise ServerError(f"replication is at {state!r}")

        standby._until(streaming)
        return standby

    def _tool(self, name: str, *arguments: str | Path) -> None:
        options: dict[str, Any] = {"env": _environment(), **self._identity()}
        run([program(name), "--pgdata", self.folder / "data", "--no-sync", *arguments], **options)

    def _create(self) -> None:
        password = self._write("password", f"{self.password}\n")
        # SCRAM costs a debug build a fifth of a second per login. Users that tests create still get it.
        login = [f"--username={NAME}", f"--pwfile={password}", "--auth=md5"]
        self._tool("initdb", *login, "--encoding=UTF8", "--locale=C.UTF-8")

    def _configure(self) -> Command:
        settings = {
            "listen_addresses": ",".join(self._hosts()),
            "port": self.port,
            "unix_socket_directories": self.folder,
            "max_connections": 500,
            "shared_buffers": "32MB",
            # In the data folder, so that SIGKILL leaves nothing in /dev/shm.
            "dynamic_shared_memory_type": "mmap",
            "ssl": self.tls,
            "ssl_cert_file": self.folder / certificates.CERTIFICATE,
            "ssl_key_file": self.folder / certificates.KEY,
            **self.settings,
        }
        # A file rather than options, which ALTER SYSTEM could not override.
        lines = ("{} = '{}'\n".format(k, str(v).replace("'", "''")) for k, v in settings.items())
        self._write("data/postgresql.conf", "".join(lines))
        # After a kill, the old server may not have been reaped yet.
        (self.folder / "data" / "postmaster.pid").unlink(missing_ok=True)
        self.socket.with_name(f"{self.socket.name}.lock").unlink(missing_ok=True)
        return [program("postgres"), "-D", self.folder / "data"]

    def _maintenance(self, statement: str) -> str:
        return psql(f"postgres://{self._authority()}/postgres", statement)

    def _probe(self) -> None:
        self._maintenance("SELECT 1")

    def _provision(self) -> None:
        if not self._maintenance(f"SELECT 1 FROM pg_database WHERE datname = '{NAME}'"):
            self._maintenance(f"CREATE DATABASE {NAME}")


class Standby(Postgres):
    """A hot standby, with its primary's users and certificate. See `Postgres.standby`."""

    def __init__(self, primary: Postgres, *, settings: Settings) -> None:
        super().__init__(settings=settings, tls=primary.tls, host=primary.host)
        self.password = primary.password
        self.name = f"standby{self.port}"
        self._source = f"{primary.url}?application_name={self.name}"
        if primary.tls:
            share_certificate(primary, self)

    def promote(self) -> None:
        """Make it a primary, and wait until it takes writes."""
        if self.sql("SELECT pg_promote()") != "t":
            raise self._failure("was not promoted")

    def _create(self) -> None:
        self._tool("pg_basebackup", "--dbname", self._source, "-R", "--checkpoint=fast")
        # Inherited, this would block every commit after a promotion.
        with (self.folder / "data" / "postgresql.auto.conf").open("a") as config:
            config.write("synchronous_standby_names = ''\n")
