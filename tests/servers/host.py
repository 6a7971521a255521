"""This machine: its folders, ports and commands."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import random
import socket
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

Command = Sequence[str | Path]

LOOPBACK = "127.0.0.1"


class ServerError(Exception):
    """A server could not be installed, started or asked something."""


def cache_dir() -> Path:
    """Where downloaded servers are kept, for every checkout."""
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    path = Path(base) / "crosslock-tests"
    path.mkdir(parents=True, exist_ok=True)
    return path


def state_dir() -> Path:
    """Where this checkout's running servers keep their data, a folder each."""
    key = hashlib.sha256(bytes(Path(__file__).resolve())).hexdigest()[:10]
    # Not TMPDIR: it may be closed to other users, or too long for a Unix socket.
    default = f"/tmp/crosslock-{os.geteuid()}-{key}"
    path = Path(os.environ.get("CROSSLOCK_TEST_STATE") or default).absolute()
    with contextlib.suppress(FileExistsError):
        path.mkdir(parents=True)
        path.chmod(0o755)
    if path.lstat().st_uid != os.geteuid():
        raise ServerError(f"{path} is another user's; set CROSSLOCK_TEST_STATE to a folder of yours")
    return path


@contextlib.contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Keep other threads and processes out, by a lock on an existing file or folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def run(command: Command, **options: Any) -> str:
    """Run a command to its end and return its output; `options` go to `subprocess.run`."""
    options = {"input": "", "timeout": 300, "cwd": "/", **options}
    name = Path(command[0]).name
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    except subprocess.TimeoutExpired as error:
        raise ServerError(f"{name} did not finish in {error.timeout:.0f} s") from None
    except OSError as error:
        raise ServerError(f"cannot run {name}: {error}") from None
    if done.returncode:
        raise ServerError(f"{name} failed:\n{tail(done.stdout + done.stderr)}")
    return str(done.stdout).rstrip("\n")


def tail(text: str) -> str:
    """The end of a log, short enough for an error message."""
    return "\n".join(line[:400] for line in text.splitlines()[-30:])


def has_ipv6() -> bool:
    """Whether a server can listen on ::1."""
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def claim_port(claims: contextlib.ExitStack, host: str) -> int:
    """Find a free TCP port, and keep it from other callers until `claims` closes."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for _ in range(200):
        # Below the ephemeral range, so no client takes it while its server is down.
        port = random.SystemRandom().randrange(15_000, 32_000)
        # The UDP port of the same number is the claim, and ends with this process.
        claim = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            claim.bind((LOOPBACK, port))
            socket.create_server((LOOPBACK, port)).close()
            socket.create_server((host, port), family=family).close()
        except OSError:
            claim.close()
        else:
            claims.enter_context(claim)
            return port
    raise ServerError(f"no free port on {host}")


def receive(connection: socket.socket, size: int) -> bytes:
    """Read exactly `size` bytes."""
    data = b""
    while len(data) < size:
        chunk = connection.recv(size - len(data))
        if not chunk:
            raise ServerError("the server closed the connection")
        data += chunk
    return data
