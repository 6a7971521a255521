"""Installs the servers and tools that are missing."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from .host import ServerError, cache_dir, exclusive, run

MYSQL_VERSION = "8.4"
CASSANDRA_VERSION = "5.0.9"
AZURITE_VERSION = "3.35.0"
VALKEY_VERSION = "9.1"
ETCD_VERSION = "3.4"
KUBERNETES_VERSION = "1.34"
SEAWEEDFS_VERSION = "4.18"
# Its conditional writes are broken, which is what it is here for.
MINIO_VERSION = "2025.01.20"
MONGODB_VERSION = "8.3"
ACTIONLINT_VERSION = "1.7"
# The latest on Maven Central.
JFIX_VERSION = "1.1.7"
SHEDLOCK_VERSION = "7.10.1"
# The last release with the old keys, which cannot be installed beside the new one.
PGLOCKS_VERSION = "1.0.4"

_JAVA = "openjdk-17-jre-headless"
_DEBIAN = {
    "postgres": ["postgresql"],
    "pgbouncer": ["pgbouncer"],
    "mysql": [],
    # The core packages have the programs and no system service.
    "mariadb": ["mariadb-server-core", "mariadb-client-core"],
    "redis": ["redis-server"],
    "redis_sentinel": ["redis-server"],
    "redis_cluster": ["redis-server"],
    "valkey": [],
    "zookeeper": [_JAVA, "libzookeeper-java"],
    "cassandra": [_JAVA],
    "azure": [],
    "kubernetes": [],
    "s3": [],
    "minio": [],
    "etcd": [],
    "mongodb": [],
    "actionlint": [],
    "jfix": [_JAVA],
    "php": ["php-cli", "php-pgsql", "php-mysql"],
    "frameworks": ["php-laravel-framework", "php-symfony-lock", "php-redis"],
    "shedlock": [_JAVA],
    "pglocks": [],
    "galera": ["galera-4"],
    "faketime": ["libfaketime", "faketime"],
    "partitions": ["iproute2", "nftables", "procps"],
    "venv": ["python3-venv"],
    "cross": [
        *("gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross", "qemu-user"),
        *("gcc-mingw-w64-x86-64-win32", "nasm", "wine", "wine64"),
        "musl-tools",
    ],
    # To build mysqlclient, the driver of a peer.
    "bench": ["libmariadb-dev", "pkg-config", "python3-dev", "python3-venv"],
}
NAMES = list(_DEBIAN)

# These packages each bring a system service of the same name.
_SERVICES = {"postgresql", "pgbouncer", "redis-server"}

# Exit status 101 from policy-rc.d is Debian's way to forbid starting services.
_APT = """
set -e
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
    trap 'rm -f $policy' EXIT
    trap 'exit 1' HUP INT TERM
    printf '#!/bin/sh\\nexit 101\\n' >$policy
    chmod 755 $policy
fi
export DEBIAN_FRONTEND=noninteractive
apt-get update -qq
apt-get install -qq -y --no-install-recommends -o DPkg::Lock::Timeout=600 {packages}
for service in {services}; do
    if [ -d /run/systemd/system ]; then
        systemctl disable --now $service
    else
        update-rc.d $service disable || true
    fi
done
"""

_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>crosslock</groupId><artifactId>jars</artifactId><version>0</version>
  <dependencies>{}</dependencies>
</project>
"""
_DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"


def install(names: Iterable[str]) -> None:
    """Install whatever `names` need and the machine lacks."""
    names = list(names)
    if "kubernetes" in names:
        names.append("etcd")
    downloads = [name for name in names if name in _DOWNLOADS]
    tools = ["openssl", *(_DOWNLOADS[name][1] for name in downloads if not _downloaded(name))]
    absent = [tool for tool in tools if not shutil.which(tool)]
    if "micromamba" in absent:
        lacking = [
            name for name in downloads if _DOWNLOADS[name][1] == "micromamba" and not _downloaded(name)
        ]
        raise ServerError(
            f"conda-forge is the source of {', '.join(lacking)}: put micromamba on PATH, "
            "or set CROSSLOCK_TEST_<NAME> to the URL of a server of yours"
        )
    packages = {package for name in names for package in _DEBIAN[name]}
    packages.update("maven" if tool == "mvn" else tool for tool in absent)
    if not _missing(packages) and all(map(_downloaded, downloads)):
        return
    with exclusive(cache_dir()):
        _apt(_missing(packages))
        for name in downloads:
            _download(name)


def left_out() -> list[str]:
    """The servers that this machine cannot install, whose tests are skipped. CI must have them all."""
    if shutil.which("micromamba") or os.environ.get("CI") == "true":
        return []
    from_conda = ("mysql", "valkey", "kubernetes", "s3", "minio", "etcd", "mongodb")
    return [name for name in from_conda if not _downloaded(name)]


def home(name: str) -> Path:
    """The folder of a server that does not come from Debian."""
    return cache_dir() / f"{name}-{_DOWNLOADS[name][0]}"


def java() -> Path:
    """Debian's Java 17: the one on PATH may be too new for Cassandra."""
    for path in Path("/usr/lib/jvm").glob("java-17-openjdk-*/bin/java"):
        return path
    raise ServerError(f"{_JAVA} is not installed")


