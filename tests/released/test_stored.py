"""What the release stores, so that old and new processes can share a store."""

from datetime import datetime, timezone

import pytest

import crosslock
from contract.checks import assert_free, assert_rising, assert_taken
from support import KINDS, PATIENCE

from .masks import Masks, shortened
from .names import NAMES
from .readers import READERS
from .snapshot import assert_matches

# Any other store that is added fails here until it has a reader. tests/sql_stores/rows pins the row layouts,
# and the later stores are pinned in their own folders.
pytestmark = pytest.mark.stores(
    *(kind.name for kind in KINDS.values() if kind.shared and not kind.name.startswith("pgbouncer")),
    rows=False,
    is_released=True,
    announces_nodes=False,
)

PREFIX = "App:"
TOKEN = "0b7e6f1c-52d3-4a89-9c41-7d2e8f30a6b5"
RECORD = (
    '{"crosslock":1,"token":"0b7e6f1c-52d3-4a89-9c41-7d2e8f30a6b5","name":"job","host":"web-1","pid":4242,'
    '"since_ms":1767323045678,"ttl_ms":60000,"metadata":"nightly run"}'
)
LEASE_RECORD = (
    '{"crosslock":1,"token":"0b7e6f1c-52d3-4a89-9c41-7d2e8f30a6b5","name":"job","host":"web-1","pid":4242,'
    '"since_ms":1767323045678,"ttl_ms":60000,"owner":"worker-7"}'
)
SEQUENCES = ("postgres", "zookeeper")


def connect(reader, prefix=None):
    """With so long a ttl, nothing is renewed during a test."""
    return reader.store.connect(lock_prefix=prefix, ttl=3600)


def test_names_lead_to_the_released_keys(reader):
    lines, clients = [], {"plain": connect(reader), PREFIX: connect(reader, PREFIX)}
    for client in clients.values():
        client.lock("first use").acquire().release()
    for name in NAMES:
        lines.append(f'"{shortened(name)}"')
        for label, client in clients.items():
            before = reader.keys()
            with client.lock(name):
                added = reader.keys() - before
            leaves = [key for key in added if not any(other.startswith(f"{key}/") for other in added)]
            lines += [f'    {label:5} "{Masks()(key)}"' for key in sorted(leaves)]
    assert_matches(f"stored/{reader.store.name}.names.txt", lines)


class Changes:
    """A list of steps, each with the entries that it added (+), changed (~) and removed (-)."""

    def __init__(self, reader):
        self.lines, self._reader, self._entries, self._masks = [], reader, {}, Masks()

    def after(self, step):
        before, mask = self._entries, self._masks
        self._entries = now = {key: self._reader.describe(key) for key in self._reader.keys()}  # noqa: SIM118
        self.lines.append(step)
        for key in sorted(before.keys() | now.keys()):
            if key not in now:
                self.lines.append(f"  - {mask(key)}")
            elif now[key] != before.get(key):
                self.lines += [f"  {'~' if key in before else '+'} {mask(key)}", f"      {mask(now[key])}"]


def test_locks_recipes_and_leases_write_the_released_records(reader):
    changes, store = Changes(reader), reader.store
    for prefix in (None, PREFIX):
        client = connect(reader, prefix)
        with client.lock("job") as held:
            changes.after(f"A lock is taken, with {f'the prefix {prefix}' if prefix else 'no prefix'}")
            held.fencing_token()
            changes.after("Its fencing token is drawn")
        changes.after("It is released")
        with client.lock("job", metadata='Zoë\'s "note" 🔒\n\\'):
            changes.after("It is taken again, with metadata")
        changes.after("It is released")
        with client.lock_all(["left", "right"]):
            changes.after("Two locks are taken together")
        changes.after("They are released")
        with client.semaphore("pool", 3).acquire(), client.semaphore("pool", 3).acquire():
            changes.after("Two slots of a semaphore are taken")
        changes.after("They are released")
        with client.instance_id("api", 3), client.instance_id("api", 3):
            changes.after("Two instance ids are taken")
        changes.after("They are released")
        if store.leases:
            leases = client.leases("worker-7", store.longest_ttl or 3600)
            leases.acquire("export")
            changes.after("A lease is taken")
            leases.release("export")
            changes.after("It is released")
        client.close()
        changes.after("The client is closed")
    assert_matches(f"stored/{store.name}.records.txt", changes.lines)


def test_lock_of_the_release_is_busy_and_its_holder_is_read(reader):
    reader.plant(RECORD, None)
    client = connect(reader)
    assert_taken(client, "job")
    holder = client.holder("job")
    assert (holder.host, holder.pid) == ("web-1", 4242)
    assert [listed.id for listed in client.holders() if listed.key == holder.key] == [holder.id]
    if not reader.store.sql:
        assert (holder.id, holder.name, holder.metadata) == (TOKEN, "job", "nightly run")
        assert holder.since == datetime(2026, 1, 2, 3, 4, 5, 678000, timezone.utc)


@pytest.mark.stores(leases=True)
def test_lease_of_the_release_is_busy_and_only_its_owner_renews_and_releases_it(reader):
    reader.plant(LEASE_RECORD, "worker-7")
    client = connect(reader)
    assert_taken(client, "job")
    assert client.holder("job").id == "worker-7"
    with pytest.raises(crosslock.LockLost):
        client.leases("worker-8", 60).renew("job")
    client.leases("worker-7", 60).renew("job")
    client.leases("worker-7", 60).release("job")
    assert_free(client, "job")


@pytest.mark.stores(*(name for name in READERS if name not in SEQUENCES))
def test_tokens_go_on_from_a_counter_that_is_ahead_of_the_clock(reader):
    reader.plant_counter(4_000_000_000_000_000)
    for prefix, token in [(None, 4_000_000_000_000_001), (PREFIX, 4_000_000_000_000_002)]:
        with connect(reader, prefix).lock("job") as held:
            assert held.fencing_token() == token
    stored = [f"{key} {reader.describe(key)}" for key in reader.keys()]  # noqa: SIM118
    assert sum("4000000000000002" in entry for entry in stored) == 1, stored


@pytest.mark.stores(*SEQUENCES)
def test_tokens_come_from_the_sequence_of_the_server(reader):
    with connect(reader).lock("job") as held:
        assert_rising([reader.draw(), held.fencing_token(), reader.draw()])


@pytest.mark.stores("redis")
def test_release_is_announced_where_waiters_of_the_release_listen(reader):
    with reader.db.pubsub() as listener:
        listener.subscribe("crosslock:0:App:job")
        assert listener.get_message(timeout=PATIENCE)["type"] == "subscribe"
        connect(reader, PREFIX).lock("job").acquire().release()
        assert listener.get_message(timeout=PATIENCE)["data"] == ""


@pytest.mark.stores("azure")
def test_directory_comes_before_the_prefix_and_not_before_the_counter(reader):
    client = reader.store.connect(directory="Jobs", lock_prefix=PREFIX)
    for name in ("job", "job."):
        with client.lock(name) as held:
            held.fencing_token()
    hashed = "crosslock~2a6b471713c135ab73cf75ecd3effffd940c5b0c8fea612171a8607922022170"
    assert reader.keys() == {"jobs/App:job", hashed, "crosslock~fence"}
