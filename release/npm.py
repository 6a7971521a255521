"""Makes the published npm packages: `crosslock`, and for each platform one with the native files.

The checkout's own package.json is for installing from source, so it names none of the latter.
"""

import json
import os
import shutil
from pathlib import Path

from .tools import ROOT, run, staging

# Node's names for the system and the processor, and npm's for the C library.
PLATFORMS = [
    *("linux-x64-glibc", "linux-arm64-glibc", "linux-x64-musl", "linux-arm64-musl"),
    *("darwin-x64", "darwin-arm64", "win32-x64"),
]
SOURCE = json.loads((ROOT / "package.json").read_text(encoding="utf-8"))
VERSION: str = SOURCE["version"]
# In the order of publishing, so that `crosslock` never lacks a dependency.
PACKAGES = [*(f"@crosslock/{platform}" for platform in PLATFORMS), "crosslock"]


def tarball(package: str) -> str:
    return f"{package.removeprefix('@').replace('/', '-')}-{VERSION}.tgz"


def pack_main(built: Path, destination: Path) -> None:
    manifest = {key: value for key, value in SOURCE.items() if key != "devDependencies"}
    # On Windows npm looks into the command when it links it, which is after `preinstall`.
    manifest["scripts"] = {"preinstall": "node node/dist/install.js"}
    manifest["optionalDependencies"] = dict.fromkeys(PACKAGES[:-1], VERSION)
    with staging() as stage:
        shutil.copytree(built, stage / "node/dist", ignore=shutil.ignore_patterns("crosslock.*"))
        shutil.copy(ROOT / "node/launcher.sh", stage / manifest["bin"]["crosslock"])
        shutil.copy(ROOT / "README.md", stage)
        _pack(stage, manifest, destination)


def pack_platform(platform: str, built: Path, destination: Path) -> None:
    manifest = {
        "name": f"@crosslock/{platform}",
        "version": VERSION,
        "description": f"The native files of crosslock for {platform}. Install `crosslock` instead.",
        "license": SOURCE["license"],
        "main": "crosslock.node",
        **{key: [value] for key, value in zip(["os", "cpu", "libc"], platform.split("-"), strict=False)},
        # Keeps Yarn from leaving the files in a zip archive.
        "preferUnplugged": True,
        "publishConfig": {"access": "public"},
    }
    with staging() as stage:
        for name in ["crosslock.node", "crosslock.exe"]:
            shutil.copy(built / name, stage)
        _pack(stage, manifest, destination)


def _pack(stage: Path, manifest: dict[str, object], destination: Path) -> None:
    # npm takes a package from a workflow only if it names that workflow's repository.
    if repository := os.environ.get("GITHUB_REPOSITORY"):
        manifest["repository"] = {"type": "git", "url": f"git+https://github.com/{repository}.git"}
    (stage / "package.json").write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
    run("npm", "pack", "--loglevel=warn", "--pack-destination", destination, cwd=stage)
