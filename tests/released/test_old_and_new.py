"""A process of the release and today's code on one store, as in a rolling upgrade."""

import subprocess
import sys

import pytest

import crosslock
from contract.checks import assert_free, assert_rising, assert_taken
from support import PATIENCE, Worker

from . import release

# The first test to run waits for the release to compile.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
on_shared_stores = pytest.mark.stores(shared=True, rows=False, announces_nodes=False, is_released=True)
with_leases = pytest.mark.stores(
    shared=True, leases=True, rows=False, announces_nodes=False, is_released=True
)

# One that is kept as it is, one that is escaped, and one that is hashed.
NAMES = ["invoice:42", "Zoë's 100% ../🔒.", "ß" * 400]


@pytest.fixture(scope="session")
def package():
    return release.installed()


@pytest.fixture
def old(package, store):
    """Python imports from a script's own folder first, so this worker gets the release."""
    with Worker("python", store.url(), [sys.executable, package / "worker.py"]) as worker:
        yield worker


@pytest.fixture
def old_lease(package, store, name):
    """`old_lease(owner, "renew")` is whether that worked, in a process of the release which then exits."""
    program = (
        "import sys, crosslock\n"
        "url, owner, action, name = sys.argv[1:]\n"
        "try: getattr(crosslock.connect(url).leases(owner, 60), action)(name)\n"
        "except (crosslock.LockTimeout, crosslock.LockLost): print('refused')"
    )

    def call(owner, action):
        command = [sys.executable, "-c", program, store.url(), owner, action, name]
        return subprocess.check_output(command, cwd=package, text=True, timeout=60) != "refused\n"

    return call


def test_old_processes_load_the_release_and_this_one_does_not(package):
    program = "import crosslock; print(crosslock._native.__file__)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=package, text=True)
    assert loaded.startswith(str(package))
    assert not crosslock._native.__file__.startswith(str(package))


@on_shared_stores
def test_old_and_new_exclude_each_other(store, old):
    new = store.connect()
    for name in NAMES:
        assert old.call("try_acquire", name)
        assert_taken(new, name)
        assert new.holder(name).pid == old.pid
        old.call("release", name)
        with new.lock(name, timeout=PATIENCE):
            assert not old.call("try_acquire", name)
        assert old.call("try_acquire", name)
        old.call("release", name)


@pytest.mark.stores(shared=True, readers=True, rows=False, announces_nodes=False, is_released=True)
def test_old_holder_and_new_readers_exclude_each_other(store, old):
    new = store.connect()
    for name in NAMES:
        assert old.call("try_acquire", name)
        assert new.lock(name, shared=True).try_acquire() is None
        old.call("release", name)
        for reader in [new.lock(name, shared=True, timeout=PATIENCE).acquire() for _ in range(2)]:
            assert not old.call("try_acquire", name)
            reader.release()
        assert old.call("try_acquire", name)
        old.call("release", name)


@on_shared_stores
def test_old_holder_makes_once_skip_and_is_not_held_up_by_a_mark(store, old, name):
    work = store.connect().once(name, 60)(lambda: "ran")
    old.call("acquire", name)
    assert work() is None
    old.call("release", name)
    assert work() == "ran"
    assert old.call("try_acquire", name)


@on_shared_stores
def test_old_and_new_share_the_slots_of_a_semaphore(store, old, name):
    semaphore = store.connect().semaphore(name, 2)
    slot = old.call("semaphore", name, 2)
    with semaphore.acquire() as held:
        assert held.slot != slot
        assert semaphore.try_acquire() is None
    old.call("release", name)


@on_shared_stores
def test_tokens_rise_as_old_and_new_take_turns(store, old, name):
    new, tokens = store.connect(), []
    for _ in range(5):
        old.call("acquire", name)
        tokens.append(old.call("fencing_token", name))
        old.call("release", name)
        with new.lock(name, timeout=PATIENCE) as held:
            tokens.append(held.fencing_token())
    assert_rising(tokens)


@on_shared_stores
def test_old_and_new_lose_no_deposit_when_they_compete(store, old, name, tmp_path):
    ledger, new = tmp_path / "ledger", store.worker()
    ledger.touch()
    for worker in (old, new):
        worker.call("acquire", name)
        worker.call("release", name)
    for worker in (old, new):
        worker.send("deposit", name, str(ledger), 20)
    for worker in (old, new):
        worker.reply()
    entries = [line.split() for line in ledger.read_text().splitlines()]
    assert [int(entry[0]) for entry in entries] == list(range(1, 41))
    assert_rising([int(entry[1]) for entry in entries])


@with_leases
def test_new_honours_renews_and_releases_an_old_lease(store, old_lease, name):
    new = store.connect()
    owner, rival = new.leases("worker-7", 60), new.leases("worker-8", 60)
    assert old_lease("worker-7", "acquire")
    assert_taken(new, name)
    with pytest.raises(crosslock.LockTimeout):
        rival.claim(name)
    for call in (rival.renew, rival.release):
        with pytest.raises(crosslock.LockLost):
            call(name)
    owner.renew(name)
    assert not old_lease("worker-8", "acquire")
    assert old_lease("worker-7", "renew")
    owner.release(name)
    assert not old_lease("worker-7", "renew")
    assert_free(new, name)


@with_leases
def test_old_honours_renews_and_releases_a_new_lease(store, old, old_lease, name):
    new = store.connect()
    new.leases("worker-7", 60).acquire(name)
    assert not old.call("try_acquire", name)
    assert not old_lease("worker-8", "claim")
    assert old_lease("worker-7", "renew")
    assert old_lease("worker-7", "release")
    assert_free(new, name)
