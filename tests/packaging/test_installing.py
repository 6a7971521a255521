"""Installed outside the checkout, in each way, the README's first examples run."""

import json
import os
import re
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

GREETING = "only one process is here\n"


def check_command(project, program, folder):
    path = f"{program.parent}:{os.environ['PATH']}"
    assert project.run("sh", "-ec", project.first_example("sh"), cwd=folder, PATH=path) == GREETING
    script = 'echo in | "$0" run job -- sh -c \'cat; "$0" run -n job -- true\' "$0"; echo $?'
    assert project.run("sh", "-c", script, program, cwd=folder) == "in\n75\n"
    script = """ulimit -Sn 256; "$0" run job -- sh -c 'ulimit -Sn >&3' 3>&1"""
    assert project.run("sh", "-c", script, program, cwd=folder) == "256\n"


def test_release_has_each_file_at_one_version(project):
    version = json.loads((project.source / "package.json").read_text())["version"]
    for ending in ["-cp310-abi3-manylinux*.whl", ".tar.gz", ".tgz", ".crate", "-*-linux-gnu.tar.gz"]:
        assert project.released(f"crosslock-{version}{ending}")
    assert project.released(f"crosslock-cli-{version}.crate")
    assert project.released(f"crosslock-linux-*-glibc-{version}.tgz")


def test_wheel_needs_no_more_than_its_tag_promises(project, tmp_path):
    wheel = project.released("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        headers = project.run(
            "objdump", "-p", archive.extract("crosslock/_native.abi3.so", tmp_path), cwd=tmp_path
        )
    needed = max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers)))
    assert needed <= int(re.search(r"manylinux_2_(\d+)", wheel.name)[1])
    libraries = set(re.findall(r"NEEDED +(lib\w+)", headers))
    assert {"libc"} <= libraries <= {"libc", "libm", "libdl", "librt", "libpthread", "libgcc_s"}


def test_trial_that_the_workflows_run_on_each_platform_passes(project, without_rust):
    printed = project.run(sys.executable, "-m", "release.try_out", cwd=project.source, PATH=without_rust)
    assert printed == "8 pairs of programs excluded each other\n"


def test_each_file_has_the_licence_and_the_packages_have_their_types(project):
    def names(path):
        with zipfile.ZipFile(path) if path.suffix == ".whl" else tarfile.open(path) as archive:
            members = archive.namelist() if path.suffix == ".whl" else archive.getnames()
        return {os.path.basename(member) for member in members}

    assert [path.name for path in project.dist.iterdir() if "LICENSE" not in names(path)] == []
    assert {"py.typed", "_native.pyi"} <= names(project.released("*.whl"))
    assert "index.d.ts" in names(project.released("crosslock-[0-9]*.tgz"))


def wheels_of_all_platforms(project, parent):
    """As on PyPI, with the sdist. The other platforms' wheels are empty, so choosing one fails."""
    folder = parent / "wheels"
    folder.mkdir()
    shutil.copy(project.released("*[0-9].tar.gz"), folder)
    stem = Path(shutil.copy(project.released("*.whl"), folder)).name.partition("manylinux")[0]
    for tag in ["musllinux_1_2_x86_64", "musllinux_1_2_aarch64", "macosx_11_0_arm64", "win_amd64"]:
        (folder / f"{stem}{tag}.whl").touch()
    return folder


@pytest.mark.parametrize("origin", ["wheels", "sdist", "git"])
def test_pip_installs_the_package_and_the_command(project, origin, tmp_path, without_rust):
    requirement, variables = {
        "wheels": (
            ["--no-index", "--find-links", wheels_of_all_platforms(project, tmp_path), "crosslock"],
            {"PATH": without_rust},
        ),
        "sdist": ([project.released("*[0-9].tar.gz")], {}),
        "git": ([f"git+{project.git_url}"], {}),
    }[origin]
    project.run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    python = tmp_path / "env" / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    project.run(*pip, "install", "--verbose", *requirement, cwd=tmp_path, **variables)
    assert project.run(python, "-I", "-c", project.first_example("python"), cwd=tmp_path) == GREETING
    check_command(project, python.with_name("crosslock"), tmp_path)


@pytest.mark.parametrize("origin", ["tarballs", "git", "path"])
def test_npm_installs_the_package_and_the_command(project, origin, tmp_path, without_rust):
    requirement, variables = {
        "tarballs": (["--offline", *project.dist.glob("*.tgz")], {"PATH": without_rust}),
        "git": ([f"git+{project.git_url}"], {}),
        "path": ([tmp_path / "clone"], {}),
    }[origin]
    if origin == "path":
        project.run("git", "clone", project.git_url, "clone", cwd=tmp_path)
    (tmp_path / "package.json").write_text("{}")
    project.run("npm", "install", *requirement, cwd=tmp_path, **variables)
    (tmp_path / "example.mjs").write_text(project.first_example("js"))
    assert project.run("node", "example.mjs", cwd=tmp_path) == GREETING
    manifest = json.loads((project.source / "package.json").read_text())
    for entry in manifest["exports"]:
        # Two of them need an optional peer.
        peers = str(ROOT / "node_modules")
        project.run("node", "--eval", f"require('crosslock{entry[1:]}')", cwd=tmp_path, NODE_PATH=peers)
    check_command(project, tmp_path / "node_modules" / ".bin" / "crosslock", tmp_path)


@pytest.mark.parametrize("origin", ["git", "crate"])
def test_cargo_builds_a_program_on_the_library(project, origin, tmp_path):
    app = tmp_path / "app"
    project.run("cargo", "new", "--vcs=none", app, cwd=tmp_path)
    # With the same versions and profiles, the dependencies are already compiled.
    shutil.copy(project.source / "Cargo.lock", app)
    workspace = (project.source / "Cargo.toml").read_text()
    with (app / "Cargo.toml").open("a") as manifest:
        manifest.write("\n" + workspace[workspace.index("[profile.") :])
    if origin == "git":
        project.run("cargo", "add", "crosslock", "--git", project.git_url, cwd=app)
    else:
        project.run("tar", "-xf", project.released("crosslock-[0-9]*.crate"), cwd=tmp_path)
        project.run("cargo", "add", "crosslock", "--path", *tmp_path.glob("crosslock-*"), cwd=app)
    (app / "src" / "main.rs").write_text(project.first_example("rust"))
    assert project.run("cargo", "run", cwd=app) == GREETING


def test_cargo_installs_the_command_from_git(project, tmp_path):
    options = ["--debug", "--locked", "--root", tmp_path]
    project.run("cargo", "install", *options, "--git", project.git_url, "crosslock-cli", cwd=tmp_path)
    check_command(project, tmp_path / "bin" / "crosslock", tmp_path)


def test_released_binary_runs(project, tmp_path):
    project.run("tar", "-xf", project.released("*-linux-gnu.tar.gz"), cwd=tmp_path)
    check_command(project, tmp_path / "crosslock", tmp_path)
