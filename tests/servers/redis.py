"""Redis."""

from __future__ import annotations

import os
import secrets
from pathlib import Path

from . import tls as certificates
from .base import Server, Settings
from .host import LOOPBACK, Command, ServerError, run
from .install import home, install


class Redis(Server):
    """Redis. It forgets everything on a restart, unless `appendonly` syncs every write.

    With `tls` its port speaks only TLS. With `auth` the default user has a password.
    With `valkey` the program is Valkey.
    """

    kind = "redis"

    def __init__(
        self,
        *,
        settings: Settings | None = None,
        tls: bool = False,
        host: str = LOOPBACK,
        auth: bool = False,
        appendonly: bool = False,
        valkey: bool = False,
    ) -> None:
        super().__init__(settings=settings, tls=tls, host=host)
        self.password = secrets.token_hex(12) if auth else None
        self._appendonly = appendonly
        self._valkey = valkey

    @property
    def url(self) -> str:
        return f"{'rediss' if self.tls else 'redis'}://{self._authority()}"

    @property
    def socket(self) -> Path:
        return self.folder / "redis.sock"

    def command(self, *words: str) -> str:
        """Run one command and return the reply as `redis-cli` prints it."""
        return self._cli(words, "")

    def commands(self, *lines: str) -> str:
        """Run commands on one connection. They are quoted as at the prompt of `redis-cli`."""
        return self._cli((), "".join(f"{line}\n" for line in lines))

    def _cli(self, words: tuple[str, ...], lines: str) -> str:
        env = {key: value for key, value in os.environ.items() if key != "REDISCLI_AUTH"}
        if self.password:
            env["REDISCLI_AUTH"] = self.password
        return run(["redis-cli", "-e", "-s", self.socket, *words], env=env, input=lines, timeout=90)

    def _create(self) -> None:
        if self._valkey:
            install(["valkey"])

    def _program(self) -> str | Path:
        return home("valkey") / "bin" / "valkey-server" if self._valkey else "redis-server"

    def _configure(self) -> Command:
        settings: dict[str, object] = {
            "bind": " ".join(self._hosts()),
            "port": 0 if self.tls else self.port,
            "unixsocket": self.socket,
            "save": "",
            "appendonly": self._appendonly,
            "appendfsync": "always",
            "requirepass": self.password or "",
        }
        if self.tls:
            settings["tls-port"] = self.port
            settings["tls-cert-file"] = self.folder / certificates.CERTIFICATE
            settings["tls-key-file"] = self.folder / certificates.KEY
            settings["tls-ca-cert-file"] = self.ca_file
            settings["tls-auth-clients"] = False
        lines = (f"{key} {_value(value)}\n" for key, value in {**settings, **self.settings}.items())
        return [self._program(), self._write("redis.conf", "".join(lines))]

    def _probe(self) -> None:
        if (reply := self.command("PING")) != "PONG":
            raise ServerError(reply)


def _value(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value) or '""'
