"""Runs in a run's network namespace, and clears up there once its standard input ends."""

import contextlib
import os
import signal
import sys
from pathlib import Path

from servers.base import MARKER, remove


def sweep(state):
    for marker in list(state.glob(f"*/{MARKER}")):
        remove(marker.parent)
    state.rmdir()
    # A client exits when its own standard input ends, but not while it is paused.
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.path.samefile(f"/proc/{pid}/ns/net", "/proc/self/ns/net"):
                os.kill(int(pid), signal.SIGCONT)


if __name__ == "__main__":
    sys.stdin.read()
    sweep(Path(sys.argv[1]))
