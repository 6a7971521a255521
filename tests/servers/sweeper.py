"""Once its standard input ends, this ends every server in the given folder, and deletes the folder."""

import sys
from pathlib import Path

from .base import MARKER, remove

if __name__ == "__main__":
    sys.stdin.read()
    state = Path(sys.argv[1])
    for marker in list(state.glob(f"*/{MARKER}")):
        remove(marker.parent)
    state.rmdir()
