"""`previous`: a fleet moves from one store to another while it runs."""

import contextlib
import itertools
import os
import subprocess
import sys
import threading
import time
from dataclasses import replace

import psycopg
import pytest

import crosslock
from contract.checks import Occupancy, assert_free, assert_freed, assert_rising, assert_taken
from support import LANGUAGES, PATIENCE, Background, Worker, in_parallel, unique, urls, wait_until
from support.fence import run_for_fence
from support.workers import BUILT

MOVES = [
    ("redis", "postgres_table"),
    ("postgres_table", "redis"),
    ("postgres", "postgres_table"),
    ("mysql", "mysql_table"),
    ("file", "redis"),
    ("redis", "postgres_laravel"),
    ("memory", "cassandra"),
    ("azure", "mariadb"),
]
# Their tokens are transaction ids.
WITHOUT_TOKENS = [("redis", "postgres"), ("postgres", "redis"), ("zookeeper", "mysql"), ("file", "zookeeper")]


def each(moves):
    return pytest.mark.parametrize("move", moves, ids=" to ".join, indirect=True)


class Move:
    """Each store has a prefix of its own."""

    def __init__(self, old, new):
        self.old, self.new = old, new

    def both(self, **options):
        return self.new.connect(previous=self.old.url(), **options)


@pytest.fixture
def move(request, open_store):
    stores = [open_store(name) for name in getattr(request, "param", MOVES[0])]
    for store in stores:
        # A move raises a table's tokens for good, which would part it from the database's own.
        if store.rows:
            store.kind = replace(store.kind, options={**store.options, "table": unique("moved")})
    return Move(*stores)


@each(MOVES + WITHOUT_TOKENS)
def test_excludes_the_clients_of_either_store_and_keeps_nothing_while_it_waits(move, name):
    both, clients = move.both(), [move.old.connect(), move.new.connect()]
    with both.lock(name, metadata="moving"):
        for client in clients:
            assert_taken(client, name)
        assert both.holder(name).name == name
    for client, other in (clients, clients[::-1]):
        with client.lock(name):
            assert_taken(both, name)
            assert both.holder(name).id == client.holder(name).id
            waiter = Background(both.lock(name).acquire)
            time.sleep(0.3)
            assert_freed(other, name)
            assert not waiter.done()
        waiter.result().release()
    for client in clients:
        assert_free(client, name)


@each(MOVES)
def test_tokens_rise_through_both_steps(move, name):
    old, both, new = move.old.connect(), move.both(), move.new.connect()
    tokens = []
    for client in (old, both, old, both, both, new, both, new):
        with client.lock(name) as held:
            tokens.append(held.fencing_token())
    assert_rising(tokens)


def test_tokens_rise_though_none_is_asked_for_during_the_move(move, name):
    def token(client):
        with client.lock(name) as held:
            return held.fencing_token()

    old, new = move.old.connect(), move.new.connect()
    first = token(old)
    assert_free(move.both(), name)
    wait_until(lambda: token(new) > first)
    assert_rising([token(old), token(new)])


@each(WITHOUT_TOKENS)
def test_token_that_could_fall_is_unsupported_and_the_lock_stands(move, name):
    with move.both().lock(name) as held:
        with pytest.raises(crosslock.Unsupported, match="cannot keep rising"):
            held.fencing_token()
        assert not held.lost
    done = run_for_fence(move.new.url(), ["env", f"CROSSLOCK_PREVIOUS_URL={move.old.url()}"])
    assert (done.returncode, done.stdout) == (0, "none\n"), done.stderr
    assert "cannot keep rising" in done.stderr


def test_contending_fleet_moves_in_two_rolling_steps(move, name, tmp_path):
    """Each worker is replaced in turn by a process with the next settings, while the others go on."""
    ledger, stop = tmp_path / "ledger", threading.Event()
    ledger.touch()
    steps = [
        (move.old.url(), {}),
        (move.new.url(), {"CROSSLOCK_PREVIOUS_URL": move.old.url()}),
        (move.new.url(), {}),
    ]
    wanted, reached = dict.fromkeys(LANGUAGES, 0), dict.fromkeys(LANGUAGES, -1)

    def serve(language):
        while not stop.is_set():
            step = wanted[language]
            url, variables = steps[step]
            with Worker(language, url, **variables) as worker:
                while wanted[language] == step and not stop.is_set():
                    worker.call("deposit", name, str(ledger), 5)
                    reached[language] = step

    servers = [Background(serve, language) for language in LANGUAGES]
    try:
        for step, language in itertools.product(range(3), LANGUAGES):
            wanted[language], deadline = step, time.monotonic() + 60
            while reached[language] < step and not any(server.done() for server in servers):
                assert time.monotonic() < deadline
                time.sleep(0.05)
            time.sleep(0.5)
    finally:
        stop.set()
    for server in servers:
        server.result(60)
    lines = [line.split() for line in ledger.read_text().splitlines()]
    assert [int(count) for count, _, _ in lines] == list(range(1, len(lines) + 1))
    assert_rising([int(token) for _, token, _ in lines])
    assert reached == dict.fromkeys(LANGUAGES, 2)


