"""Which store the app chooses, and what its checks say."""

import pytest

import crosslock
from support import unique
from support.database import Database

from .helpers import SQLITE, database_at, output_of, python

ODD_PASSWORD = "p@ss:/?#&=+ %41é"
CHECK = ["-m", "django", "check", "--deploy", "--tag", "crosslock"]


def assert_busy_in_django(client, name, **options):
    with client.lock(name):
        assert output_of(f"print(crosslock.lock({name!r}).try_acquire())", **options) == "None\n"


def test_start_up_connects_to_nothing():
    source = """
        import os
        assert len(os.listdir("/proc/self/task")) == 1
        print(store())
    """
    database = database_at("postgres://app:secret@127.0.0.1:1/app")
    assert output_of(source, database=database) == "postgres://app@127.0.0.1:1/app\n"


def test_setting_goes_before_the_variable_which_goes_before_the_database():
    variables = {"CROSSLOCK_URL": "memory://variable"}
    assert output_of("print(store())", variables=variables) == "memory://variable\n"
    warning, label = output_of(
        "print(store())", variables=variables, CROSSLOCK_URL="memory://setting"
    ).splitlines()
    assert "crosslock.W001" in warning and label == "memory://setting"


def test_earlier_configure_is_kept():
    source = "import crosslock, django; crosslock.configure('memory://mine'); django.setup()\n"
    source += "print(crosslock._client.default_store._client.label)"
    assert python("-c", source) == (0, "memory://mine\n")


@pytest.mark.parametrize("as_variable", [False, True])
def test_previous_url(open_store, name, as_variable):
    old = open_store("file")
    given = {"CROSSLOCK_PREVIOUS_URL": old.url()}
    assert_busy_in_django(old.connect(), name, **({"variables": given} if as_variable else given))


@pytest.mark.stores("postgres", "mysql")
def test_socket_odd_password_and_options(store, name):
    user = unique("user").replace("-", "_")
    with Database(store.base_url) as server, crosslock.connect(store.base_url) as client:
        if server.is_postgres:
            server.sql(f"CREATE USER {user} PASSWORD '{ODD_PASSWORD}'")
            socket = server.value("SHOW unix_socket_directories")
            options = {"sslmode": "prefer", "options": "-c search_path=a,b", "pool": {"max_size": 2}}
            options |= {"isolation_level": 2, "server_side_binding": True, "prepare_threshold": None}
        else:
            server.sql(f"CREATE USER {user} IDENTIFIED BY '{ODD_PASSWORD}'")
            server.sql(f"GRANT SELECT ON *.* TO {user}")
            socket = server.value("SELECT @@socket")
            options = {"init_command": "SET a=1", "charset": "utf8mb4", "isolation_level": "read committed"}
        try:
            database = database_at(store.base_url, USER=user, PASSWORD=ODD_PASSWORD, OPTIONS=options)
            assert_busy_in_django(client, name, database=database)
            assert_busy_in_django(client, name, database={**database, "HOST": socket})
        finally:
            server.sql(f"DROP USER {user}")


def test_postgres_service(open_store, name, tmp_path):
    url = open_store("postgres").base_url
    at = database_at(url)
    lines = [f"{key.lower()}={at[key]}" for key in ("HOST", "PORT", "USER", "PASSWORD")]
    (tmp_path / "services").write_text("\n".join(["[shop]", f"dbname={at['NAME']}", *lines]))
    with crosslock.connect(url) as client:
        database = {"ENGINE": at["ENGINE"], "OPTIONS": {"service": "shop"}}
        variables = {"PGSERVICEFILE": str(tmp_path / "services")}
        assert_busy_in_django(client, name, database=database, variables=variables)


def test_mysql_tls_dictionary_is_never_weakened():
    source = """
        from django.db import connection
        from crosslock.django._database import url_of
        for ssl in ({}, {"ca": "a.pem"}, {"ca": "a.pem", "check_hostname": False}, {"check_hostname": False}):
            connection.settings_dict["OPTIONS"] = {"ssl": ssl}
            print(url_of(connection, is_test=False).removeprefix("mysql://?"))
    """
    assert output_of(source, database={"ENGINE": "django.db.backends.mysql"}).splitlines() == [
        "",
        "ssl_ca=a.pem",
        "ssl_ca=a.pem&ssl=required",
        "ssl=required",
    ]


@pytest.mark.parametrize("form", ["{}", "file:{}?mode=rwc"])
def test_sqlite_locks_beside_its_file(tmp_path, name, form):
    database = {**SQLITE, "NAME": form.format(tmp_path / "my db.sqlite3")}
    with crosslock.connect((tmp_path / "my db.sqlite3.locks").as_uri()) as client:
        assert_busy_in_django(client, name, database=database)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"CROSSLOCK_URL": "postgres://app:hunter2@db/app?tll=5"}, "tll"),
        ({"CROSSLOCK_URL": ""}, "CROSSLOCK_URL: the URL is empty"),
        ({"CROSSLOCK_PREVIOUS_URL": ["hunter2"]}, "CROSSLOCK_PREVIOUS_URL: it must be a str"),
        ({"database": {}}, "django.db.backends.dummy cannot keep locks"),
        (
            {"database": database_at("mysql://app:hunter2@db/app", OPTIONS={"read_default_file": "my.cnf"})},
            "read_default_file",
        ),
    ],
)
def test_unusable_store_fails_the_check_and_every_lock(options, cause):
    source = """
        from django.core import checks
        (problem,) = checks.run_checks(tags=["crosslock"], include_deployment_checks=True)
        assert problem.is_serious()
        try:
            crosslock.lock("job").acquire()
        except crosslock.LockError as error:
            print(error)
    """
    logged, raised = output_of(source, **options).splitlines()
    assert cause in logged and "crosslock.E001" in logged and "manage.py-check" in raised
    assert "hunter2" not in logged + raised


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"CROSSLOCK_URL": "memory://"}, "crosslock.W002"),
        ({"CROSSLOCK_URL": "local://"}, "crosslock.W003"),
        ({"database": {**SQLITE, "NAME": "db.sqlite3"}}, "no issues"),
        ({"CROSSLOCK_URL": "redis://127.0.0.1:1"}, "no issues"),
    ],
)
def test_deployment_check(options, expected):
    code, output = python(*CHECK, **options)
    assert code == 0 and expected in output, output


def test_atomic_lock_needs_the_app():
    source = "from crosslock.django import atomic_lock\nwith atomic_lock('job'): pass"
    code, output = python("-c", source, INSTALLED_APPS=[])
    assert code == 1 and "INSTALLED_APPS" in output.splitlines()[-1]
