"""What a transaction lock promises, with each real driver."""

import contextlib
import threading

import psycopg
import pytest

import servers
from support import Background, WorkerError, in_parallel, stopwatch, unique, wait_until

from .sessions import DRIVERS

pytestmark = pytest.mark.stores("postgres", "pgbouncer")
directly = pytest.mark.stores("postgres")

SETTINGS = "SELECT current_setting('lock_timeout') || ' ' || current_setting('statement_timeout')"
HELD = "SELECT count(*)::text FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"


@contextlib.contextmanager
def rival_holding(admin, name):
    """As other programs take it, with the server's own hash."""
    with admin.transaction():
        admin.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [name])
        yield


def waiter_for(admin, name):
    """The backend that is queued for `name`, once there is one."""
    query = (
        "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted AND objid = hashtext(%s)::oid"
    )
    return wait_until(lambda: admin.execute(query, [name]).fetchone())[0]


@pytest.fixture
def account(admin):
    table = unique().replace("-", "_")
    admin.execute(f"CREATE TABLE {table} AS SELECT 1000 AS balance")
    yield table
    admin.execute(f"DROP TABLE {table}")


def debit(session, account, before=lambda: None, between=lambda: None):
    session.call("begin")
    before()
    balance = int(session.call("sql", f"SELECT balance::text FROM {account}"))
    between()
    session.call("sql", f"UPDATE {account} SET balance = {balance - 1}")
    session.call("commit")


def test_concurrent_debits_by_all_drivers_lose_no_update(session_of, store, admin, account):
    sessions = [session_of(driver, store.base_url, number) for driver in DRIVERS for number in range(2)]

    def debit_often(session):
        for _ in range(10):
            debit(session, account, before=lambda: session.call("lock", account, None, None))

    in_parallel(debit_often, sessions)
    assert admin.execute(f"SELECT balance FROM {account}").fetchone() == (1000 - 10 * len(sessions),)


@directly
def test_the_same_debits_without_the_lock_do_lose_updates(session_of, store, admin, account):
    both_have_read = threading.Barrier(2)
    sessions = [session_of("psycopg", store.base_url, number) for number in range(2)]
    in_parallel(lambda session: debit(session, account, between=both_have_read.wait), sessions)
    assert admin.execute(f"SELECT balance FROM {account}").fetchone() == (999,)


def test_it_shares_its_key_with_lock_and_ends_with_the_transaction(transaction, store):
    name = unique("it's 100% $$ :ключ")
    ordinary = store.connect().lock(name)
    for end in ("commit", "rollback"):
        with ordinary:
            with pytest.raises(WorkerError, match=r"^LockTimeout"):
                transaction.call("lock", name, 0, store.url())
        transaction.call("lock", name, 0, store.url())
        transaction.call("lock", store.prefix + name, 0, None)
        assert ordinary.try_acquire() is None
        transaction.call(end)
        transaction.call("begin")
    ordinary.try_acquire().release()


def test_a_timeout_leaves_the_transaction_usable_and_its_settings_unchanged(transaction, admin, name):
    transaction.call("lock", unique(), 0, None)
    transaction.call("sql", "SET LOCAL lock_timeout = '7ms'")
    with rival_holding(admin, name):
        for limit, timeout in [("0", 0), ("0", 0.0004), ("1min", 0.15)]:
            transaction.call("sql", f"SET LOCAL statement_timeout = '{limit}'")
            elapsed = stopwatch()
            with pytest.raises(WorkerError, match=f"^LockTimeout: .*{name}"):
                transaction.call("lock", name, timeout, None)
            assert timeout <= elapsed() < timeout + 1.8
            assert transaction.call("sql", SETTINGS) == f"7ms {limit}"
            assert transaction.call("sql", HELD) == "1"


