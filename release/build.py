"""`python -m release.build` puts this platform's release files in dist/. It needs Cargo, npm and maturin.

CROSSLOCK_BUILD_PROFILE=dev leaves optimisation out. Cargo's own variables apply.
"""

import json
import os
import shutil
import sys
from pathlib import Path

from . import npm
from .tools import ROOT, run, staging

DIST = ROOT / "dist"
PROFILE = os.environ.get("CROSSLOCK_BUILD_PROFILE") or "dist"


def build_python() -> None:
    # maturin checks the module against its tag, and bundles any library that the tag does not promise.
    options = ["--locked", "--profile", PROFILE, "--auditwheel", "repair"]
    run(sys.executable, "-m", "maturin", "build", *options, "--out", DIST)
    run(sys.executable, "-m", "maturin", "sdist", "--out", DIST)


def build_node() -> None:
    run("node", "node/prepare.mjs", CROSSLOCK_BUILD_PROFILE=PROFILE)
    platform = run("node", "--print", "require('./node/dist/platform.js').platformName()").strip()
    npm.pack_platform(platform, ROOT / "node/dist", DIST)
    npm.pack_main(ROOT / "node/dist", DIST)


def build_binary(version: str, target: Path) -> None:
    # With the feature that the addon uses, Cargo has nothing more to compile, but for musl's static linking.
    options = ["--locked", "--profile", PROFILE, "--features", "crosslock/testing"]
    run("cargo", "build", "--package", "crosslock-cli", *options)
    program, archive = ("crosslock.exe", "zip") if os.name == "nt" else ("crosslock", "gztar")
    host = run("rustc", "--print", "host-tuple").strip()
    with staging() as stage:
        shutil.copy(target / ("debug" if PROFILE == "dev" else PROFILE) / program, stage)
        shutil.copy(ROOT / "README.md", stage)
        shutil.make_archive(str(DIST / f"crosslock-{version}-{host}"), archive, stage)


def build_crates(version: str, target: Path) -> None:
    crates = ["crosslock", "crosslock-cli"]
    # Verifying would compile every dependency once more; tests/packaging builds the result.
    run("cargo", "package", "--no-verify", "--allow-dirty", *(f"--package={crate}" for crate in crates))
    for crate in crates:
        shutil.copy(target / "package" / f"{crate}-{version}.crate", DIST)


def main() -> None:
    workspace = json.loads(run("cargo", "metadata", "--no-deps", "--format-version=1"))
    version, target = workspace["packages"][0]["version"], Path(workspace["target_directory"])
    shutil.rmtree(DIST, ignore_errors=True)
    DIST.mkdir()
    build_python()
    build_node()
    build_binary(version, target)
    build_crates(version, target)
    print(*sorted(DIST.iterdir()), sep="\n")


if __name__ == "__main__":
    main()
