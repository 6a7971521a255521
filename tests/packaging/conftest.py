"""A copy of the project in a repository of its own, released and installed with debug builds.

Cargo takes all copies of a workspace for the same one, and tells them apart by file times alone. So these
builds get a target folder of their own, and cannot disturb the checkout's. It is seeded from that one and
then kept, because without the workspace's tests the dependencies have other features and are compiled again.
"""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.workers import BUILT, ROOT


class Project:
    def __init__(self, folder):
        self.source, self.target = folder / "crosslock", BUILT.parent / "packaging"
        self.dist, self.git_url = self.source / "dist", self.source.as_uri()
        self.env = {
            **os.environ,
            "CARGO_TARGET_DIR": str(self.target),
            "CROSSLOCK_BUILD_PROFILE": "dev",
            "CROSSLOCK_URL": (folder / "locks").as_uri(),
            "MATURIN_PEP517_ARGS": "--profile dev",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "npm_config_audit": "false",
            "npm_config_fund": "false",
            "npm_config_prefer_offline": "true",
        }

    def run(self, *command, cwd, **variables):
        """Gives the standard output."""
        done = subprocess.run(
            command, cwd=cwd, env={**self.env, **variables}, capture_output=True, text=True, check=False
        )
        print("$", *command, "\n" + done.stderr)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def released(self, pattern):
        [path] = self.dist.glob(pattern)
        return path

    def first_example(self, language):
        return re.search(f"(?ms)^```{language}\n(.*?)^```", (self.source / "README.md").read_text())[1]

    def copy_checkout(self):
        """With uncommitted changes, and with file times, by which Cargo knows what is already built."""
        files = self.run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
        for name in filter(None, files.split("\0")):
            if (ROOT / name).exists():
                (self.source / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(ROOT / name, self.source / name, follow_symlinks=False)
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
        for words in [["init"], ["add", "--all"], ["commit", "--no-verify", "--message=Snapshot"]]:
            self.run(*git, *words, cwd=self.source)

    def seed_target(self):
        """Under Cargo's own lock, in case something is compiling there meanwhile."""
        with (BUILT / ".cargo-lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for part in [".fingerprint", "build", "deps"]:
                shutil.copytree(BUILT / part, self.target / "debug" / part)

    def forget_own_crates(self):
        """What an earlier run built may be of other sources."""
        for folder in (self.target / "debug" / ".fingerprint").glob("crosslock*"):
            shutil.rmtree(folder)
        for file in (self.target / "debug" / "deps").glob("*crosslock*"):
            file.unlink()

    def trust_what_is_built(self):
        """Later clones have the same content but newer times. A file that one lacks still fails its build."""
        tomorrow = time.time() + 24 * 3600
        for stamp in (self.target / "debug" / ".fingerprint").glob("crosslock*/dep-*"):
            os.utime(stamp, (tomorrow, tomorrow))


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("packaging"))
    project.copy_checkout()
    if not project.target.exists():
        project.seed_target()
    project.forget_own_crates()
    venv = Path(sys.prefix)
    # With the environment that runs these tests, which must not be set up again.
    project.run("make", "dist", f"VENV={venv}", f"--old-file={venv}/installed", cwd=project.source)
    project.trust_what_is_built()
    return project


@pytest.fixture(scope="session")
def without_rust(tmp_path_factory):
    """A PATH that has Node, npm and the system's programs, and nothing of Rust's."""
    folder = tmp_path_factory.mktemp("programs")
    for name in ["node", "npm"]:
        (folder / name).symlink_to(shutil.which(name))
    for program in Path("/usr/bin").iterdir():
        if not program.name.startswith(("cargo", "rust")) and not (folder / program.name).exists():
            (folder / program.name).symlink_to(program)
    return str(folder)
