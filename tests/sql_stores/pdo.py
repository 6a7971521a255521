"""Another program's connection to the database: to lock as Laravel does, and to see the server's side."""

from pathlib import Path

from support import Worker


class Pdo(Worker):
    """pdo.php has the commands."""

    def __init__(self, url):
        super().__init__("php", url, ["php", Path(__file__).with_suffix(".php")])
        self.is_postgres = url.startswith("p")

    def sql(self, *statements):
        """The rows of the last statement."""
        return [self.call("sql", statement) for statement in statements][-1]

    def value(self, statement):
        ((value,),) = self.sql(statement)
        return value

    def advisory_locks(self, name):
        """Postgres's backends that hold `name` or wait for it, each with whether it holds."""
        key = "(classid::int8 << 32 | objid::int8)"
        where = f"locktype = 'advisory' AND {key} = hashtext('{name}')"
        return dict(self.sql(f"SELECT pid, granted FROM pg_locks WHERE {where}"))

    def waiting_for(self, name):
        """The connections that are queued on the server for `name`."""
        if self.is_postgres:
            return [pid for pid, holds in self.advisory_locks(name).items() if not holds]
        listing = (
            "SELECT PROCESSLIST_ID FROM performance_schema.metadata_locks JOIN performance_schema.threads "
            "ON THREAD_ID = OWNER_THREAD_ID WHERE OBJECT_TYPE = 'USER LEVEL LOCK' "
            f"AND LOCK_STATUS = 'PENDING' AND COALESCE(OBJECT_NAME, OBJECT_SCHEMA) = '{name}'"
        )
        return [id for (id,) in self.sql(listing)]

    def end_connection(self, id):
        self.sql(f"SELECT pg_terminate_backend({id})" if self.is_postgres else f"KILL {id}")

    def interrupt_statement(self, id):
        self.sql(f"SELECT pg_cancel_backend({id})" if self.is_postgres else f"KILL QUERY {id}")
