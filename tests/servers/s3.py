"""Servers that speak S3, and a client that signs its requests."""

from __future__ import annotations

import hashlib
import hmac
import json
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote, unquote_plus, urlencode, urlsplit
from xml.etree import ElementTree

from . import web
from .base import LITTER, NAME, Server, Settings, flags
from .host import Command
from .install import home

REGION = "us-east-1"
PREFIX = "locks"


@dataclass(frozen=True)
class Bucket:
    """A bucket, as one identity reaches it."""

    endpoint: str
    name: str
    access_key: str
    secret_key: str
    region: str = REGION

    @property
    def url(self) -> str:
        """The URL to give to crosslock."""
        place = f"{self.access_key}:{self.secret_key}@{self.name}/{PREFIX}"
        return f"s3://{place}?endpoint={self.endpoint}&region={self.region}"

    def request(
        self,
        method: str,
        key: str = "",
        body: bytes = b"",
        headers: Mapping[str, str] | None = None,
        *,
        query: Mapping[str, str] | None = None,
        timeout: float = 30,
    ) -> web.Reply:
        """Send a request about `key`, or without one about the bucket, with Signature Version 4."""
        path = quote(f"/{self.name}/{key}" if key else f"/{self.name}")
        parameters = urlencode(sorted((query or {}).items()), quote_via=quote)
        now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256(body).hexdigest()
        signed = {name.lower(): value for name, value in (headers or {}).items()}
        signed |= {"host": urlsplit(self.endpoint).netloc, "x-amz-content-sha256": digest, "x-amz-date": now}
        names = ";".join(sorted(signed))
        lines = "".join(f"{name}:{signed[name]}\n" for name in sorted(signed))
        canonical = "\n".join([method, path, parameters, lines, names, digest])
        scope = f"{now[:8]}/{self.region}/s3/aws4_request"
        text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
        signature = f"AWS4{self.secret_key}".encode()
        for part in (*scope.split("/"), text):
            signature = hmac.digest(signature, part.encode(), "sha256")
        proof = f"Credential={self.access_key}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
        signed["authorization"] = f"AWS4-HMAC-SHA256 {proof}"
        return web.request(method, f"{self.endpoint}{path}?{parameters}", body, signed, timeout=timeout)

    def list(self, prefix: str = "") -> list[str]:
        """The keys that begin with `prefix`."""
        keys, query = [], {"list-type": "2", "prefix": prefix, "encoding-type": "url"}
        while True:
            page = ElementTree.fromstring(self.request("GET", query=query).checked().body)
            keys += [unquote_plus(key.text or "") for key in page.iterfind("{*}Contents/{*}Key")]
            if page.findtext("{*}IsTruncated") != "true":
                return keys
            query["continuation-token"] = page.findtext("{*}NextContinuationToken", "")


class _ObjectStore(Server):
    """It has the `bucket` named `crosslock`. `settings` are its command-line options."""

    def __init__(self, *, settings: Settings | None = None) -> None:
        super().__init__(settings=settings)
        self._add_user()
        self.endpoint = f"http://{self.address}"
        self.bucket = Bucket(self.endpoint, NAME, NAME, str(self.password))

    @property
    def url(self) -> str:
        return self.bucket.url

    def _probe(self) -> None:
        if not self._provisioned:
            self.bucket.request("PUT").checked(409)
        # After a start, SeaweedFS may answer the first write at once and stall the second.
        for text in (b"one", b"two"):
            self.bucket.request("PUT", "warm-up", text).checked()
        self.bucket.request("DELETE", "warm-up").checked()


class SeaweedFS(_ObjectStore):
    """SeaweedFS, all in one process. `read_only` is the bucket for an identity that may not write."""

    kind = "s3"

    def __init__(self, *, settings: Settings | None = None) -> None:
        super().__init__(settings=settings)
        self.read_only = Bucket(self.endpoint, NAME, "reader", secrets.token_hex(12))
        # By default each part also takes its port plus 10,000, which nobody has claimed.
        names = [f"{part}.port{end}" for part in ("master", "volume", "filer") for end in ("", ".grpc")]
        self._ports = {name: self._claim_port() for name in (*names, "s3.port.grpc")}

    def _create(self) -> None:
        (self.folder / "data").mkdir()
        # No option moves these.
        ports = {name.split(".")[0]: port for name, port in self._ports.items() if name.endswith(".grpc")}
        self._write(
            LITTER, "".join(f"/tmp/seaweedfs-{part}-grpc-{port}.sock\n" for part, port in ports.items())
        )

    def _configure(self) -> Command:
        rights = {self.bucket: ["Admin", "Read", "Write", "List"], self.read_only: ["Read", "List"]}
        identities = [
            {
                "name": bucket.access_key,
                "credentials": [{"accessKey": bucket.access_key, "secretKey": bucket.secret_key}],
                "actions": actions,
            }
            for bucket, actions in rights.items()
        ]
        settings: dict[str, object] = {
            "dir": self.folder / "data",
            "ip": self.host,
            "ip.bind": self.host,
            **self._ports,
            "master.telemetry": False,
            "master.volumeSizeLimitMB": 16,
            "volume.max": 100,
            "s3": True,
            "s3.port": self.port,
            "s3.port.iceberg": 0,
            "s3.config": self._write("s3.json", json.dumps({"identities": identities})),
            "filer.localSocket": self.folder / "filer.sock",
            "s3.localSocket": self.folder / "s3.sock",
        }
        return [home("s3") / "bin" / "weed", "server", *flags({**settings, **self.settings})]


class MinIO(_ObjectStore):
    """A MinIO that ignores some conditions on writes, and that crosslock must therefore refuse."""

    kind = "minio"

    def _configure(self) -> Command:
        variables = ["MINIO_UPDATE=off", "MINIO_BROWSER=off"]
        variables += [f"MINIO_ROOT_USER={self.user}", f"MINIO_ROOT_PASSWORD={self.password}"]
        options = flags({"address": self.address, "config-dir": self.folder / "config", **self.settings})
        return ["env", *variables, home("minio") / "bin" / "minio", "server", *options, self.folder / "data"]
