"""A database session of every supported driver, in all three languages, behind one interface.

    begin, commit, rollback
    sql STATEMENT              Gives its first value, which must be text.
    lock NAME TIMEOUT URL      By the client of URL, or if that is None by the module's function.

Before `begin` a session is in autocommit. A failure is a `WorkerError` that starts with the error's class.
"""

import asyncio
import inspect
from pathlib import Path

import asyncpg
import psycopg
import psycopg2.extras
import sqlalchemy
import sqlalchemy.ext.asyncio
import sqlalchemy.orm
from django.conf import settings
from django.db import connections, transaction
from django.db.utils import ConnectionHandler

import crosslock
from support import Worker, WorkerError, unique
from support.workers import BUILT

NODE = Path(__file__).parent / "node"


class Blocking:
    def call(self, command, *arguments):
        try:
            return self.finish(getattr(self, command)(*arguments))
        except Exception as error:
            retryable = "retryable " if getattr(error, "retryable", False) else ""
            raise WorkerError(f"{retryable}{type(error).__name__}: {error}") from error

    def finish(self, result):
        return result

    def lock(self, name, timeout, url):
        return (crosslock.connect(url) if url else crosslock).transaction_lock(self.connection, name, timeout)

    def commit(self):
        return self.connection.commit()

    def rollback(self):
        return self.connection.rollback()

    def close(self):
        return self.connection.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.finish(self.close())


class Awaiting(Blocking):
    def __init__(self, url):
        self.loop = asyncio.new_event_loop()
        self.connection = self.finish(self.connect(url))

    def finish(self, result):
        return self.loop.run_until_complete(result) if inspect.isawaitable(result) else result

    def lock(self, name, timeout, url):
        store = crosslock.connect(url) if url else crosslock
        return store.transaction_lock_async(self.connection, name, timeout)

    def __exit__(self, *_):
        super().__exit__()
        self.loop.close()


class Psycopg(Blocking):
    """Begins implicitly, so that the lock can be the statement that opens the transaction."""

    def __init__(self, url):
        self.connection = psycopg.connect(
            url, autocommit=True, prepare_threshold=None, row_factory=psycopg.rows.dict_row
        )

    def begin(self):
        self.connection.autocommit = False

    def commit(self):
        self.connection.commit()
        self.connection.autocommit = True

    def rollback(self):
        self.connection.rollback()
        self.connection.autocommit = True

    def sql(self, statement):
        with self.connection.cursor() as cursor:
            cursor.execute(statement)
            return next(iter(cursor.fetchone().values())) if cursor.description else None


class Psycopg2(Psycopg):
    def __init__(self, url):
        self.connection = psycopg2.connect(url, cursor_factory=psycopg2.extras.RealDictCursor)
        self.connection.autocommit = True


class AsyncPsycopg(Awaiting):
    def connect(self, url):
        return psycopg.AsyncConnection.connect(url, autocommit=True, prepare_threshold=None)

    def begin(self):
        return self.sql("BEGIN")

    async def sql(self, statement):
        cursor = await self.connection.execute(statement)
        return (await cursor.fetchone())[0] if cursor.description else None


class Asyncpg(Awaiting):
    async def connect(self, url):
        self.pool = await asyncpg.create_pool(url, min_size=1, max_size=1, statement_cache_size=0)
        return await self.pool.acquire()

    def begin(self):
        self.transaction = self.connection.transaction()
        return self.transaction.start()

    def commit(self):
        return self.transaction.commit()

    def rollback(self):
        return self.transaction.rollback()

    def sql(self, statement):
        return self.connection.fetchval(statement)

    def close(self):
        self.pool.terminate()


def sqlalchemy_url(url, driver):
    return sqlalchemy.make_url(url).set(drivername=driver)


def scalar(result):
    return result.scalar() if getattr(result, "returns_rows", True) else None


