"""Builds crosslock and installs it under target/bench, apart from the debug builds in the source tree."""

import os
import shutil
import subprocess
from functools import cached_property
from pathlib import Path

from . import ROOT

TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")


class Builds:
    """Each part is built when it is first needed."""

    def __init__(self, *, debug: bool, reuse: bool) -> None:
        self._profile = "dev" if debug else "release"
        self._compiled = TARGET / ("debug" if debug else "release")
        self._reuse = reuse
        self.folder = TARGET / "bench" / self._compiled.name
        self.folder.mkdir(parents=True, exist_ok=True)

    def _install(self, artefact: str, destination: Path) -> Path:
        if not (self._reuse and destination.exists()):
            # All at once, since Cargo would compile the dependencies again for each package alone.
            command = ["make", "--silent", "rust", f"CROSSLOCK_BUILD_PROFILE={self._profile}"]
            subprocess.run(command, cwd=ROOT, check=True)
            destination.unlink(missing_ok=True)
            shutil.copy(self._compiled / artefact, destination)
        return destination

    @cached_property
    def python(self) -> Path:
        """The folder to put on PYTHONPATH."""
        package = self.folder / "python" / "crosslock"
        native = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(ROOT / "python" / "crosslock", package, ignore=native, dirs_exist_ok=True)
        self._install("libcrosslock_python.so", package / "_native.abi3.so")
        return package.parent

    @cached_property
    def node(self) -> Path:
        """The module to require."""
        package = self.folder / "node"
        subprocess.run([ROOT / "node_modules/.bin/tsc", "-p", ROOT / "node", "--outDir", package], check=True)
        self._install("libcrosslock_node.so", package / "crosslock.node")
        return package / "index.js"

    @cached_property
    def command(self) -> Path:
        return self._install("crosslock", self.folder / "crosslock")

    @cached_property
    def driver(self) -> Path:
        return self._install("crosslock-bench", self.folder / "crosslock-bench")


class TreeBuilds(Builds):
    """What `make build` has put into the source tree. Nothing is compiled."""

    def __init__(self) -> None:
        super().__init__(debug=True, reuse=True)
        self.python = ROOT / "python"
        self.node = ROOT / "node/dist/index.js"
        self.command = self._compiled / "crosslock"
        self.driver = self._compiled / "crosslock-bench"
