"""`python -m release.publish_npm FOLDER` publishes the npm packages in it to npm's configured registry.

It passes over those that are already there, so a run that failed half-way can be repeated.
"""

import subprocess
import sys
from pathlib import Path

from .npm import PACKAGES, VERSION, tarball
from .tools import find, run


def is_published(package: str) -> bool:
    view = [find("npm"), "view", "--prefer-online", f"{package}@{VERSION}", "version"]
    return subprocess.run(view, capture_output=True, encoding="utf-8").stdout.strip() == VERSION


def main(folder: Path) -> None:
    if missing := [tarball(package) for package in PACKAGES if not (folder / tarball(package)).exists()]:
        sys.exit(f"{folder} lacks {', '.join(missing)}")
    for package in PACKAGES:
        if not is_published(package):
            print(run("npm", "publish", folder / tarball(package)), end="")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
