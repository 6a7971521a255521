"""Runs project/shop/cases.py, which tests `atomic_lock`, under `manage.py test`."""

import pytest

from support import unique
from support.database import Database

from .helpers import SQLITE, database_at, output_of, python

MANAGE = """
import multiprocessing, sys
from django.core.management import execute_from_command_line
multiprocessing.set_start_method(sys.argv.pop(1))
execute_from_command_line()
"""


def assert_cases_pass(database, *flags, start_method="fork"):
    database = {**database, "ATOMIC_REQUESTS": True}
    other = SQLITE
    if start_method == "spawn":  # It would copy a SQLite database into the project's folder.
        other = {**database, "ATOMIC_REQUESTS": False, "TEST": {"NAME": unique("test_other")}}
    command = ["-c", MANAGE, start_method, "test", "shop.cases", "--noinput", *flags]
    code, output = python(*command, DATABASES={"default": database, "other": other})
    assert code == 0 and "\nOK" in output and "Ran 0" not in output, output


@pytest.mark.stores("postgres", "mysql", "mariadb")
def test_on_each_server(store):
    # No database has this name, so a lock that did not follow the test database would fail.
    assert_cases_pass(database_at(store.base_url, NAME=unique("shop")))


def test_on_sqlite():
    assert_cases_pass(SQLITE)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_in_parallel(open_store, start_method):
    url, name = open_store("postgres").base_url, unique("shop")
    flags = ["--parallel", "2", "-k", "test_store_is_the_test_database", "-k", "test_nested"]
    assert_cases_pass(database_at(url, NAME=name), *flags, start_method=start_method)
    with Database(url) as server:
        assert server.sql(f"SELECT datname FROM pg_database WHERE datname LIKE '%{name}%'") == []


def test_processes_lose_no_update(open_store):
    source = """
        import multiprocessing
        from django.db import connection, transaction
        from crosslock.django import atomic_lock
        from shop.models import Account

        def deposit(_):
            with transaction.atomic():
                with atomic_lock("account"):
                    Account.objects.update(balance=Account.objects.get().balance + 1)
                Account.objects.count()

        name = connection.settings_dict["NAME"]
        connection.creation.create_test_db(verbosity=0)
        try:
            Account.objects.create()
            connection.close()
            with multiprocessing.get_context("fork").Pool(4) as pool:
                pool.map(deposit, range(100), chunksize=1)
            print("total", Account.objects.get().balance)
        finally:
            connection.creation.destroy_test_db(name, verbosity=0)
        assert store().endswith("/" + name)
    """
    database = database_at(open_store("postgres").base_url, NAME=unique("shop"))
    assert "total 100" in output_of(source, database=database).splitlines()
