"""Apache Cassandra, alone or as a ring, run straight from its jars."""

from __future__ import annotations

import json
from functools import partial
from typing import Any

from . import cql, jvm
from . import tls as certificates
from .base import NAME, Server, Settings, connect
from .cluster import HOSTS, Cluster
from .host import LOOPBACK, Command, ServerError
from .install import home

_FIRST_LOGIN = ("cassandra", "cassandra")

# The parts of the JDK that Cassandra reaches into, by module.
_OPENED = {
    "java.base": """java.io java.lang java.lang.module java.lang.ref java.lang.reflect java.math
        java.net java.nio java.util java.util.concurrent java.util.concurrent.atomic
        jdk.internal.loader jdk.internal.math jdk.internal.misc jdk.internal.module
        jdk.internal.ref jdk.internal.reflect jdk.internal.util sun.nio.ch""",
    "java.management.rmi": "com.sun.jmx.remote.internal.rmi",
    "java.rmi": "sun.rmi.registry sun.rmi.server",
    "java.sql": "java.sql",
    "jdk.management": "com.sun.management.internal",
}

_PROPERTIES = {
    "cassandra-foreground": "yes",
    "cassandra.skip_wait_for_gossip_to_settle": 0,
    "cassandra.ring_delay_ms": 1000,
    "cassandra.superuser_setup_delay_ms": 0,
    "cassandra.auth_bcrypt_gensalt_log2_rounds": 4,
    "io.netty.tryReflectionSetAccessible": "true",
    "jdk.attach.allowAttachSelf": "true",
}

_SMALL = {
    "concurrent_reads": 8,
    "concurrent_writes": 32,
    "concurrent_counter_writes": 2,
    "concurrent_compactors": 1,
    "memtable_heap_space": "128MiB",
    "file_cache_size": "32MiB",
    "networking_cache_size": "32MiB",
    "key_cache_size": "8MiB",
    "counter_cache_size": "0MiB",
    "commitlog_segment_size": "8MiB",
    "commitlog_total_space": "128MiB",
    "auto_snapshot": False,
}

_LOGBACK = """<configuration>
  <appender name="out" class="ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%d{HH:mm:ss.SSS} %level %logger{0} %msg%n%ex{5}</pattern></encoder>
  </appender>
  <root level="INFO"><appender-ref ref="out"/></root>
</configuration>
"""


