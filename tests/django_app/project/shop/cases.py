"""Django's own runner runs these, on each database. test_runner.py starts it."""

import contextlib
import os
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor

from django.db import IntegrityError, connection, connections, transaction
from django.db.transaction import atomic
from django.test import SimpleTestCase, TestCase, TransactionTestCase, override_settings

import crosslock
from crosslock import ConfigError, LockLost, LockTimeout, lock
from crosslock.django import atomic_lock

from .models import Account, stores_during_migration

needs_server = unittest.skipIf(connection.vendor == "sqlite", "an in-memory database has one connection")


def store():
    return crosslock._client.default_store._client.label


def is_free(name="account"):
    if held := lock(name).try_acquire():
        held.release()
    return held is not None


def lose(held):
    held.set_max_hold(0.001)
    assert held.wait_lost(10)


def in_threads(*functions):
    def run(function):
        try:
            return function()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(run, functions))


class InAnyTestCase:
    """`TestCase` wraps each test in a transaction, which must change none of this."""

    def tearDown(self):
        assert is_free()

    def test_alone_it_ends_with_its_block(self):
        with atomic_lock("account") as held:
            assert connection.in_atomic_block and held.name == "account" and not is_free()
            Account.objects.create()
        assert is_free() and Account.objects.count() == 1

    def test_error_rolls_back(self):
        with self.assertRaises(KeyError), atomic_lock("account"):
            Account.objects.create()
            raise KeyError
        assert not Account.objects.exists()

    def test_nested_it_lasts_until_the_outermost_block_ends(self):
        for savepoint in (True, False):
            with atomic(savepoint=savepoint):
                with atomic(), atomic_lock("account"):
                    pass
                assert not is_free()
            assert is_free()

    def test_outer_rollback_releases(self):
        with self.assertRaises(KeyError), atomic():
            with atomic_lock("account"):
                pass
            raise KeyError
        assert is_free()
        with atomic():
            with atomic_lock("account") as held:
                lose(held)
            transaction.set_rollback(True)

    def test_savepoint_rollback_keeps_the_lock(self):
        with atomic():
            with self.assertRaises(KeyError), atomic_lock("account"):
                Account.objects.create()
                raise KeyError
            assert not is_free() and not Account.objects.exists()

    def test_one_transaction_takes_a_name_twice(self):
        with atomic():
            with atomic_lock("account") as first, atomic_lock("account") as second:
                pass
            with atomic_lock("account", timeout=0) as third:
                assert first is second is third

    def test_reader_lasts_until_the_commit_and_cannot_become_a_writer(self):
        if connection.vendor == "mysql":
            with self.assertRaises(crosslock.Unsupported), atomic_lock("account", shared=True):
                pass
            return
        with atomic():
            with atomic_lock("account", shared=True) as first, atomic_lock("account", shared=True) as second:
                assert first is second
            in_threads(lambda: lock("account", shared=True, timeout=0).acquire().release())
            assert not is_free()
            with self.assertRaises(crosslock.SelfDeadlock), atomic_lock("account"):
                pass

    def test_writer_also_counts_as_a_reader(self):
        with atomic_lock("account") as writer, atomic_lock("account", shared=True) as reader:
            assert reader is writer

    def test_loss_rolls_back(self):
        with self.assertRaises(LockLost), atomic_lock("account") as held:
            Account.objects.create()
            lose(held)
        assert not Account.objects.exists()

    def test_loss_after_the_inner_block_rolls_back_the_outer_one(self):
        with self.assertRaises(LockLost), atomic():
            Account.objects.create()
            with atomic_lock("account") as held, atomic_lock("other"):
                pass
            lose(held)
        assert not Account.objects.exists() and is_free("other")

    def test_error_of_the_body_goes_before_a_loss(self):
        with self.assertRaises(KeyError), atomic_lock("account") as held:
            lose(held)
            raise KeyError

    def test_timeout_leaves_the_outer_transaction_usable(self):
        with lock("account"), atomic():
            with self.assertRaises(LockTimeout), atomic_lock("account", timeout=0):
                pass
            Account.objects.create()
        assert Account.objects.count() == 1

    def test_decorator(self):
        @atomic_lock(lambda number: f"account:{number}")
        def by_argument(number):
            return connection.in_atomic_block, is_free("account:7")

        assert by_argument(7) == (True, False) and by_argument(8) == (True, True)
        assert atomic_lock("account")(is_free)() is False

    def test_atomic_requests(self):
        assert self.client.get("/").json() == {"free": False}
        for query, error in (("fail", KeyError), ("lose", LockLost)):
            assert is_free()
            with self.assertRaises(error), self.assertLogs("django.request"):
                self.client.get(f"/?{query}")
        assert Account.objects.count() == 1

    def test_early_release_warns_once_for_each_line(self):
        # Each class needs lines of its own.
        source = "for _ in range(3):\n with atomic(), lock('account'): pass\nwith atomic(): decorated()"
        with self.assertLogs("crosslock") as logs:
            exec(compile(source, type(self).__name__, "exec"), {**globals(), "decorated": lock("a")(store)})
        assert len(logs.output) == 2
        for line, output in zip((2, 3), logs.output, strict=True):
            assert f"{type(self).__name__}:{line}" in output and "atomic_lock" in output

    def test_right_order_does_not_warn(self):
        block = atomic()
        with self.assertNoLogs("crosslock"):
            with lock("account"), atomic():
                pass
            with atomic(), atomic_lock("account"):
                pass
            with block:
                held = lock("account").acquire()
            with block:
                held.release()
            with atomic(), atomic_lock("account", using="other"):
                pass

    def test_using_follows_that_databases_transaction(self):
        with atomic("other"):
            with atomic(), atomic_lock("account", using="other"):
                pass
            assert not is_free()

    def test_store_is_the_test_database(self):
        if connection.vendor == "sqlite":
            assert store() == "memory://django"
        else:
            assert store().endswith("/" + connection.settings_dict["NAME"]) and "/test_" in store()
            assert all("/test_" in each for each in stores_during_migration)
        # It must not keep the database from being dropped.
        lock(f"left by {os.getpid()} {type(self).__name__}").acquire()


