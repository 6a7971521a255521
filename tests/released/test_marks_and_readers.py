"""What `once` and shared locks store. They came after the release, and these bytes are frozen too."""

import fcntl
import json
import re
import struct
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support import unique, wait_until
from support.database import Database

from .masks import Masks
from .readers import READERS
from .snapshot import assert_matches
from .test_stored import PREFIX, connect

# One that is kept as it is, and one that is escaped.
NAMES = ["invoice:42", "Zoë's 100% ../🔒."]
HOUR = 3600
SQL = ("postgres", "mysql", "mariadb")


def masked(masks, text):
    """A mark's end, as a time or as a length, differs a little from run to run."""

    def end(match):
        return "<in an hour, in ms>" if abs(int(match[0]) / 1e3 - time.time() - HOUR) < 300 else match[0]

    return re.sub(r"\b(35\d{5}|360000\d)\b", "<an hour in ms>", re.sub(r"\b\d{13}\b", end, masks(text)))


def do_once(client, name):
    assert client.once(name, HOUR)(lambda: True)()


@pytest.mark.stores(*(name for name in READERS if name not in SQL))
def test_marks_are_stored_as_recorded(reader):
    lines, masks, client = [], Masks(), connect(reader, PREFIX)
    for name in NAMES:
        client.lock(name).acquire().release()
        before = reader.keys()
        do_once(client, name)
        lines.append(f'"{name}"')
        for key in sorted(reader.keys() - before):
            lines += [f"  + {masked(masks, key)}", f"      {masked(masks, reader.describe(key))}"]
    assert_matches(f"stored/{reader.store.name}.marks.txt", lines)


@pytest.mark.stores(*SQL)
@pytest.mark.parametrize(("layout", "table"), [(None, "crosslock_once"), ("table", "crosslock_locks_once")])
def test_sql_mark_is_a_row_of_the_name_in_bytes_and_its_end(reader, layout, table):
    client = reader.store.connect(lock_prefix=PREFIX, layout=layout)
    for name in NAMES:
        do_once(client, name)
    with Database(reader.store.base_url) as database:
        left = "extract(epoch FROM expires_at - now())"
        if not database.is_postgres:
            left = "TIMESTAMPDIFF(SECOND, UTC_TIMESTAMP(), expires_at)"
        rows = database.sql(f"SELECT {table}.*, {left} FROM {table}")
    found = {bytes(name): round(seconds / 600) for name, _, seconds in rows}
    assert found == {(PREFIX + name).encode(): HOUR / 600 for name in NAMES}


def share_twice(client):
    return [client.lock("job", shared=True, metadata=note).acquire() for note in ("first", "second")]


def assert_readers_match(store, lines):
    masks = Masks()
    assert_matches(f"stored/{store}.readers.txt", [masked(masks, line) for line in lines])


@pytest.mark.stores("redis")
def test_redis_readers_are_a_sorted_set_beside_the_lock(reader):
    share_twice(connect(reader, PREFIX))
    waiter = connect(reader, PREFIX).elect("job")
    wait_until(lambda: len(reader.keys()) == 4)
    lock, line, readers, writers = sorted(reader.keys())
    members = sorted(reader.db.zrange(readers, 0, -1, withscores=True), key=lambda each: "second" in each[0])
    lines = [lock, f"  {reader.describe(lock)}", readers]
    lines += [f"  {record}, with the score {score:.0f}" for record, score in members]
    lines += [writers, *(f"  {token}" for token in reader.db.zrange(writers, 0, -1))]
    lines += [line, *(f"  {entry}" for entry in reader.db.lrange(line, 0, -1))]
    waiter.close()
    assert_readers_match("redis", lines)


@pytest.mark.stores("file")
def test_file_readers_have_a_slot_and_two_locked_bytes_each(reader):
    share_twice(connect(reader, PREFIX))
    waiter = connect(reader, PREFIX).elect("job")
    wait_until(lambda: len(reader.keys()) == 3)
    lock, ticket, wait = sorted(reader.keys())
    lines = [lock, wait]
    waiter.close()
    with (Path(urlsplit(reader.store.base_url).path) / lines[0]).open() as file:
        lines += [f"at {found.start()}: {found[0]!r}" for found in re.finditer("[^\0]+", file.read())]

        def is_locked(byte):
            answer = fcntl.fcntl(
                file, fcntl.F_OFD_GETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, byte, 1, 0)
            )
            return struct.unpack_from("h", answer)[0] != fcntl.F_UNLCK

        lines.append(f"locked bytes: {list(filter(is_locked, range(8)))}")
    assert_readers_match("file", [*lines, re.sub(r"/\d{20}-", "/<microseconds, 20 digits>-", ticket)])


@pytest.mark.stores("postgres")
def test_postgres_readers_have_a_tag_each_and_a_waiting_writer_closes_the_gate(reader):
    share_twice(connect(reader))
    locks = """
        SELECT classid::int8, objid::int8, objsubid, mode FROM pg_locks JOIN pg_database ON oid = database
        WHERE locktype = 'advisory' AND granted AND datname = current_database() ORDER BY objsubid, classid
    """
    with Database(reader.store.base_url) as database, connect(reader).elect("job"):
        key = database.value("SELECT hashtext('job')")
        high, low = (key >> 32) & 0xFFFFFFFF, key & 0xFFFFFFFF
        wait_until(lambda: len(database.sql(locks)) == 4)
        plain, gate, *tags = database.sql(locks)
    assert plain == (high, low, 1, "ShareLock")
    assert gate == (0x636C0000, high ^ low, 2, "ExclusiveLock")
    assert [(first >> 16, *rest) for first, *rest in tags] == [(0x636C, high ^ low, 2, "ShareLock")] * 2


@pytest.mark.stores("postgres_table", "mysql_table")
def test_row_lists_all_its_readers(store):
    table = unique("readers").replace("-", "_")
    client = store.connect(table=table, lock_prefix=PREFIX, ttl=HOUR)
    with Database(store.base_url) as database:
        try:
            share_twice(client)
            name, token, holder = database.sql(f"SELECT name, token, holder FROM {table}")[0]
        finally:
            client.close()
            database.sql(f"DROP TABLE IF EXISTS {table}")
    assert (bytes(name), token) == (b"App:job", "crosslock:" + json.loads(holder)["token"].replace("-", ""))
    assert_readers_match("table", [re.sub(r'(?<="revision":)\d+', "<number>", holder)])
