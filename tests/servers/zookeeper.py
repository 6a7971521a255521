"""ZooKeeper, alone or as an ensemble."""

from __future__ import annotations

import contextlib
import socket
import struct
import time

from . import jvm
from . import tls as certificates
from .base import Server, Settings, connect
from .cluster import HOSTS, Cluster
from .host import Command, ServerError, receive

BASE = "/base"

# Debian's zookeeper.jar names its dependencies, except for the parts of Netty that TLS needs.
_JARS = ("slf4j-simple", "zookeeper", "netty-codec", "netty-resolver")
_CLASSPATH = ":".join(f"/usr/share/java/{name}.jar" for name in _JARS)
_CREATE, _CLOSE = 1, -11
_NODE_EXISTS = -110
_ALL_PERMISSIONS = 31


class ZooKeeper(Server):
    """ZooKeeper, with the node `/base` created. With `tls` its port speaks only TLS.

    A setting that starts with `znode.` or `zookeeper.` becomes a Java system property.
    """

    kind = "zookeeper"

    @property
    def url(self) -> str:
        return f"zookeeper://{self.address}{BASE}"

    def command(self, word: str) -> str:
        """Send a four-letter command, such as `mntr`, `wchs` or `cons`."""
        with connect(self, timeout=3) as connection:
            connection.sendall(word.encode())
            return b"".join(iter(lambda: connection.recv(65536), b"")).decode()

    def _configure(self) -> Command:
        port = "secureClientPort" if self.tls else "clientPort"
        settings: dict[str, object] = {
            port: self.port,
            f"{port}Address": self.host,
            "dataDir": self.folder,
            # Short ticks make for quick elections, and let a session last as little as 1 s.
            "tickTime": 500,
            "maxSessionTimeout": 60_000,
            "initLimit": 40,
            "syncLimit": 10,
            "maxClientCnxns": 0,
            "preAllocSize": 4096,
            "admin.enableServer": False,
            "4lw.commands.whitelist": "*",
            "znode.container.checkIntervalMs": 1000,
        }
        if self.tls:
            settings["serverCnxnFactory"] = "org.apache.zookeeper.server.NettyServerCnxnFactory"
            settings["ssl.keyStore.location"] = self.folder / certificates.KEY_AND_CERTIFICATE
            settings["ssl.trustStore.location"] = self.ca_file
            settings["ssl.clientAuth"] = "none"
        lines, properties = [], []
        for key, value in {**settings, **self.settings}.items():
            pair = f"{key}={str(value).lower() if isinstance(value, bool) else value}"
            if key.startswith(("znode.", "zookeeper.")):
                properties.append(f"-D{pair}")
            else:
                lines.append(f"{pair}\n")
        main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
        config = self._write("zoo.cfg", "".join(lines))
        return [*jvm.command("512m"), *properties, "-cp", _CLASSPATH, main, config]

    def _probe(self) -> None:
        if "Mode: " not in (reply := self.command("srvr")):
            raise ServerError(reply)

    def _provision(self) -> None:
        with connect(self) as connection:
            _exchange(connection, struct.pack(">iqiq", 0, 0, 10_000, 0) + _sized(bytes(16)))
            acl = struct.pack(">ii", 1, _ALL_PERMISSIONS) + _sized(b"world") + _sized(b"anyone")
            node = _sized(BASE.encode()) + _sized(b"") + acl + struct.pack(">i", 0)
            reply = _exchange(connection, struct.pack(">ii", 1, _CREATE) + node)
            _exchange(connection, struct.pack(">ii", 2, _CLOSE))
        _, _, code = struct.unpack_from(">iqi", reply)
        if code not in (0, _NODE_EXISTS):
            raise ServerError(f"creating {BASE} gave error {code}")


class ZooKeeperCluster(Cluster[ZooKeeper]):
    """An ensemble of three, on 127.0.0.1 to 127.0.0.3."""

    def __init__(self, *, settings: Settings | None = None, tls: bool = False) -> None:
        super().__init__([ZooKeeper(settings=settings, tls=tls, host=host) for host in HOSTS])
        members = {}
        for number, node in enumerate(self.nodes, 1):
            (node.folder / "myid").write_text(f"{number}\n")
            members[f"server.{number}"] = f"{node.host}:{node._claim_port()}:{node._claim_port()}"
        for node in self.nodes:
            node.settings.update(members)

    def leader(self, other_than: ZooKeeper | None = None) -> ZooKeeper:
        """The node that leads, once an election has ended. `other_than` is not asked."""
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            for node in self.nodes:
                with contextlib.suppress(OSError):
                    if node is not other_than and "Mode: leader" in node.command("srvr"):
                        return node
            time.sleep(0.1)
        raise ServerError("the ensemble has no leader")


def _sized(data: bytes) -> bytes:
    return struct.pack(">i", len(data)) + data


def _exchange(connection: socket.socket, request: bytes) -> bytes:
    connection.sendall(_sized(request))
    return receive(connection, int.from_bytes(receive(connection, 4), "big"))
