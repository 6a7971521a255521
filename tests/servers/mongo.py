"""MongoDB, as a replica set of one member or of three."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from . import mongo_wire
from . import tls as certificates
from .base import NAME, Server, Settings, connect
from .cluster import Cluster, until
from .host import Command, ServerError
from .install import home

if TYPE_CHECKING:
    from pymongo import MongoClient

REPLICA_SET = "rs0"

_ADMIN = "admin"
_UNAUTHORIZED, _USER_EXISTS = 13, 51003


class Mongo(Server):
    """A replica set of one, which takes fail points. With `tls` its port speaks only TLS.

    The URL's user may only read and write the database `crosslock`, and `admin` has the same password.
    `settings` are command-line options, with True for a flag, or parameters as `setParameter.NAME`.
    """

    kind = "mongodb"

    def __init__(self, *, settings: Settings | None = None, tls: bool = False) -> None:
        super().__init__(settings=settings, tls=tls)
        self._add_user()
        self._members = [self]
        self._set_settings: dict[str, int] = {}

    @property
    def url(self) -> str:
        return f"mongodb://{self._authority()}/{NAME}?directConnection=true"

    @property
    def admin_url(self) -> str:
        """The URL for a user with every right."""
        return (
            f"mongodb://{_ADMIN}:{self.password}@{self.address}/{NAME}?directConnection=true&authSource=admin"
        )

    def client(self) -> MongoClient[Any]:
        """pymongo's client of this member, as the administrator. Close it, or use it in a `with`."""
        from pymongo import MongoClient

        options: dict[str, Any] = {"tlsCAFile": str(self.ca_file), "tls": True} if self.tls else {}
        return MongoClient(self.admin_url, **options)

    def command(self, body: Mapping[str, Any], database: str = "admin") -> Any:
        """Run a command, such as `configureFailPoint`, as the administrator."""
        return self._command(body, database)

    def hello(self) -> Any:
        """What this member believes about itself and its set."""
        with connect(self, timeout=1) as connection:
            return mongo_wire.command(connection, "admin", {"hello": 1})

    def wait(self) -> None:
        super().wait()
        self._until(self._has_joined)

    def _command(self, body: Mapping[str, Any], database: str, *tolerated: int, log_in: bool = True) -> Any:
        with connect(self, timeout=30) as connection:
            if log_in:
                mongo_wire.log_in(connection, _ADMIN, str(self.password))
            return mongo_wire.command(connection, database, body, *tolerated)

    def _create(self) -> None:
        (self.folder / "data").mkdir()

    def _configure(self) -> Command:
        settings: dict[str, object] = {
            "dbpath": self.folder / "data",
            "bind_ip": self.host,
            "port": self.port,
            "nounixsocket": True,
            "replSet": REPLICA_SET,
            # The members' secret, which also makes clients log in.
            "keyFile": self._write("members.key", str(self.password)),
            "quiet": True,
            "oplogSize": 128,
            "wiredTigerCacheSizeGB": 0.25,
            # The fault runs rewrite the addresses in replies.
            "networkMessageCompressors": "disabled",
            "setParameter.enableTestCommands": 1,
            "setParameter.diagnosticDataCollectionEnabled": "false",
            # The least, because an unoptimised client is slow to log in.
            "setParameter.scramSHA256IterationCount": 5000,
            # Or a secondary would take 15 s to stop.
            "setParameter.shutdownTimeoutMillisForSignaledShutdown": 100,
        }
        if self.tls:
            settings["tlsMode"] = "requireTLS"
            settings["tlsCertificateKeyFile"] = self.folder / certificates.KEY_AND_CERTIFICATE
            settings["tlsCAFile"] = self.ca_file
            settings["tlsAllowConnectionsWithoutCertificates"] = True
        command = [str(home("mongodb") / "bin" / "mongod")]
        for key, value in {**settings, **self.settings}.items():
            if key.startswith("setParameter."):
                text = str(value).lower() if isinstance(value, bool) else value
                command += ["--setParameter", f"{key.partition('.')[2]}={text}"]
            elif value is not False:
                command += [f"--{key}"] if value is True else [f"--{key}", str(value)]
        return command

    def _probe(self) -> None:
        self.hello()

    def _provision(self) -> None:
        if self is not self._members[0]:
            return
        # Until there is a user, a client on loopback may do these two things without logging in.
        if "setName" not in self.hello():
            members = [{"_id": number, "host": node.address} for number, node in enumerate(self._members)]
            config = {"_id": REPLICA_SET, "members": members, "settings": self._set_settings}
            self._command({"replSetInitiate": config}, "admin", log_in=False)
        primary = next((node for node in self._members if node.hello()["isWritablePrimary"]), None)
        if primary is None:
            raise ServerError("there is no primary yet")
        admin = {"createUser": _ADMIN, "pwd": self.password, "roles": ["root"]}
        primary._command(admin, "admin", _UNAUTHORIZED, log_in=False)
        user = {"createUser": self.user, "pwd": self.password, "roles": ["readWrite"]}
        primary._command(user, NAME, _USER_EXISTS)

    def _has_joined(self) -> None:
        hello = self.hello()
        if not (
            hello["isWritablePrimary"]
            or (hello.get("secondary") and hello.get("primary") not in (None, self.address))
        ):
            raise ServerError("it is neither the primary nor a secondary that knows one")


class MongoReplicaSet(Cluster[Mongo]):
    """Three members on 127.0.0.1, which replace a primary that is silent for `election_timeout` seconds."""

    def __init__(
        self, *, settings: Settings | None = None, tls: bool = False, election_timeout: float = 2
    ) -> None:
        super().__init__([Mongo(settings=settings, tls=tls) for _ in range(3)])
        timeout = round(election_timeout * 1000)
        for node in self.nodes:
            node._members = self.nodes
            node._set_settings = {"electionTimeoutMillis": timeout, "heartbeatIntervalMillis": timeout // 4}

    @property
    def url(self) -> str:
        return super().url.replace("directConnection=true", f"replicaSet={REPLICA_SET}")

    def primary(self, other_than: Mongo | None = None) -> Mongo:
        """The member that takes writes, once an election has ended. `other_than` is not asked."""

        def look() -> Mongo | None:
            primaries = []
            for node in self.nodes:
                with contextlib.suppress(OSError, ServerError):
                    primaries += [node] * (node is not other_than and node.hello()["isWritablePrimary"])
            # One that was frozen may not have heard of its successor yet.
            return primaries[0] if len(primaries) == 1 else None

        return until("the replica set to have a primary", look)

    def step_down(self) -> Mongo:
        """Have the primary give way, and return its successor."""
        old = self.primary()
        old.command({"replSetStepDown": 60, "secondaryCatchUpPeriodSecs": 20})
        new = self.primary(other_than=old)
        # It may stand again, which the next fault may need.
        old.command({"replSetFreeze": 0})
        return new
