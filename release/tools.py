"""What the release scripts share."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def find(program: str | Path) -> str:
    """On Windows npm and the commands that it installs are batch files, which only `which` finds."""
    return shutil.which(str(program)) or sys.exit(f"{program} is not installed")


def run(program: str | Path, *arguments: str | Path, cwd: Path = ROOT, **variables: str) -> str:
    """Gives the standard output, or ends this process if the program fails."""
    command = [find(program), *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | variables, stdout=subprocess.PIPE, encoding="utf-8"
    )
    if done.returncode:
        sys.exit(f"{done.stdout}{' '.join(command)} exited with {done.returncode}")
    return done.stdout


@contextmanager
def staging() -> Iterator[Path]:
    """A folder to be archived, with the licence in it."""
    with tempfile.TemporaryDirectory() as folder:
        # An archive records this mode, and unpacking it would give that to the user's folder.
        os.chmod(folder, 0o755)
        shutil.copy(ROOT / "LICENSE", folder)
        yield Path(folder)