class Wrapped(InAnyTestCase, TestCase):
    databases = "__all__"

    def test_adds_no_callback(self):
        with self.captureOnCommitCallbacks() as callbacks, atomic_lock("account"):
            pass
        assert callbacks == []


class Committing(InAnyTestCase, TransactionTestCase):
    databases = "__all__"

    def test_lock_is_held_at_the_commit_and_free_for_callbacks(self):
        seen, commit = [], connection._commit
        connection._commit = lambda: (seen.append(is_free()), commit())
        self.addCleanup(delattr, connection, "_commit")
        with atomic():
            transaction.on_commit(atomic_lock("account", timeout=0)(lambda: seen.append("callback")))
            with atomic_lock("account"):
                pass
        assert seen == [False, "callback", False]

    def test_loss_during_the_commit_is_reported_after_the_callbacks(self):
        seen, commit = [], connection._commit
        with self.assertRaisesRegex(LockLost, "was committed"), atomic_lock("account") as held:
            Account.objects.create()
            transaction.on_commit(lambda: seen.append("callback"))
            connection._commit = lambda: (commit(), lose(held), delattr(connection, "_commit"))
        assert seen == ["callback"] and Account.objects.exists()

    @unittest.skipUnless(connection.vendor == "postgresql", "it needs deferred constraints")
    def test_failed_commit_releases(self):
        with self.assertRaises(IntegrityError), atomic_lock("account"), connection.cursor() as cursor:
            cursor.execute("CREATE TEMP TABLE twice (n int UNIQUE INITIALLY DEFERRED)")
            cursor.execute("INSERT INTO twice VALUES (1), (1)")

    @needs_server
    def test_closed_connection_releases(self):
        with atomic():
            with atomic_lock("account"):
                Account.objects.create()
            connection.close()
        assert is_free() and not Account.objects.exists()

    def test_manual_transactions_are_refused(self):
        transaction.set_autocommit(False)
        with self.assertRaisesRegex(ConfigError, "autocommit"), atomic_lock("account"):
            pass
        transaction.rollback()
        transaction.set_autocommit(True)

    @needs_server
    def test_old_snapshot_is_refused(self):
        options = connection.settings_dict["OPTIONS"]
        options["isolation_level"] = 3 if connection.vendor == "postgresql" else "repeatable read"
        self.addCleanup(connection.close)
        self.addCleanup(options.pop, "isolation_level")
        connection.close()
        with atomic_lock("account"), atomic_lock("account"):
            with self.assertRaisesRegex(ConfigError, "READ COMMITTED"), atomic_lock("other"):
                pass

    @needs_server
    def test_plain_lock_loses_an_update(self):
        Account.objects.create()
        first_has_written, second_has_read = threading.Event(), threading.Event()

        def first():
            with atomic():
                with lock("account"):
                    Account.objects.update(balance=Account.objects.get().balance + 1)
                first_has_written.set()
                assert second_has_read.wait(10)

        def second():
            assert first_has_written.wait(10)
            with atomic(), lock("account"):
                balance = Account.objects.get().balance
                second_has_read.set()
                Account.objects.update(balance=balance + 1)

        with self.assertLogs("crosslock"):
            in_threads(first, second)
        assert Account.objects.get().balance == 1

    @needs_server
    def test_no_update_is_lost(self):
        Account.objects.create()
        shared = atomic_lock("account")

        def deposit(outer):
            for _ in range(25):
                with outer():
                    with shared:
                        mine = Account.objects.get()
                        mine.balance += 1
                        mine.save()
                    Account.objects.count()  # The rest of a request.

        in_threads(*[lambda: deposit(atomic)] * 3, lambda: deposit(contextlib.nullcontext))
        assert Account.objects.get().balance == 100


class WithoutQueries(SimpleTestCase):
    def test_overridden_setting_is_followed(self):
        before = store()
        with override_settings(CROSSLOCK_URL="memory://overridden"):
            assert store() == "memory://overridden"
        assert store() == before

    def test_configure_is_left_alone(self):
        with crosslock.configure("memory://mine"), override_settings(CROSSLOCK_URL="memory://overridden"):
            assert store() == "memory://mine"

    def test_bad_arguments(self):
        async def coroutine():
            pass

        def generator():
            yield

        for call in (
            lambda: atomic_lock(""),
            lambda: atomic_lock("account", timeout=-1),
            lambda: atomic_lock("account")(coroutine),
            lambda: atomic_lock("account")(generator),
            lambda: atomic_lock(str).__enter__(),
        ):
            self.assertRaises(ConfigError, call)
