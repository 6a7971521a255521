"""The Kubernetes API server, and kube-scheduler as a rival that uses client-go."""

from __future__ import annotations

import base64
import json
import re
import secrets
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from . import tls as certificates
from . import web
from .base import NAME, Server, Settings, flags
from .etcd import Etcd, EtcdCluster
from .host import Command, ServerError
from .install import home

LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{NAME}/leases"

_ROLE = Path(__file__).resolve().parents[2] / "examples" / "kubernetes" / "role.yaml"
_RBAC = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{NAME}"
_COLLECTIONS = {
    "ServiceAccount": f"/api/v1/namespaces/{NAME}/serviceaccounts",
    "Role": f"{_RBAC}/roles",
    "RoleBinding": f"{_RBAC}/rolebindings",
}
_KUBECONFIG = """\
apiVersion: v1
kind: Config
current-context: test
clusters:
- name: test
  cluster:
    server: {server}
    certificate-authority-data: {authority}
contexts:
- name: test
  context:
    cluster: test
    user: test
    namespace: {namespace}
users:
- name: test
  user:
{user}"""


class Kubernetes(Server):
    """kube-apiserver on an `etcd` of its own, with the namespace `crosslock`. `settings` are its options.

    The user of `token` and `kubeconfig` has only the Role of examples/kubernetes/role.yaml, and so has that
    of `client_certificate()`. `kill`, `stop` and `freeze` leave `etcd` alone, which with `etcd_cluster`
    has three nodes.
    """

    kind = "kubernetes"

    def __init__(self, *, settings: Settings | None = None, etcd_cluster: bool = False) -> None:
        super().__init__(settings=settings, tls=True)
        self.etcd = EtcdCluster() if etcd_cluster else Etcd()
        self.namespace = NAME
        self.token, self.admin_token = secrets.token_hex(12), secrets.token_hex(12)
        self.kubeconfig = self.folder / "app.kubeconfig"
        self.admin_kubeconfig = self.folder / "admin.kubeconfig"

    @property
    def url(self) -> str:
        return f"kubernetes://{NAME}?kubeconfig={quote(str(self.kubeconfig))}&endpoint={self.endpoint}"

    @property
    def endpoint(self) -> str:
        """The `server` of a kubeconfig."""
        return f"https://{self.address}"

    @property
    def folders(self) -> list[Path]:
        return [self.folder, *self.etcd.folders]

    def launch(self) -> None:
        self.etcd.start()
        super().launch()

    def close(self) -> None:
        super().close()
        self.etcd.close()

    def request(
        self, method: str, path: str, body: Any = None, *, token: str | None = None, timeout: float = 10
    ) -> web.Reply:
        """Send a request, by default as the administrator. A string is sent as YAML, and the rest as JSON."""
        form, text = ("yaml", body) if isinstance(body, str) else ("json", json.dumps(body))
        headers = {
            "Authorization": f"Bearer {token or self.admin_token}",
            "Content-Type": f"application/{form}",
        }
        context = ssl.create_default_context(cafile=self.ca_file)
        data = None if body is None else text.encode()
        return web.request(method, self.endpoint + path, data, headers, context=context, timeout=timeout)

    def leases(self) -> Any:
        """The Lease objects of the namespace."""
        return self.request("GET", LEASES).checked().json()["items"]

    def client_certificate(self) -> tuple[Path, Path]:
        """The files of a certificate and its key."""
        return self.folder / certificates.CERTIFICATE, self.folder / certificates.KEY

    def write_kubeconfig(self, name: str, user: Mapping[str, Any]) -> Path:
        """Write the file `name`, whose user has fields such as `token`, `tokenFile` or `exec`."""
        authority = base64.b64encode((self.folder / certificates.CA).read_bytes()).decode()
        fields = "".join(f"    {key}: {json.dumps(value, default=str)}\n" for key, value in user.items())
        text = _KUBECONFIG.format(server=self.endpoint, authority=authority, namespace=NAME, user=fields)
        return self._write(name, text)

    def service_account_token(self, seconds: int = 600) -> str:
        """A new token of the example's ServiceAccount, as a pod gets. It lasts at least 600 s."""
        path = f"{_COLLECTIONS['ServiceAccount']}/{NAME}/token"
        reply = self.request("POST", path, {"spec": {"expirationSeconds": seconds}})
        return str(reply.checked().json()["status"]["token"])

    def revoke_service_account_tokens(self) -> None:
        """Make the account anew. The server may accept a token that it has just seen for 10 s more."""
        self.request("DELETE", f"{_COLLECTIONS['ServiceAccount']}/{NAME}").checked()
        self._apply_example()

    def rival(self, lease: str, duration: float = 4) -> Scheduler:
        """A kube-scheduler that, once started, stands for election on the Lease named `lease`."""
        return Scheduler(self, lease, duration)

    def _create(self) -> None:
        self._write("tokens.csv", f"{self.admin_token},admin,1,system:masters\n{self.token},app,2\n")
        self.write_kubeconfig(self.kubeconfig.name, {"token": self.token})
        self.write_kubeconfig(self.admin_kubeconfig.name, {"token": self.admin_token})

    def _configure(self) -> Command:
        nodes = self.etcd.nodes if isinstance(self.etcd, EtcdCluster) else [self.etcd]
        key = self.folder / certificates.KEY
        settings: dict[str, object] = {
            "etcd-servers": ",".join(node.endpoint for node in nodes),
            "bind-address": self.host,
            "advertise-address": self.host,
            # The others refuse a loopback address.
            "endpoint-reconciler-type": "none",
            "secure-port": self.port,
            "tls-cert-file": self.folder / certificates.CERTIFICATE,
            "tls-private-key-file": key,
            "client-ca-file": self.ca_file,
            "token-auth-file": self.folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-key-file": self.folder / certificates.CERTIFICATE,
            "service-account-signing-key-file": key,
            "service-account-issuer": "https://localhost",
            "service-cluster-ip-range": "10.0.0.0/24",
            # Or an open watch would hold up `stop` for a minute.
            "shutdown-watch-termination-grace-period": "1s",
            # These work in the background.
            "enable-priority-and-fairness": False,
            "etcd-count-metric-poll-period": 0,
            "etcd-db-metric-poll-interval": 0,
        }
        return [home("kubernetes") / "bin" / "kube-apiserver", *flags({**settings, **self.settings})]

    def _probe(self) -> None:
        self.request("GET", "/readyz").checked()

    def _provision(self) -> None:
        self.request("POST", "/api/v1/namespaces", {"metadata": {"name": NAME}}).checked(409)
        self._apply_example()
        binding = {
            "metadata": {"name": "users"},
            "roleRef": {"kind": "Role", "name": NAME},
            # The second is the certificate's common name.
            "subjects": [{"kind": "User", "name": name} for name in ("app", "localhost")],
        }
        self.request("POST", _COLLECTIONS["RoleBinding"], binding).checked(409)
        # Rights take a moment to come into force.
        self.request("GET", LEASES, token=self.token).checked()

    def _apply_example(self) -> None:
        for document in _ROLE.read_text().split("\n---\n"):
            (kind,) = re.findall(r"^kind: (\w+)", document, re.MULTILINE)
            self.request("POST", _COLLECTIONS[kind], document).checked(409)