class Cassandra(Server):
    """Cassandra, with a keyspace created. `settings` go into cassandra.yaml.

    With `tls` its port speaks only TLS. With `auth` it checks passwords and permissions.
    """

    kind = "cassandra"

    def __init__(
        self,
        *,
        settings: Settings | None = None,
        tls: bool = False,
        host: str = LOOPBACK,
        auth: bool = False,
    ) -> None:
        super().__init__(settings=settings, tls=tls, host=host)
        if auth:
            self._add_user()
        self._storage_port = self._claim_port()
        self._ring = [self]

    @property
    def url(self) -> str:
        return f"cassandra://{self._authority()}/{NAME}"

    def cql(self, statement: str) -> None:
        """Run one statement as an administrator, discarding any rows.

        A schema change returns once it has reached every node that is running.
        """
        if self._execute(statement, cql.QUORUM).startswith(cql.SCHEMA_CHANGE):
            self._until(self._agree)

    def _agree(self) -> None:
        query = "SELECT schema_version FROM system.local"
        if len({node._execute(query, cql.ONE) for node in self._ring if node.pid}) > 1:
            raise ServerError("the nodes disagree on the schema")

    def _execute(self, statement: str, consistency: int) -> bytes:
        login = (NAME, self.password or "") if self._provisioned else _FIRST_LOGIN
        with connect(self, timeout=60) as connection:
            return cql.execute(connection, login, statement, consistency)

    def _yaml(self) -> dict[str, Any]:
        seeds = ",".join(node.address.rpartition(":")[0] for node in self._ring)
        settings = {
            **_SMALL,
            "cluster_name": self._ring[0].folder.name,
            "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
            "endpoint_snitch": "SimpleSnitch",
            "seed_provider": [
                {
                    "class_name": "org.apache.cassandra.locator.SimpleSeedProvider",
                    "parameters": [{"seeds": seeds}],
                }
            ],
            # Fixed tokens let the nodes of a new ring start all at once.
            "auto_bootstrap": False,
            "num_tokens": 1,
            "initial_token": str(self._ring.index(self) * 2**64 // len(self._ring) - 2**62 - 1),
            "listen_address": self.host,
            "rpc_address": self.host,
            "storage_port": self._storage_port,
            "native_transport_port": self.port,
            # The default, periodic, loses acknowledged writes when the server is killed.
            "commitlog_sync": "batch",
            "crypto_provider": [{"class_name": "org.apache.cassandra.security.JREProvider"}],
        }
        if self.password:
            settings["authenticator"] = "PasswordAuthenticator"
            settings["authorizer"] = "CassandraAuthorizer"
        if self.tls:
            factory = "org.apache.cassandra.security.PEMBasedSslContextFactory"
            settings["client_encryption_options"] = {
                "enabled": True,
                "optional": False,
                "ssl_context_factory": {"class_name": factory},
                "keystore": str(self.folder / certificates.KEY_AND_CERTIFICATE),
                "truststore": str(self.ca_file),
            }
        return {**settings, **self.settings}

    def _configure(self) -> Command:
        jars = home("cassandra") / "lib"
        (self.folder / "triggers").mkdir(exist_ok=True)
        properties = {
            **_PROPERTIES,
            # JSON is also YAML.
            "cassandra.config": self._write("cassandra.yaml", json.dumps(self._yaml())).as_uri(),
            "cassandra.storagedir": self.folder / "data",
            "cassandra.triggers_dir": self.folder / "triggers",
            "cassandra.system_auth.default_rf": len(self._ring),
            "logback.configurationFile": self._write("logback.xml", _LOGBACK),
            # Native libraries are unpacked here, and a kill would leave them behind.
            "java.io.tmpdir": self.folder,
        }
        return [
            *jvm.command("768m"),
            f"-javaagent:{next(jars.glob('jamm-*.jar'))}",
            *(
                f"--add-opens={module}/{package}=ALL-UNNAMED"
                for module, packages in _OPENED.items()
                for package in packages.split()
            ),
            *(f"-D{key}={value}" for key, value in properties.items()),
            f"--class-path={jars}/*",
            "org.apache.cassandra.service.CassandraDaemon",
        ]

    def _probe(self) -> None:
        self._execute("SELECT key FROM system.local", cql.ONE)

    def _reach_every_node(self) -> None:
        # This table has a replica on each of the three.
        self._execute("SELECT * FROM system_distributed.view_build_status", cql.ALL)

    def _provision(self) -> None:
        if self is not self._ring[0]:
            return
        if len(self._ring) > 1:
            # A node that is not in touch yet misses the news, and may take a minute to ask for it.
            self._reach_every_node()
        replication = {"class": "NetworkTopologyStrategy", "datacenter1": len(self._ring)}
        self.cql(f"CREATE KEYSPACE IF NOT EXISTS {NAME} WITH replication = {replication}")
        if self.password:
            rights = f"PASSWORD = '{self.password}' AND LOGIN = true AND SUPERUSER = true"
            self.cql(f"CREATE ROLE IF NOT EXISTS {NAME} WITH {rights}")


class CassandraCluster(Cluster[Cassandra]):
    """A ring of three on 127.0.0.1 to 127.0.0.3, each with a replica of the keyspace."""

    def __init__(self, *, settings: Settings | None = None, tls: bool = False, auth: bool = False) -> None:
        super().__init__([Cassandra(settings=settings, tls=tls, host=h, auth=auth) for h in HOSTS])
        for node in self.nodes:
            # Drivers expect the peers that they discover to share one port.
            node.port = self.nodes[0].port
            node._storage_port = self.nodes[0]._storage_port
            node._ring = self.nodes

    def start(self) -> None:
        """Start the nodes that are down, and wait until each reaches the others and has the keyspace."""
        super().start()
        for node in self.nodes:
            node._until(node._reach_every_node)
            node._until(partial(node._execute, f"USE {NAME}", cql.ONE))
