"""Sharing locks with `etcdctl lock`, and the order of waiters."""

import base64
import contextlib
import json
import subprocess
import time

import pytest

import crosslock
import servers
from contract.checks import assert_free, assert_freed, assert_taken
from support import PATIENCE, Background, wait_until
from support.store import skip_if_left_out


@pytest.fixture(scope="module")
def etcd():
    skip_if_left_out("etcd")
    with servers.Etcd() as server:
        yield server


@pytest.fixture
def connect(etcd):
    with contextlib.ExitStack() as cleanup:
        yield lambda url=etcd.url: cleanup.enter_context(crosslock.connect(url))


@pytest.fixture
def etcdctl(etcd):
    """Starts an `etcdctl lock`, which prints its key once it holds, and releases when it is terminated."""
    with contextlib.ExitStack() as cleanup:

        def start(name):
            command = etcd.etcdctl_command("lock", name)
            process = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            cleanup.callback(process.kill)
            process.grant = Background(process.stdout.readline)
            return process

        yield start


def entries(etcd, start):
    listed = json.loads(etcd.etcdctl("get", "--prefix", start, "--write-out=json")).get("kvs", [])
    return {base64.b64decode(each["key"]).decode(): each for each in listed}


def wait_for_keys(etcd, name, count):
    wait_until(lambda: len(entries(etcd, f"/crosslock/{name}/")) == count)


@pytest.mark.parametrize("path", ["", "/crosslock"])
def test_lock_of_etcdctl_is_taken_listed_and_passed_on(etcd, connect, etcdctl, name, path):
    client, rival = connect(f"etcd://{etcd.address}{path}"), etcdctl(f"{path}/{name}" if path else name)
    key = rival.grant.result().strip()
    assert_taken(client, name)
    assert client.lock(name, shared=True).try_acquire() is None
    holder = client.holder(name)
    assert (f"{holder.key}/{holder.id}", holder.host) == (key, None)
    assert holder in client.holders()
    waiter = Background(client.lock(name).acquire)
    rival.terminate()
    waiter.result().release()


@pytest.mark.parametrize("shared", [False, True])
def test_etcdctl_waits_through_renewals_until_the_release(etcd, connect, etcdctl, name, shared):
    with connect().lock(name, ttl=2, shared=shared):
        rival = etcdctl(f"/crosslock/{name}")
        wait_for_keys(etcd, name, 2)
        time.sleep(3)
        assert not rival.grant.done()
    assert rival.grant.result()


def test_waiters_of_both_kinds_are_served_in_order(etcd, connect, etcdctl, name):
    held, grants = connect().lock(name).acquire(), []
    for number in range(6):
        if number in (1, 4):
            rival = etcdctl(f"/crosslock/{name}")
            grants.append((rival.grant, lambda _, rival=rival: rival.terminate()))
        else:
            grants.append((Background(connect().lock(name).acquire), lambda held: held.release()))
        wait_for_keys(etcd, name, number + 2)
    held.release()
    while grants:
        grant, release = grants.pop(0)
        outcome = grant.result()
        assert not any(later.done() for later, _ in grants)
        release(outcome)
    wait_for_keys(etcd, name, 0)


def test_force_release_breaks_one_lock_of_another_program_and_spares_its_others(etcd, connect, etcdctl, name):
    lease = etcdctl(f"/crosslock/{name}").grant.result().strip().rpartition("/")[2]
    etcd.etcdctl("put", f"--lease={lease}", f"/crosslock/{name}-other/{lease}", "")
    assert connect().force_release(name)
    assert_freed(connect(), name)
    assert_taken(connect(), f"{name}-other")


def test_holder_is_a_key_on_a_lease_that_goes_with_it(etcd, connect, name):
    with connect().lock(f"{name}/a%", ttl=40) as held:
        [(key, entry)] = entries(etcd, f"/crosslock/{name}").items()
        lease = f"{entry['lease']:x}"
        assert key == f"/crosslock/{name}%2Fa%25/{lease}"
        assert json.loads(base64.b64decode(entry["value"]))["name"] == held.name
        assert "granted with TTL(40s)" in etcd.etcdctl("lease", "timetolive", lease)
        assert_free(connect(), name)
    wait_until(lambda: lease not in etcd.etcdctl("lease", "list"))


@pytest.mark.parametrize("what", ["key", "lease"])
def test_holder_notices_when_its_key_or_lease_is_removed_by_hand(etcd, connect, name, what):
    held = connect().lock(name, ttl=3).acquire()
    [key] = entries(etcd, f"/crosslock/{name}/")
    etcd.etcdctl(*(["del", key] if what == "key" else ["lease", "revoke", key.rpartition("/")[2]]))
    assert held.wait_lost(1.5)


def test_other_data_under_a_name_is_left_alone(etcd, connect, name):
    etcd.etcdctl("put", f"/crosslock/{name}/setting", "precious")
    client = connect()
    for call in (client.lock(name, timeout=PATIENCE).acquire, lambda: client.force_release(name)):
        with pytest.raises(crosslock.StoreError, match="not a lock"):
            call()
    assert name not in [holder.name for holder in client.holders()]
    assert "precious" in etcd.etcdctl("get", f"/crosslock/{name}/setting")
