"""The npm packages, published to a registry on loopback and installed from it with no Rust on the PATH.

They are packed from the checkout's build. The other platforms' packages have real manifests and empty files.
"""

import json
import os
import shutil
import subprocess
import sys
import threading

import pytest

from release import npm
from support import ROOT
from support.inheritance import STARTS, differences_from_flock
from support.npm_registry import NpmRegistry

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PNPM = "pnpm@10.34.10"
BUILT = ROOT / "node/dist"
HERE = f"linux-{'arm64' if os.uname().machine == 'aarch64' else 'x64'}-glibc"
TAKE_LOCK = ["node", "--eval", "require('crosslock').withLock('job', () => console.log('taken'))"]


class App:
    """A user's folder, whose package managers know only `registry` and have nothing cached."""

    def __init__(self, folder, registry, path):
        self.folder, self.command = folder / "app", folder / "app/node_modules/.bin/crosslock"
        self.folder.mkdir()
        (self.folder / "package.json").write_text("{}")
        settings = {
            "registry": registry.url,
            f"{registry.url.removeprefix('http:')}:_authToken": "any",
            **dict.fromkeys(["audit", "fund", "update-notifier"], "false"),
        }
        (folder / ".npmrc").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        self.env = {"PATH": path, "HOME": str(folder), "PWD": str(self.folder), "LANG": "C.UTF-8"}
        self.env["CROSSLOCK_URL"] = (folder / "locks").as_uri()

    def attempt(self, *command, **variables):
        env = self.env | variables
        return subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)

    def run(self, *command, **variables):
        done = self.attempt(*command, **variables)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def publish(self, folder):
        return self.attempt(sys.executable, "-m", "release.publish_npm", folder, PYTHONPATH=str(ROOT))

    def differences(self):
        return differences_from_flock([self.command], STARTS, self.folder, self.env)

    def pretend(self, platform):
        """Has Node tell the package that it runs on `platform`."""
        system, processor, *library = platform.split("-")
        program = self.folder / "node"
        program.write_text("/lib/ld-musl-x86_64.so.1" if library == ["musl"] else "/lib/ld-linux.so.2")
        facts = {"platform": system, "arch": processor, "execPath": str(program)}
        properties = json.dumps({key: {"value": value} for key, value in facts.items()})
        (self.folder / "pretend.cjs").write_text(f"Object.defineProperties(process, {properties})")
        return {"NODE_OPTIONS": "--require=./pretend.cjs"}

    def assert_fails_with(self, *phrases):
        for command in [TAKE_LOCK, [self.command, "status"]]:
            done = self.attempt(*command)
            assert done.returncode == 1
            assert all(phrase in done.stderr for phrase in phrases), done.stderr


@pytest.fixture(scope="module")
def tarballs(tmp_path_factory):
    folder, empty = tmp_path_factory.mktemp("tarballs"), tmp_path_factory.mktemp("empty")
    for name in ["crosslock.node", "crosslock.exe"]:
        (empty / name).touch()
    for platform in npm.PLATFORMS:
        npm.pack_platform(platform, BUILT if platform == HERE else empty, folder)
    npm.pack_main(BUILT, folder)
    return folder


@pytest.fixture(scope="module")
def registry(tarballs, tmp_path_factory, without_rust):
    with NpmRegistry() as registry:
        threading.Thread(target=registry.serve_forever, daemon=True).start()
        done = App(tmp_path_factory.mktemp("publisher"), registry, without_rust).publish(tarballs)
        assert done.returncode == 0, done.stderr
        yield registry
        registry.shutdown()


@pytest.fixture
def app(registry, tmp_path, without_rust):
    registry.downloaded.clear()
    return App(tmp_path, registry, without_rust)


@pytest.fixture(scope="module")
def pnpm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pnpm")
    subprocess.run(["npm", "install", "--no-audit", "--no-fund", "--prefix", folder, PNPM], check=True)
    return folder / "node_modules/.bin/pnpm"


def test_main_package_is_published_last_and_publishing_can_be_repeated(app, registry, tarballs):
    assert app.publish(tarballs).returncode == 0
    *platforms, last = registry.published
    assert last == "crosslock"
    manifest = json.loads(registry.documents["crosslock"])["versions"][npm.VERSION]
    assert manifest["optionalDependencies"] == dict.fromkeys(platforms, npm.VERSION)


