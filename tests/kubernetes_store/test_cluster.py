"""What needs an administrator: client-go as a rival, the stored objects, and tokens that are replaced."""

import contextlib
import json
import time

import pytest

import crosslock
import crosslock.testing
import servers
from contract.checks import assert_free, assert_taken
from servers.kubernetes import LEASES
from support import PATIENCE, wait_until
from support.store import skip_if_left_out

# An API server of its own takes a quarter of a minute of both cores to start.
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    skip_if_left_out("kubernetes")
    with servers.Kubernetes() as server:
        yield server


@pytest.fixture
def connect(cluster):
    with contextlib.ExitStack() as cleanup:

        def connect(kubeconfig=cluster.kubeconfig, namespace=""):
            return cleanup.enter_context(
                crosslock.connect(f"kubernetes://{namespace}?kubeconfig={kubeconfig}")
            )

        yield connect


def lease(cluster, name):
    return cluster.request("GET", f"{LEASES}/{name}").checked().json()


def test_client_go_waits_through_renewals_and_then_holds_until_it_dies(cluster, connect, name):
    client = connect()
    held = client.lock(name, ttl=2).acquire()
    with cluster.rival(name) as rival:
        assert not held.wait_lost(6)
        assert not rival.is_leading()
        held.release()
        wait_until(rival.is_leading)
        with pytest.raises(crosslock.LockTimeout) as busy:
            client.lock(name, timeout=8).acquire()
        assert busy.value.holder.id == lease(cluster, name)["spec"]["holderIdentity"]
        assert busy.value.holder in client.holders()
        assert rival.is_leading()
        rival.kill()
        assert_taken(client, name)
        client.lock(name, timeout=PATIENCE).acquire().release()


def test_client_go_takes_over_only_after_a_silent_holder_knows_of_its_loss(cluster, connect, name):
    proxy = crosslock.testing.Proxy(cluster.address)
    url = f"kubernetes://?kubeconfig={cluster.kubeconfig}&endpoint=https://127.0.0.1:{proxy.port}"
    with contextlib.closing(proxy), crosslock.connect(url) as client:
        held = client.lock(name, ttl=3).acquire()
        with cluster.rival(name) as rival:
            proxy.freeze()
            wait_until(rival.is_leading)
            assert held.lost
            # The annotation of the old holder is still there.
            assert connect().holder(name).pid is None
            proxy.unfreeze()


def test_lease_has_its_frozen_form(cluster, connect, name):
    with connect().lock(name, ttl=10.5):
        stored = lease(cluster, name)
    record = json.loads(stored["metadata"]["annotations"]["crosslock/record"])
    assert stored["metadata"]["labels"] == {"crosslock/kind": "lock"}
    assert stored["spec"]["holderIdentity"] == f"{record['host']}_{record['token']}"
    assert (record["name"], record["ttl_ms"], stored["spec"]["leaseDurationSeconds"]) == (name, 11000, 12)


def test_lease_that_client_go_has_released_is_free(cluster, connect, name):
    released = {"metadata": {"name": name}, "spec": {"holderIdentity": "", "leaseDurationSeconds": 1}}
    cluster.request("POST", LEASES, released).checked()
    assert connect().holder(name) is None
    assert_free(connect(), name)


@pytest.mark.parametrize("is_dated", [True, False])
def test_lease_runs_out_by_the_servers_clock_or_else_by_being_watched(cluster, connect, name, is_dated):
    spec = {"holderIdentity": "other", "leaseDurationSeconds": 2, "renewTime": "2001-01-01T00:00:00.000000Z"}
    began = time.monotonic()
    stored = cluster.request("POST", LEASES, {"metadata": {"name": name}, "spec": spec}).checked().json()
    if not is_dated:
        stored["metadata"]["managedFields"] = [{}]
        cluster.request("PUT", f"{LEASES}/{name}", stored).checked()
    assert ("managedFields" in lease(cluster, name)["metadata"]) == is_dated
    with connect().lock(name, timeout=PATIENCE):
        assert time.monotonic() - began >= 2


def test_deleted_lease_is_a_loss_and_is_not_created_again(cluster, connect, name):
    held = connect().lock(name, ttl=3).acquire()
    cluster.request("DELETE", f"{LEASES}/{name}").checked()
    assert held.wait_lost(1.5)
    assert cluster.request("GET", f"{LEASES}/{name}").status == 404


def test_hold_outlives_its_service_account_token(cluster, connect, name, tmp_path):
    token, old = tmp_path / "token", cluster.service_account_token()
    token.write_text(old)
    with connect(cluster.write_kubeconfig("rotated", {"tokenFile": token})).lock(name, ttl=3) as held:
        cluster.revoke_service_account_tokens()
        token.write_text(cluster.service_account_token())
        wait_until(lambda: cluster.request("GET", LEASES, token=old).status == 401, timeout=30, every=0.5)
        assert not held.wait_lost(4)


def test_client_certificate_logs_in(cluster, connect, name):
    certificate, key = cluster.client_certificate()
    assert_free(
        connect(cluster.write_kubeconfig("tls", {"client-certificate": certificate, "client-key": key})), name
    )


def test_missing_namespace_is_named(cluster, connect):
    with pytest.raises(crosslock.StoreError, match='namespaces "typo" not found'):
        connect(cluster.admin_kubeconfig, "typo").lock("job").acquire()


def test_listing_goes_past_one_page(connect):
    client, names = connect(), {f"page-{number}" for number in range(510)}
    with client.lock_all(names):
        assert names <= {holder.name for holder in client.holders()}
