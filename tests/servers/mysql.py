"""MySQL and MariaDB."""

from __future__ import annotations

import os
from pathlib import Path

from . import tls as certificates
from .base import NAME, Server, Settings
from .host import LOOPBACK, Command, run
from .install import home


class _Family(Server):
    """What the two share. TLS is offered and not required."""

    def __init__(self, *, settings: Settings | None = None, tls: bool = True, host: str = LOOPBACK) -> None:
        super().__init__(settings=settings, tls=tls, host=host)
        self._add_user()

    @property
    def url(self) -> str:
        return f"{self.kind}://{self._authority()}/{NAME}"

    @property
    def socket(self) -> Path:
        return self.folder / "mysql.sock"

    def sql(self, statement: str) -> str:
        """Run SQL and return its rows, a line each, with tabs between the columns."""
        # As root, so that the URL's user still has its first, uncached login ahead of it.
        login = ["--user=root", f"--password={self.password}"]
        route = ["--protocol=socket", f"--socket={self.socket}", f"--database={NAME}"]
        output = ["--batch", "--skip-column-names", "--default-character-set=utf8mb4"]
        command: Command = [self._client(), "--no-defaults", *login, *route, *output]
        return run(command, input=statement, timeout=90)

    def _client(self) -> Path:
        raise NotImplementedError

    def _storage(self) -> list[str]:
        # A server would delete its neighbours' temporary tables from a shared tmpdir.
        folders = [f"--datadir={self.folder / 'data'}", f"--tmpdir={self.folder}"]
        # Only root can reach root's cache folder, so the server cannot change user.
        return ["--no-defaults", *folders, *([] if os.geteuid() else ["--user=root"])]

    def _options(self, own: Settings) -> list[str]:
        settings = {
            "bind_address": ",".join(self._hosts()),
            "port": self.port,
            "socket": self.socket,
            "pid_file": self.folder / "mysql.pid",
            "max_connections": 500,
            "innodb_buffer_pool_size": "32M",
            "secure_file_priv": self.folder,
            **own,
        }
        if self.tls:
            settings["ssl_ca"] = self.ca_file
            settings["ssl_cert"] = self.folder / certificates.CERTIFICATE
            settings["ssl_key"] = self.folder / certificates.KEY
        if not self._provisioned:
            settings["init_file"] = self._write("init.sql", self._accounts())
        self.socket.with_suffix(".sock.lock").unlink(missing_ok=True)
        settings.update(self.settings)
        return [*self._storage(), *(_option(key, value) for key, value in settings.items())]

    def _accounts(self) -> str:
        return (
            f"ALTER USER root@localhost IDENTIFIED BY '{self.password}';\n"
            f"CREATE USER IF NOT EXISTS {NAME}@'%' IDENTIFIED BY '{self.password}';\n"
            f"GRANT ALL ON *.* TO {NAME}@'%' WITH GRANT OPTION;\n"
            f"CREATE DATABASE IF NOT EXISTS {NAME} CHARACTER SET utf8mb4;\n"
        )

    def _probe(self) -> None:
        self.sql("SELECT 1")


def _option(key: str, value: object) -> str:
    if isinstance(value, bool):
        value = "ON" if value else "OFF"
    return f"--{key}" if value is None else f"--{key}={value}"


class MySQL(_Family):
    """MySQL, with its default `caching_sha2_password` logins."""

    kind = "mysql"

    def _client(self) -> Path:
        return home("mysql") / "bin" / "mysql"

    def _create(self) -> None:
        options = [
            "--initialize-insecure",
            "--innodb-redo-log-capacity=16M",
            "--auto-generate-certs=OFF",
        ]
        run([home("mysql") / "bin" / "mysqld", *self._storage(), *options])

    def _configure(self) -> Command:
        own = {"mysqlx": False, "innodb_redo_log_capacity": "16M", "auto_generate_certs": False}
        plain = {} if self.tls else {"tls_version": ""}
        return [home("mysql") / "bin" / "mysqld", *self._options({**own, **plain})]


class MariaDB(_Family):
    """MariaDB, with Debian's default character set."""

    kind = "mariadb"

    def _client(self) -> Path:
        return Path("/usr/bin/mariadb")

    def _create(self) -> None:
        options = ["--auth-root-socket-user=root", "--skip-test-db", "--skip-name-resolve"]
        run(["mariadb-install-db", *self._storage(), *options, "--innodb-log-file-size=16M"])

    def _configure(self) -> Command:
        own = {
            "innodb_log_file_size": "16M",
            "character_set_server": "utf8mb4",
            # Or it would not list its locks.
            "performance_schema": True,
            "performance_schema_instrument": "wait/lock/metadata/sql/mdl=ON",
        }
        return ["/usr/sbin/mariadbd", *self._options(own)]
