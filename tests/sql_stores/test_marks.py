"""The table in which `once` keeps its marks."""

import pytest

from support import in_parallel, unique
from support.database import Database

from .checks import each_server, in_database, mysql_family, postgres_only, refusal

each_table = pytest.mark.parametrize(
    ("layout", "table"), [(None, "crosslock_once"), ("table", "crosslock_locks_once")]
)


def runs(client, name="job"):
    return bool(client.once(name, 60)(lambda: True)())


def refusal_before_the_work(client):
    return refusal(client.once("refused", 60)(lambda: pytest.fail("the work ran")))


@each_server
@each_table
def test_without_create_the_error_gives_a_statement_that_works(database, layout, table):
    database.connected(layout=layout)
    client = database.connect(layout=layout, create="false")
    statement = refusal_before_the_work(client).splitlines()[-1]
    with Database(database.base_url) as server:
        assert table not in server.tables()
        server.sql(statement)
        assert table in server.tables()
    assert [runs(client), runs(client)] == [True, False]


@each_server
def test_account_that_could_not_write_the_mark_does_not_do_the_work(account, database):
    limited = in_database(account, database.title)
    with Database(database.base_url) as server:
        if not server.is_postgres:
            server.sql(f"GRANT SHOW VIEW ON {database.title}.* TO {account.user}")
        assert "CREATE TABLE IF NOT EXISTS crosslock_once" in refusal_before_the_work(limited.connect())
        assert runs(database.connect(), "first")
        for right in ["SELECT", "INSERT", "UPDATE", "DELETE"]:
            assert "needs SELECT, INSERT, UPDATE and DELETE" in refusal_before_the_work(limited.connect())
            server.sql(f"GRANT {right} ON crosslock_once TO {account.user}")
    assert [runs(limited.connect(), name) for name in ("first", "second")] == [False, True]


@postgres_only
def test_roles_with_different_search_paths_share_their_marks(account, database):
    with Database(database.base_url) as server:
        server.sql(f"CREATE SCHEMA {account.user} AUTHORIZATION {account.user}")
        first, second = in_database(account, database.title).connect(), database.connect()
        assert [runs(first), runs(second)] == [True, False]
        assert [runs(second, "other"), runs(first, "other")] == [True, False]
        assert server.sql("SELECT schemaname FROM pg_tables WHERE tablename = 'crosslock_once'") == [
            (account.user,)
        ]


@each_server
@each_table
def test_client_outlives_the_table_being_dropped(database, layout, table):
    client = database.connect(layout=layout)
    assert runs(client)
    with Database(database.base_url) as server:
        server.sql(f"DROP TABLE {table}")
        assert [runs(client), runs(client)] == [True, False]
        with client.once("under way", 60):
            server.sql(f"DROP TABLE {table}")
    assert not runs(client, "under way")


@mysql_family
def test_mysql_marks_belong_to_a_database_though_its_locks_do_not(store, database, name):
    here, there = store.connect(), database.connect()
    with here.once(name, 60):
        assert not runs(there, name)
    assert runs(there, name)
    assert "in the URL's database" in refusal_before_the_work(in_database(store, "").connect())


@postgres_only
def test_two_search_paths_that_begin_together_use_one_table(account, database):
    with Database(database.base_url) as server:
        server.sql(f"CREATE SCHEMA {account.user} AUTHORIZATION {account.user}")
        server.sql(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {account.user}")
        for _ in range(15):
            clients = [in_database(account, database.title).connected(), database.connected()]
            assert in_parallel(lambda client: runs(client, unique()), clients) == [True, True]
            assert [runs(client) for client in clients] == [True, False]
            assert len(server.sql("SELECT 1 FROM pg_class WHERE relname = 'crosslock_once'")) == 1
            for client in clients:
                client.close()
            server.sql(f"DROP TABLE IF EXISTS public.crosslock_once, {account.user}.crosslock_once")
