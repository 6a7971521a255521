"""A throwaway certificate authority, and a loopback certificate signed by it."""

from __future__ import annotations

from pathlib import Path

from .host import run

CA = "ca.pem"
CERTIFICATE = "certificate.pem"
KEY = "key.pem"
KEY_AND_CERTIFICATE = "keystore.pem"
FILES = (CA, CERTIFICATE, KEY, KEY_AND_CERTIFICATE)

_CONFIG = """
[req]
distinguished_name = name
[name]
[authority]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
[server]
basicConstraints = critical, CA:FALSE
keyUsage = critical, digitalSignature
extendedKeyUsage = serverAuth, clientAuth
subjectAltName = DNS:localhost, IP:127.0.0.1, IP:127.0.0.2, IP:127.0.0.3, IP:::1
"""


def issue(folder: Path) -> None:
    """Write `FILES` into `folder`. The certificate also serves as a client's."""
    (folder / "openssl.cnf").write_text(_CONFIG)
    request = "openssl req -config openssl.cnf -x509 -days 365 -nodes"
    request += " -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    authority = f"-extensions authority -subj /CN=crosslock-test-ca -keyout ca.key -out {CA}"
    server = f"-extensions server -subj /CN=localhost -keyout {KEY} -out {CERTIFICATE}"
    run(f"{request} {authority}".split(), cwd=folder)
    run(f"{request} {server} -CA {CA} -CAkey ca.key".split(), cwd=folder)
    (folder / "ca.key").unlink()
    both = folder / KEY_AND_CERTIFICATE
    both.touch(0o600)
    both.write_text((folder / KEY).read_text() + (folder / CERTIFICATE).read_text())