def test_an_endless_wait_outlasts_the_callers_own_timeouts_and_puts_them_back(session_of, store, admin):
    names = {driver: unique() for driver in DRIVERS}

    def wait(driver):
        session = session_of(driver, store.base_url)
        session.call("begin")
        session.call("sql", "SET LOCAL lock_timeout = '7ms'")
        session.call("sql", "SET LOCAL statement_timeout = '1500ms'")
        session.call("lock", names[driver], None, None)
        after = session.call("sql", SETTINGS), session.call("sql", HELD)
        session.call("commit")
        return (*after, session)

    with contextlib.ExitStack() as rivals:
        for name in names.values():
            rivals.enter_context(rival_holding(admin, name))
        waits = [Background(wait, driver) for driver in DRIVERS]
        for name in names.values():
            waiter_for(admin, name)
        # Longer than the first slice of the wait, too.
        admin.execute("SELECT pg_sleep(2.5)")
        assert not any(each.done() for each in waits)
    for each in waits:
        settings, held, session = each.result()
        assert (settings, held) == ("7ms 1500ms", "1")
        session.call("begin")
        assert session.call("sql", SETTINGS) == "0 0"
        session.call("rollback")


@pytest.mark.parametrize("driver", [driver for driver in DRIVERS if driver != "sqlx"])
def test_autocommit_is_refused(session_of, driver, store, name):
    refusal = r"^ConfigError: .*not in a transaction"
    if store.name == "pgbouncer" and driver.startswith("sqlalchemy-async"):
        # Outside a transaction, this driver can prepare any statement on one backend and run it on another.
        refusal += r"|^StoreError: .*prepared statement .* does not exist"
    with pytest.raises(WorkerError, match=refusal):
        session_of(driver, store.base_url).call("lock", name, None, None)


@directly
@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_isolation_with_a_stale_snapshot_is_refused_and_takes_nothing(transaction, name, level):
    transaction.call("sql", f"SET TRANSACTION ISOLATION LEVEL {level}")
    with pytest.raises(WorkerError, match=f"^ConfigError: .*at {level} .*use READ COMMITTED"):
        transaction.call("lock", name, None, None)
    assert transaction.call("sql", HELD) == "0"


@directly
def test_a_failed_transaction_is_told_to_roll_back(transaction, name):
    with pytest.raises(WorkerError, match="division by zero"):
        transaction.call("sql", "SELECT (1 / 0)::text")
    with pytest.raises(WorkerError, match=r"^ConfigError: .*roll it back"):
        transaction.call("lock", name, None, None)


@directly
def test_a_deadlock_is_a_retryable_error_and_not_a_timeout(transaction, store, admin, name):
    mine = unique()
    transaction.call("sql", "SET LOCAL deadlock_timeout = '50ms'")
    transaction.call("lock", mine, 0, None)
    with psycopg.connect(store.base_url) as rival:
        rival.execute("SET deadlock_timeout = '1min'")
        rival.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [name])
        waiting = Background(rival.execute, "SELECT pg_advisory_xact_lock(hashtext(%s))", [mine])
        waiter_for(admin, mine)
        with pytest.raises(WorkerError, match=r"^retryable StoreError: .*deadlock: .*roll back"):
            transaction.call("lock", name, None, None)
        waiting.result()


@directly
def test_a_connection_that_dies_while_waiting_is_a_retryable_store_error(driver, store, admin, name):
    with DRIVERS[driver](store.base_url) as session, rival_holding(admin, name):
        session.call("begin")
        waiting = Background(session.call, "lock", name, None, None)
        admin.execute("SELECT pg_terminate_backend(%s)", [waiter_for(admin, name)])
        with pytest.raises(WorkerError, match=r"^retryable StoreError"):
            waiting.result()


def test_waits_that_end_about_when_the_lock_comes_free_hold_it_exactly_when_they_say_so(
    session_of, store, name
):
    def contend(session):
        outcomes = set()
        for _ in range(60):
            session.call("begin")
            try:
                session.call("lock", name, 0.002, None)
                outcome = "granted"
            except WorkerError as error:
                outcome = str(error).partition(":")[0]
            outcomes.add((outcome, session.call("sql", HELD), session.call("sql", SETTINGS)))
            session.call("commit")
        return outcomes

    seen = in_parallel(contend, [session_of("psycopg", store.base_url, number) for number in range(6)])
    assert set().union(*seen) == {("granted", "1", "0 0"), ("LockTimeout", "0", "0 0")}


@directly
def test_a_standby_is_refused_unless_the_client_allows_it(store, name):
    with servers.Postgres() as primary:
        with DRIVERS["psycopg"](primary.standby().url) as session:
            session.call("begin")
            with pytest.raises(WorkerError, match=r"^StoreError: .*standby"):
                session.call("lock", name, 0, None)
            session.call("lock", name, 0, store.url(allow_unsafe="true"))
            assert session.call("sql", HELD) == "1"