def test_nothing_is_published_while_a_platform_is_missing(app, tarballs, tmp_path):
    shutil.copytree(tarballs, tmp_path / "some", ignore=shutil.ignore_patterns("*win32*"))
    done = app.publish(tmp_path / "some")
    assert done.returncode == 1
    assert "lacks crosslock-win32-x64" in done.stderr


def test_npm_fetches_only_this_platform_and_the_command_is_the_binary(app, registry):
    app.run("npm", "install", "crosslock")
    assert sorted(registry.downloaded) == [f"@crosslock/{HERE}", "crosslock"]
    assert app.run(*TAKE_LOCK) == "taken\n"
    assert app.differences() == set()


def test_lock_file_from_here_gives_each_platform_its_own_package(app):
    app.run("npm", "install", "--package-lock-only", "crosslock")
    for platform in npm.PLATFORMS:
        machine = map("--{}={}".format, ["os", "cpu", "libc"], platform.split("-"))
        app.run("npm", "ci", "--ignore-scripts", *machine)
        assert os.listdir(app.folder / "node_modules/@crosslock") == [platform]
        ask = "require('./node_modules/crosslock/node/dist/platform.js').nativeFolder()"
        assert app.run("node", "--print", ask, **app.pretend(platform)).endswith(f"/@crosslock/{platform}\n")


def test_global_command_is_the_binary(app, tmp_path):
    app.run("npm", "install", "--global", "--prefix", tmp_path / "global", "crosslock")
    app.command = tmp_path / "global/bin/crosslock"
    assert app.differences() == set()


@pytest.mark.parametrize("is_global", [False, True], ids=["local", "global"])
def test_without_scripts_the_command_reaches_the_binary_through_a_shell(app, is_global, tmp_path):
    prefix = tmp_path / "a prefix"
    app.run("npm", "install", "--ignore-scripts", *["--global", "--prefix", prefix] * is_global, "crosslock")
    if is_global:
        app.command = prefix / "bin/crosslock"
    assert app.differences() == {"odd variables"}


@pytest.mark.parametrize("scripts", ["never", "at once", "later"])
def test_pnpm_installs_the_package_and_the_command(app, registry, pnpm, scripts):
    app.run(pnpm, "add", *["--allow-build=crosslock"] * (scripts == "at once"), "crosslock")
    if scripts == "later":
        (app.folder / "pnpm-workspace.yaml").write_text("onlyBuiltDependencies: [crosslock]\n")
        app.run(pnpm, "rebuild", "crosslock")
    assert sorted(registry.downloaded) == [f"@crosslock/{HERE}", "crosslock"]
    assert app.run(*TAKE_LOCK) == "taken\n"
    # pnpm's own script adds NODE_PATH.
    assert app.differences() <= {"odd variables", "no locale", "C locale"}


def test_omitted_optional_dependency_is_named_with_a_remedy_that_works(app):
    app.run("npm", "install", "--omit=optional", "crosslock")
    app.assert_fails_with(f"@crosslock/{HERE}@{npm.VERSION}, which is not", "npm install --include=optional")
    app.run("npm", "install", "--include=optional")
    assert app.run(*TAKE_LOCK) == "taken\n"
    app.run(app.command, "status")


def test_modules_and_lock_file_of_another_platform_are_explained(app):
    app.run("npm", "install", "--os=darwin", "--cpu=arm64", "crosslock")
    app.assert_fails_with(f"@crosslock/{HERE}@", "Install again on this machine", "delete the lock file")


def test_native_files_of_another_version_are_refused(app):
    app.run("npm", "install", "crosslock")
    manifest = app.folder / "node_modules/@crosslock" / HERE / "package.json"
    manifest.write_text(manifest.read_text().replace(npm.VERSION, "0.0.1"))
    assert "but found version 0.0.1" in app.attempt(*TAKE_LOCK).stderr


def test_platform_without_a_package_is_told_to_build_from_source(app):
    app.run("npm", "install", "--cpu=riscv64", "crosslock")
    app.env |= app.pretend("linux-riscv64-glibc")
    app.assert_fails_with("no ready-made build for linux-riscv64-glibc", "git URL")