def _missing(packages: set[str]) -> list[str]:
    if not packages:
        return []
    listing = run(["dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n"])
    present = set(listing.splitlines())
    return sorted(package for package in packages if f"{package} installed" not in present)


def _apt(packages: list[str]) -> None:
    if not packages:
        return
    wanted = shlex.join(packages)
    sudo = ["sudo"] if os.geteuid() else []
    if sudo and not shutil.which("sudo"):
        raise ServerError(f"there is no sudo; as root, run: apt-get install {wanted}")
    print(f"installing {wanted}", file=sys.stderr)
    script = _APT.format(packages=wanted, services=shlex.join(_SERVICES.intersection(packages)))
    run([*sudo, "sh", "-c", script], timeout=1800)


def _downloaded(name: str) -> bool:
    return (home(name) / ".complete").exists()


def _download(name: str) -> None:
    if _downloaded(name):
        return
    folder = home(name)
    print(f"installing {folder}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    _DOWNLOADS[name][2](folder)
    (folder / ".complete").touch()


def _conda(folder: Path, *packages: str) -> None:
    create = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(folder)]
    run([*create, "--override-channels", "--channel=conda-forge", *packages], timeout=1800)


def _mysql(folder: Path) -> None:
    _conda(folder, f"mysql-server={MYSQL_VERSION}", f"mysql-client={MYSQL_VERSION}")


def _valkey(folder: Path) -> None:
    _conda(folder, f"valkey-server={VALKEY_VERSION}")


def _kubernetes(folder: Path) -> None:
    _conda(folder, f"kubernetes-server={KUBERNETES_VERSION}")


def _seaweedfs(folder: Path) -> None:
    _conda(folder, f"seaweedfs={SEAWEEDFS_VERSION}")


def _minio(folder: Path) -> None:
    _conda(folder, f"minio-server={MINIO_VERSION}")


def _etcd(folder: Path) -> None:
    _conda(folder, f"etcd={ETCD_VERSION}")


def _mongodb(folder: Path) -> None:
    _conda(folder, f"mongodb={MONGODB_VERSION}")


def _actionlint(folder: Path) -> None:
    _conda(folder, f"actionlint={ACTIONLINT_VERSION}")


def _cassandra(folder: Path) -> None:
    _jars(folder, f"org.apache.cassandra:cassandra-all:{CASSANDRA_VERSION}")


def _jfix(folder: Path) -> None:
    # It asks for a version of dynamic-property-api that Maven Central lacks.
    others = ["dynamic-property-api:2.0.7", "aggregating-profiler:1.6.6", "jfix-stdlib-concurrency:3.0.12"]
    _jars(folder, *(f"ru.fix:{artifact}" for artifact in [f"jfix-zookeeper:{JFIX_VERSION}", *others]))


def _shedlock(folder: Path) -> None:
    providers = ["jdbc-template", "redis-spring"]
    drivers = ["org.postgresql:postgresql:42.7.4", "org.mariadb.jdbc:mariadb-java-client:3.4.1"]
    shedlock = [f"net.javacrumbs.shedlock:shedlock-provider-{each}:{SHEDLOCK_VERSION}" for each in providers]
    _jars(folder, *shedlock, *drivers, "io.lettuce:lettuce-core:7.5.2.RELEASE")


def _pglocks(folder: Path) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(folder)]
    run([*pip, f"django-pglocks=={PGLOCKS_VERSION}", "six"], timeout=1800)


def _jars(folder: Path, *artifacts: str) -> None:
    """Put each `group:name:version`, with all that it needs, into `folder/lib`."""
    folder.mkdir()
    dependencies = "".join(_DEPENDENCY.format(*artifact.split(":")) for artifact in artifacts)
    (folder / "pom.xml").write_text(_POM.format(dependencies))
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
    options = ["-DoutputDirectory=lib", "-DincludeScope=runtime"]
    run(["mvn", "--batch-mode", "--quiet", goal, *options], cwd=folder, timeout=1800)


def _azurite(folder: Path) -> None:
    folder.mkdir()
    options = ["--prefix", str(folder), "--no-audit", "--no-fund", "--ignore-scripts"]
    run(["npm", "install", *options, f"azurite@{AZURITE_VERSION}"], cwd=folder, timeout=1800)


# For each: its version, the tool that fetches it, and how.
_DOWNLOADS: dict[str, tuple[str, str, Callable[[Path], None]]] = {
    "mysql": (MYSQL_VERSION, "micromamba", _mysql),
    "valkey": (VALKEY_VERSION, "micromamba", _valkey),
    "cassandra": (CASSANDRA_VERSION, "mvn", _cassandra),
    "jfix": (JFIX_VERSION, "mvn", _jfix),
    "shedlock": (SHEDLOCK_VERSION, "mvn", _shedlock),
    "pglocks": (PGLOCKS_VERSION, sys.executable, _pglocks),
    "azure": (AZURITE_VERSION, "npm", _azurite),
    "kubernetes": (KUBERNETES_VERSION, "micromamba", _kubernetes),
    "s3": (SEAWEEDFS_VERSION, "micromamba", _seaweedfs),
    "minio": (MINIO_VERSION, "micromamba", _minio),
    "etcd": (ETCD_VERSION, "micromamba", _etcd),
    "mongodb": (MONGODB_VERSION, "micromamba", _mongodb),
    "actionlint": (ACTIONLINT_VERSION, "micromamba", _actionlint),
}