class Scheduler(Server):
    """kube-scheduler, for its leader election. It exits when it loses the Lease, and never releases it."""

    kind = "kubernetes"

    def __init__(self, api: Kubernetes, lease: str, duration: float) -> None:
        super().__init__()
        self._api, self._lease, self._duration = api, lease, duration
        self._log_start = 0

    def is_leading(self) -> bool:
        """Whether it has acquired the Lease, and still runs."""
        return self.pid is not None and self._has_logged("successfully acquired lease")

    def _has_logged(self, text: str) -> bool:
        return text in self.log()[self._log_start :].lower()

    def _configure(self) -> Command:
        self._log_start = len(self.log())
        settings: dict[str, object] = {
            "kubeconfig": self._api.admin_kubeconfig,
            "secure-port": 0,
            "leader-elect-resource-namespace": NAME,
            "leader-elect-resource-name": self._lease,
            "leader-elect-lease-duration": f"{self._duration}s",
            "leader-elect-renew-deadline": f"{self._duration / 2}s",
            "leader-elect-retry-period": "100ms",
        }
        return [home("kubernetes") / "bin" / "kube-scheduler", *flags({**settings, **self.settings})]

    def _probe(self) -> None:
        if not self._has_logged("attempting to acquire leader lease"):
            raise ServerError("it does not stand for election yet")