class Sqlalchemy(Blocking):
    """`wrap` makes a `Connection` or a `Session` of an engine."""

    def __init__(self, url, wrap=sqlalchemy.Engine.connect, driver="postgresql+psycopg2"):
        self.wrap, self.engine = wrap, sqlalchemy.create_engine(sqlalchemy_url(url, driver))
        self.connection = wrap(self.engine.execution_options(isolation_level="AUTOCOMMIT"))

    def _switch(self, level):
        self.connection.close()
        self.connection = self.wrap(self.engine.execution_options(isolation_level=level))

    def begin(self):
        self._switch("READ COMMITTED")

    def commit(self):
        self.connection.commit()
        self.rollback()

    def rollback(self):
        self._switch("AUTOCOMMIT")

    def sql(self, statement):
        return scalar(self.connection.execute(sqlalchemy.text(statement)))

    def close(self):
        self.connection.close()
        self.engine.dispose()


class AsyncSqlalchemy(Awaiting):
    def __init__(self, url, wrap=sqlalchemy.ext.asyncio.AsyncEngine.connect):
        self.wrap = wrap
        super().__init__(url)

    def connect(self, url):
        # What SQLAlchemy's manual advises behind PgBouncer.
        options = {"prepared_statement_name_func": unique, "prepared_statement_cache_size": 0}
        self.engine = sqlalchemy.ext.asyncio.create_async_engine(
            sqlalchemy_url(url, "postgresql+asyncpg"), connect_args={**options, "statement_cache_size": 0}
        )
        return self._open("AUTOCOMMIT")

    async def _open(self, level):
        return await self.wrap(self.engine.execution_options(isolation_level=level)).__aenter__()

    async def _switch(self, level):
        await self.connection.close()
        self.connection = await self._open(level)

    def begin(self):
        return self._switch("READ COMMITTED")

    async def commit(self):
        await self.connection.commit()
        await self.rollback()

    def rollback(self):
        return self._switch("AUTOCOMMIT")

    async def sql(self, statement):
        return scalar(await self.connection.execute(sqlalchemy.text(statement)))

    async def close(self):
        await self.connection.close()
        await self.engine.dispose()


def django_database(url):
    parts = sqlalchemy.make_url(url)
    login = {"USER": parts.username, "PASSWORD": parts.password}
    address = {"HOST": parts.host, "PORT": parts.port, "NAME": parts.database}
    return {"ENGINE": "django.db.backends.postgresql", **login, **address}


class Django(Blocking):
    def __init__(self, url):
        if not settings.configured:
            settings.configure()
        self.connection = ConnectionHandler({"default": django_database(url)})["default"]
        self.connection.inc_thread_sharing()
        self.alias = unique()

    def call(self, *command):
        # Django keeps its connections per thread.
        connections[self.alias] = self.connection
        return super().call(*command)

    def begin(self):
        self.block = transaction.atomic(self.alias)
        self.block.__enter__()

    def commit(self):
        self.block.__exit__(None, None, None)

    def rollback(self):
        self.block.__exit__(Exception, Exception(), None)

    def sql(self, statement):
        with self.connection.cursor() as cursor:
            cursor.execute(statement)
            return cursor.fetchone()[0] if cursor.description else None


def process(language, *command):
    return Worker(language, "memory://", command)


DRIVERS = {
    "psycopg": Psycopg,
    "psycopg-async": AsyncPsycopg,
    "psycopg2": Psycopg2,
    "asyncpg": Asyncpg,
    "sqlalchemy": Sqlalchemy,
    "sqlalchemy-session": lambda url: Sqlalchemy(url, sqlalchemy.orm.Session),
    "sqlalchemy-async": AsyncSqlalchemy,
    "sqlalchemy-async-session": lambda url: AsyncSqlalchemy(url, sqlalchemy.ext.asyncio.AsyncSession),
    "django": Django,
    "node-postgres": lambda url: process("node", "node", NODE / "session.mjs", "pg", url),
    "prisma": lambda url: process("node", "node", NODE / "session.mjs", "prisma", url),
    "sqlx": lambda url: process("rust", BUILT / "examples" / "transaction_session", url),
}
