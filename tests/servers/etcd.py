"""etcd, alone or as a cluster."""

from __future__ import annotations

import contextlib
import json
import ssl
from pathlib import Path
from typing import Any

from . import tls as certificates
from . import web
from .base import NAME, Server, Settings, flags
from .cluster import HOSTS, Cluster, until
from .host import LOOPBACK, Command, ServerError, run
from .install import home

_TLS_SETTINGS = ("cert-file", "key-file", "client-cert-auth", "trusted-ca-file")


class Etcd(Server):
    """One node. `settings` are its command-line options.

    `client_certificates` implies `tls`, and makes it ask for `client_certificate()`.
    With `auth` the URL's user may use only the keys under `/crosslock/`, and `root` has the same password.
    A token lapses `token_ttl` seconds after its last use.
    With `config_file` it reads its settings from a file and has no JSON gateway, as is the default there.
    """

    kind = "etcd"

    def __init__(
        self,
        *,
        settings: Settings | None = None,
        tls: bool = False,
        host: str = LOOPBACK,
        client_certificates: bool = False,
        auth: bool = False,
        token_ttl: int = 300,
        config_file: bool = False,
    ) -> None:
        super().__init__(settings=settings, tls=tls or client_certificates, host=host)
        if auth:
            self._add_user()
        self._client_certificates = client_certificates
        self._token_ttl = token_ttl
        self._config_file = config_file
        self._peer_url = f"http://{self.address.rpartition(':')[0]}:{self._claim_port()}"
        self._members = [self]

    @property
    def url(self) -> str:
        return f"etcd://{self._authority()}/{NAME}"

    @property
    def endpoint(self) -> str:
        """Its URL as etcd's own clients take it."""
        return f"{'https' if self.tls else 'http'}://{self.address}"

    def client_certificate(self, common_name: bool = False) -> tuple[Path, Path]:
        """The files of a certificate and its key. With `auth`, the gateway refuses a common name."""
        folder = self.folder if common_name else self.folder / "nameless"
        return folder / certificates.CERTIFICATE, folder / certificates.KEY

    def call(self, path: str, body: Any = None, timeout: float = 10) -> Any:
        """Post to `/v3/PATH` on the JSON gateway, as root."""
        headers = {}
        if self.password:
            login = {"name": "root", "password": self.password}
            headers["Authorization"] = self._request("/v3/auth/authenticate", login).json()["token"]
        return self._request(f"/v3/{path}", body or {}, headers, timeout).json()

    def etcdctl(self, *words: str) -> str:
        """Run `etcdctl` as root, and return what it prints."""
        return run(self.etcdctl_command(*words), timeout=60)

    def etcdctl_command(self, *words: str) -> Command:
        """The command line, for an `etcdctl` that keeps running, such as `lock`."""
        options: dict[str, object] = {"endpoints": self.endpoint}
        if self.tls:
            options["cacert"] = self.ca_file
        if self._client_certificates:
            options["cert"], options["key"] = self.client_certificate()
        if self.password:
            options["user"] = f"root:{self.password}"
        return [home("etcd") / "bin" / "etcdctl", *flags(options), *words]

    def is_leader(self) -> bool:
        """Whether it believes that it leads."""
        return b"\netcd_server_is_leader 1" in self._request("/metrics", timeout=1).body

    def _request(
        self, path: str, body: Any = None, headers: dict[str, str] | None = None, timeout: float = 10
    ) -> web.Reply:
        context = ssl.create_default_context(cafile=self.ca_file) if self.tls else None
        if context and self._client_certificates:
            context.load_cert_chain(*self.client_certificate())
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        url = self.endpoint + path
        return web.request(method, url, data, headers, context=context, timeout=timeout).checked()

    def _create(self) -> None:
        if self._client_certificates:
            certificates.issue_unusual(self.folder / "nameless", "common name", name="")
            # The gateway is a client too, and shows the server's certificate.
            authorities = (folder / certificates.CA for folder in (self.folder, self.folder / "nameless"))
            self._write("clients.pem", "".join(path.read_text() for path in authorities))

    def _configure(self) -> Command:
        settings: dict[str, object] = {
            "name": self.folder.name,
            "data-dir": self.folder / "data",
            "listen-client-urls": self.endpoint,
            "advertise-client-urls": self.endpoint,
            "listen-peer-urls": self._peer_url,
            "initial-advertise-peer-urls": self._peer_url,
            "initial-cluster": ",".join(f"{node.folder.name}={node._peer_url}" for node in self._members),
            # The default from 3.5 on. Without it, a follower that comes back deposes the leader.
            "pre-vote": True,
            "logger": "zap",
            "bcrypt-cost": 4,
            "auth-token-ttl": self._token_ttl,
        }
        if self.tls:
            settings["cert-file"] = self.folder / certificates.CERTIFICATE
            settings["key-file"] = self.folder / certificates.KEY
        if self._client_certificates:
            settings["client-cert-auth"] = True
            settings["trusted-ca-file"] = self.folder / "clients.pem"
        settings.update(self.settings)
        program = home("etcd") / "bin" / "etcd"
        if not self._config_file:
            return [program, *flags(settings)]
        security = {key: settings.pop(key) for key in _TLS_SETTINGS if key in settings}
        config = {"enable-grpc-gateway": False, "client-transport-security": security, **settings}
        return [program, "--config-file", self._write("etcd.yaml", json.dumps(config, default=str))]

    def _probe(self) -> None:
        # It is healthy once a read has gone through a quorum.
        self._request("/health", timeout=3)

    def _provision(self) -> None:
        if not self.password or self is not self._members[0]:
            return
        for line in (
            f"user add root:{self.password}",
            "user grant-role root root",
            f"user add {self.user}:{self.password}",
            f"role add {NAME}",
            f"role grant-permission {NAME} --prefix readwrite /{NAME}/",
            f"user grant-role {self.user} {NAME}",
            "auth enable",
        ):
            try:
                self.etcdctl(*line.split())
            except ServerError as error:
                if "already exists" not in str(error):
                    raise


class EtcdCluster(Cluster[Etcd]):
    """Three nodes, on 127.0.0.1 to 127.0.0.3."""

    kind = "etcd"

    def __init__(
        self, *, settings: Settings | None = None, tls: bool = False, auth: bool = False, token_ttl: int = 300
    ) -> None:
        super().__init__(
            [Etcd(settings=settings, tls=tls, host=host, auth=auth, token_ttl=token_ttl) for host in HOSTS]
        )
        for node in self.nodes:
            node._members = self.nodes

    def leader(self, other_than: Etcd | None = None) -> Etcd:
        """The node that leads, once an election has ended. `other_than` is not asked."""

        def look() -> Etcd | None:
            leaders = []
            for node in self.nodes:
                with contextlib.suppress(OSError, ServerError):
                    leaders += [node] * (node is not other_than and node.is_leader())
            # One that was frozen may not have heard of its successor yet.
            return leaders[0] if len(leaders) == 1 else None

        return until("etcd to have a leader", look)

    def hand_over(self) -> Etcd:
        """Have the leader pass its role to a running follower, and return that."""
        old = self.leader()
        new = next(node for node in self.nodes if node is not old and node.pid)
        target = new.call("maintenance/status")["header"]["member_id"]
        old.call("maintenance/transfer-leadership", {"targetID": target})
        return new
