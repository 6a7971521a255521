"""The real Laravel `Cache::lock` and Symfony Lock."""

import contextlib
import hashlib
from pathlib import Path
from types import SimpleNamespace

import pytest

import servers
from contract.checks import assert_free, assert_taken
from support import PATIENCE, Worker, unique
from support.doctor import doctor
from support.workers import ROOT

from . import checks

PHP = ["php", "-d", "error_reporting=E_ERROR", Path(__file__).with_name("locks.php")]

pytestmark = pytest.mark.stores("postgres", "mysql", "mariadb", "redis")
each_framework = pytest.mark.parametrize("framework", ["laravel", "symfony"])


@pytest.fixture
def framework():
    return "laravel"


@pytest.fixture
def shared(store, framework, request):
    """`php()` starts the framework, and `connect()` and `worker()` share its locks."""
    application, is_redis = unique("shop").replace("-", ""), store.name == "redis"
    store = store if is_redis else request.getfixturevalue("database")
    prefix = f"{application}_database_{application}_cache:" if is_redis else f"{application}_cache"
    options = {"lock_prefix": prefix if framework == "laravel" else None}
    if not is_redis:
        options["layout"] = framework
    with contextlib.ExitStack() as cleanup:

        def php():
            worker = Worker("php", store.base_url, PHP, FRAMEWORK=framework, APP_NAME=application)
            # The table is then the framework's own.
            warm_up = unique()
            assert cleanup.enter_context(worker).call("acquire", warm_up)
            worker.call("release", warm_up)
            return worker

        yield SimpleNamespace(
            php=php,
            connect=lambda: store.connect(**options),
            worker=lambda: store.worker(ttl=1, **options),
        )


@each_framework
def test_each_excludes_the_other(shared, name):
    php = shared.php()
    for each in (name, f"{name} Zoë's \\ 🔒".ljust(180, "é")):
        checks.assert_exclude_each_other(shared.connect(), php, each)


@each_framework
def test_no_update_is_lost(shared, name, tmp_path):
    # Only one: on InnoDB, a framework's INSERT can deadlock with the UPDATE of its own other process.
    frameworks, clients = [shared.php()], [shared.connect() for _ in range(3)]
    checks.assert_no_update_is_lost(clients, frameworks, name, tmp_path / "counter")


@each_framework
def test_renewed_hold_is_neither_taken_over_nor_cleaned_up(shared, name):
    php = shared.php()
    checks.assert_renewed_hold_is_never_taken_over(shared.connect(), php, name)


@each_framework
def test_each_takes_over_from_the_dead(shared, name):
    php = shared.php()
    checks.assert_each_takes_over_from_the_dead(shared.connect(), php, shared.worker(), name)


@each_framework
def test_frameworks_lock_is_listed_and_can_be_broken(shared, name):
    php = shared.php()
    checks.assert_break_frees_the_librarys_lock(shared.connect(), php, name)


def test_laravels_lock_without_an_end_is_busy_and_its_force_release_is_a_loss(shared, name):
    php, client = shared.php(), shared.connect()
    assert php.call("acquire", name, 0)
    assert_taken(client, name)
    php.call("release", name)
    held = client.lock(name, ttl=3).acquire()
    php.call("force_release", name)
    assert held.wait_lost(PATIENCE)


@pytest.mark.stores("postgres", "redis")
def test_symfonys_readers_exclude_and_are_excluded(store, name):
    framework = "symfony" if store.name == "redis" else "symfony+advisory"
    client = store.connect(lock_prefix=None, keys=None if store.name == "redis" else "symfony")
    with (
        Worker("php", store.base_url, PHP, FRAMEWORK=framework) as first,
        Worker("php", store.base_url, PHP, FRAMEWORK=framework) as second,
    ):
        checks.assert_exclude_each_other(client, first, name)
        with client.lock(name):
            assert not first.call("read", name)
        assert first.call("read", name) and second.call("read", name)
        for reader in (first, second):
            assert_taken(client, name)
            reader.call("release", name)
        assert_free(client, name)


@pytest.mark.stores("redis")
def test_doctor_suggests_the_prefix_of_a_lock_that_laravel_holds(store, framework, name):
    with (
        servers.Redis() as server,
        Worker("php", server.url, PHP, FRAMEWORK=framework, APP_NAME="shop") as php,
    ):
        assert "sharing" not in doctor(server.url)[1]
        assert php.call("acquire", name)
        assert "lock_prefix=shop_database_shop_cache: would" in doctor(server.url)[1]["sharing"]
        assert "sharing" not in doctor(f"{server.url}?lock_prefix=shop_database_shop_cache:")[1]


@pytest.mark.stores("redis")
def test_guide_has_the_names_that_laravel_gives_its_jobs(shared):
    php, guide = shared.php(), (ROOT / "docs/guides/frameworks.md").read_text()
    for feature in ("WithoutOverlapping", "ShouldBeUnique"):
        assert f"`{php.call('name_of', feature)}`" in guide
    digest = hashlib.sha1(b"0 * * * *php artisan report:send").hexdigest()
    assert php.call("name_of", "schedule") == f"framework/schedule-{digest}"
    assert f"framework/schedule-{digest}" in guide
