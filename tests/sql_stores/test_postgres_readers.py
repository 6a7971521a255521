"""Shared locks on Postgres, beside other programs' advisory locks and behind a pooler."""

import contextlib
import threading
import time

import psycopg
import pytest

from contract.checks import assert_freed, assert_taken
from support import PATIENCE, Background
from support.database import Database

from .checks import postgres_only


@pytest.mark.stores("postgres", "pgbouncer")
def test_readers_exclude_an_advisory_lock_and_overlap_with_a_shared_one(store, open_store, name):
    reader, key = store.connect().lock(name, shared=True), f"hashtext('{store.prefix}{name}')"
    with Database(open_store("postgres").base_url) as other:
        for held in [reader.acquire(), reader.acquire()]:
            assert not other.value(f"SELECT pg_try_advisory_xact_lock({key})")
            assert other.value(f"SELECT pg_try_advisory_xact_lock_shared({key})")
            held.release()
        assert other.value(f"SELECT pg_try_advisory_lock({key})")
        assert reader.try_acquire() is None


@contextlib.contextmanager
def readers_that_always_overlap(client, name):
    """Each lets go only once the next is in, or has been turned away."""
    lock, is_over = client.lock(name, shared=True), threading.Event()

    def read(held):
        while not is_over.wait(0.01):
            earlier, held = held, lock.try_acquire()
            if earlier:
                earlier.release()

    reading = Background(read, lock.acquire())
    try:
        yield
    finally:
        is_over.set()
        reading.result()


@pytest.mark.stores("postgres", "pgbouncer")
def test_readers_of_one_client_do_not_starve_another_programs_waiter(store, open_store, name):
    with (
        Database(open_store("postgres").base_url) as other,
        readers_that_always_overlap(store.connect(), name),
    ):
        other.sql(f"SET lock_timeout = '{PATIENCE}s'")
        other.sql(f"SELECT pg_advisory_xact_lock(hashtext('{store.prefix}{name}'))")


@postgres_only
def test_readers_do_not_starve_a_transaction_lock(store, name):
    client = store.connect()
    with psycopg.connect(store.base_url) as connection, readers_that_always_overlap(client, name):
        client.transaction_lock(connection, name, timeout=PATIENCE)
        assert client.lock(name, shared=True).try_acquire() is None


@pytest.mark.stores("pgbouncer")
def test_keys_of_two_numbers_are_carried_from_transaction_to_transaction(store, name):
    client, rival = store.connect(keys="rails"), store.connect(keys="rails")
    shared = f"{name}-shared"
    holds = [client.lock(name).acquire(), *(client.lock(shared, shared=True).acquire() for _ in range(2))]
    # The transaction is replaced every second, and by each release.
    for step in range(10):
        time.sleep(0.25)
        if step == 5:
            holds.pop().release()
        assert_taken(rival, name)
        assert_taken(rival, shared)
        assert rival.lock(name, shared=True).try_acquire() is None
        rival.lock(shared, shared=True, timeout=0).acquire().release()
    for held in holds:
        held.release()
        assert_freed(rival, held.name)
