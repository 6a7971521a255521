"""A throwaway certificate authority, and a loopback certificate signed by it."""

from __future__ import annotations

import shutil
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
    # The fault runs, which install it, set their clients' clocks back.
    if shutil.which("faketime"):
        request = f"faketime -f -1h {request}"
    authority = f"-extensions authority -subj /CN=crosslock-test-ca -keyout ca.key -out {CA}"
    server = f"-extensions server -subj /CN=localhost -keyout {KEY} -out {CERTIFICATE}"
    run(f"{request} {authority}".split(), cwd=folder)
    run(f"{request} {server} -CA {CA} -CAkey ca.key".split(), cwd=folder)
    (folder / "ca.key").unlink()
    both = folder / KEY_AND_CERTIFICATE
    both.touch(0o600)
    both.write_text((folder / KEY).read_text() + (folder / CERTIFICATE).read_text())


def issue_unusual(folder: Path, kind: str, name: str = "127.0.0.1") -> None:
    """Write a certificate that has `name` only as its common name, as common `openssl` recipes do.

    `kind` is "version 1", "common name", "own authority", or "expired own authority".
    """
    folder.mkdir(exist_ok=True)
    (folder / "openssl.cnf").write_text(f"{_CONFIG}[bare]\nbasicConstraints = CA:FALSE\n")
    request = "openssl req -config openssl.cnf -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    run(f"{request} -subj /O=test/CN={name} -keyout {KEY} -out request.pem".split(), cwd=folder)
    sign = f"openssl x509 -req -in request.pem -out {CERTIFICATE} -days {-1 if 'expired' in kind else 365}"
    if "own authority" in kind:
        (folder / "own.cnf").write_text("basicConstraints = critical, CA:TRUE\n")
        run(f"{sign} -key {KEY} -extfile own.cnf".split(), cwd=folder)
        (folder / CA).write_bytes((folder / CERTIFICATE).read_bytes())
        return
    authority = f"-x509 -extensions authority -subj /CN=unusual-ca -keyout ca.key -out {CA}"
    run(f"{request} {authority}".split(), cwd=folder)
    extensions = "" if kind == "version 1" else "-extfile openssl.cnf -extensions bare"
    run(f"{sign} -CA {CA} -CAkey ca.key {extensions}".split(), cwd=folder)