@each([("redis", "postgres_table"), ("postgres", "file")])
@pytest.mark.parametrize("side", ["old", "new"])
def test_loss_on_either_store_is_a_loss_and_frees_the_other(move, side, name):
    held = move.both().lock(name, ttl=3).acquire()
    assert getattr(move, side).connect().force_release(name)
    assert held.wait_lost(PATIENCE)
    assert_freed(move.both(), name)
    with pytest.raises(crosslock.LockLost):
        held.release()


@pytest.mark.parametrize("side", ["old", "new"])
def test_outage_of_either_store_is_an_error_and_keeps_no_lock_on_the_other(move, side, name):
    other = move.new if side == "old" else move.old
    setattr(move, side, getattr(move, side).proxied())
    both = move.both(connect_timeout=2)
    held = both.lock(f"{name}-held", ttl=2).acquire()
    getattr(move, side).proxy.close()
    with pytest.raises(crosslock.StoreError) as raised:
        both.lock(name).acquire()
    assert ("on the previous store" in str(raised.value)) == (side == "old")
    assert held.wait_lost(PATIENCE)
    assert_freed(other.connect(), name)


@each([("postgres", "redis"), ("redis", "postgres")])
def test_lock_all_does_not_deadlock_with_clients_that_sort_otherwise(move, name):
    names, occupancy = [f"{name}-{number}" for number in range(6)], Occupancy()

    def work(client):
        for _ in range(15):
            with client.lock_all(names, timeout=60) as held, occupancy.entered():
                assert [held[each].name for each in names] == names
                time.sleep(0.002)
            time.sleep(0.005)

    for store in (move.old, move.new):
        in_parallel(work, [move.both(), move.both(), store.connect()])
    assert occupancy.most == 1


@each([("redis", "postgres")])
def test_names_that_collide_on_one_store_are_one_lock_and_never_half_taken(move):
    names = ["user:211153", "user:272465"]
    both = move.both(lock_prefix=None)
    with move.new.connect(lock_prefix=None).lock("the colliding names of a move"):
        with both.lock(names[0]):
            assert_taken(both, names[1])
        with pytest.raises(crosslock.Unsupported, match="one lock on one store"):
            both.lock_all(names).acquire()


def test_lease_passes_from_the_old_store_to_the_new(move, name):
    old, both, new = (
        client.leases("owner", 30) for client in (move.old.connect(), move.both(), move.new.connect())
    )
    old.acquire(name)
    both.renew(name)
    assert_taken(move.new.connect(), name)
    new.renew(name)
    both.release(name)
    assert_free(move.both(), name)
    with pytest.raises(crosslock.LockLost):
        both.renew(name)


LEASING = [
    ("redis", "postgres_table"),
    ("cassandra", "redis"),
    ("zookeeper", "azure"),
    ("memory", "mysql_symfony"),
]


@each(LEASING)
def test_refused_acquire_leaves_the_owners_lease_on_both_stores(move, name):
    client = move.both()
    client.leases("owner", 30).acquire(name)
    with pytest.raises(crosslock.LockTimeout):
        client.leases("owner", 30).acquire(name)
    time.sleep(0.5)
    for store in (move.old, move.new):
        assert_taken(store.connect(), name)
    client.leases("owner", 30).renew(name)


@each(LEASING)
@pytest.mark.parametrize("side", ["old", "new"])
def test_lease_that_one_store_has_lost_is_not_revived(move, side, name):
    leases, alone = move.both().leases("owner", 30), getattr(move, side).connect()
    leases.acquire(name)
    assert alone.force_release(name)
    with pytest.raises(crosslock.LockLost):
        leases.renew(name)
    assert_free(alone, name)


@pytest.mark.parametrize("kind", ["redis", "postgres", "postgres_table", "mysql", "mariadb"])
def test_two_addresses_of_one_store_are_an_error_and_not_an_endless_wait(open_store, kind, name):
    store = open_store(kind)
    with pytest.raises(crosslock.ConfigError, match="the same locks"):
        store.proxied().connect(previous=store.url()).lock(name).acquire()
    assert_freed(store.connect(), name)


def test_tokens_that_cannot_be_raised_get_a_warning_though_none_is_asked_for(move, name, caplog):
    assert_free(move.new.connect(), name)
    assert_free(move.both(create="false"), name)
    wait_until(lambda: "tokens may fall" in caplog.text)
    assert "CREATE TABLE" in caplog.text


@pytest.mark.parametrize(("client", "warnings"), [("crosslock.connect('memory://')", 1), ("crosslock", 0)])
def test_connect_warns_once_that_it_ignores_the_variable(client, warnings):
    script = f"import crosslock; lock = {client}.lock; held = lock('a').acquire(), lock('b').acquire()"
    variables = {**os.environ, "CROSSLOCK_URL": "memory://", "CROSSLOCK_PREVIOUS_URL": "memory://old"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=variables, capture_output=True, text=True, check=True
    )
    assert done.stderr.count("pass it as `previous`") == warnings


def test_holders_are_listed_once_and_broken_on_both_stores(move):
    both = move.both()
    with contextlib.ExitStack() as holds:
        for client, name in ((move.old.connect(), "old"), (move.new.connect(), "new")):
            holds.enter_context(client.lock(name))
        worker = holds.enter_context(Worker("rust", move.new.url(), CROSSLOCK_PREVIOUS_URL=move.old.url()))
        worker.call("acquire", "both")
        worker.freeze()
        assert [holder.name for holder in both.holders()] == ["both", "new", "old"]
        assert both.force_release("both").pid == worker.pid
        assert_free(both, "both")


def test_transaction_lock_takes_the_key_of_each_url(open_store, name):
    old = open_store("postgres")
    both = old.connect(keys="rails", previous=old.url())
    with psycopg.connect(old.base_url) as connection:
        both.transaction_lock(connection, name)
        assert_taken(old.connect(), name)
        assert_taken(old.connect(keys="rails"), name)


def test_command_takes_the_flag_and_shows_both_stores(move):
    flags = ["--url", move.new.url(), "--previous-url", move.old.url()]
    inside = [BUILT / "crosslock", "run", "-n", "--url", move.old.url(), "job", "--", "true"]
    assert (
        subprocess.run([BUILT / "crosslock", "run", *flags, "job", "--", *inside], check=False).returncode
        == 75
    )
    report = subprocess.check_output([BUILT / "crosslock", "doctor", *flags], text=True)
    assert "Previous: redis://" in report and "previous store: " in report


def test_previous_url_is_checked_like_any_other_and_its_secret_is_not_shown(open_store, monkeypatch):
    for previous, cause in [
        ("", "the previous URL: the URL is empty"),
        ("redis://:secret@h?tll=1", 'the previous URL: unknown option "tll"'),
        ("postgresql://other@h/db?ttl=5", "the same locks"),
    ]:
        with pytest.raises(crosslock.ConfigError, match=cause):
            crosslock.connect("postgres://app@h/db", previous=previous)
    refusing = open_store("postgres")
    client = crosslock.connect("memory://", previous=urls.with_secret(refusing.base_url, "secret"))
    with pytest.raises(crosslock.StoreError) as raised:
        client.lock("job").acquire()
    assert "secret" not in str(raised.value) + repr(client)
    with pytest.raises(crosslock.ConfigError, match="previous goes with a URL"):
        crosslock.configure(client, previous="memory://")
    monkeypatch.setenv("CROSSLOCK_URL", "memory://")
    monkeypatch.setenv("CROSSLOCK_PREVIOUS_URL", "")
    with pytest.raises(crosslock.ConfigError, match="CROSSLOCK_PREVIOUS_URL"):
        crosslock.lock("job").acquire()


@each([("redis", "postgres_table"), ("file", "mysql")])
def test_mark_is_written_on_both_stores_and_counts_on_either(move, name):
    old, both, new = move.old.connect(), move.both(), move.new.connect()

    def runs(client):
        return bool(client.once(name, 60)(lambda: True)())

    assert [runs(client) for client in (both, old, new, both)] == [True, False, False, False]
    for marking, other in [(old, new), (new, old)]:
        assert both.clear_once(name)
        # A mark is not copied, which is why `previous` has to stay for the longest `within`.
        assert [runs(client) for client in (marking, both, other)] == [True, False, True]


@each([("redis", "postgres")])
def test_leader_is_alone_on_both_stores_and_takes_over_from_either(move, name):
    both = move.both()
    for store in (move.old, move.new):
        with store.connect().elect(name) as first:
            wait_until(lambda: first.is_leader)
            with both.elect(name, metadata="moving") as second:
                time.sleep(0.2)
                assert not second.is_leader
                first.close()
                wait_until(lambda: second.is_leader)
                assert_taken(move.old.connect(), name)
                assert_taken(move.new.connect(), name)


@each([("redis", "postgres_table"), ("file", "postgres")])
def test_readers_overlap_with_those_of_either_store_and_exclude_its_writers(move, name):
    both, clients = move.both(), [move.old.connect(), move.new.connect()]
    with both.lock(name, shared=True), both.lock(name, shared=True, timeout=0):
        for client in clients:
            client.lock(name, shared=True, timeout=0).acquire().release()
            assert_taken(client, name)
    for client in clients:
        with client.lock(name, timeout=PATIENCE):
            assert both.lock(name, shared=True).try_acquire() is None
        with client.lock(name, shared=True):
            assert_taken(both, name)
    assert_free(both, name)


@each([("redis", "mysql"), ("mysql", "redis")])
def test_readers_need_both_stores_to_have_them(move, name):
    with pytest.raises(crosslock.Unsupported):
        move.both().lock(name, shared=True).acquire()
