"""TLS, logins, and a cluster that changes its leader."""

import time

import pytest

import crosslock
import servers
from contract.checks import assert_free, assert_rising, assert_taken
from support import urls
from support.store import skip_if_left_out


@pytest.fixture(autouse=True)
def installed():
    skip_if_left_out("etcd")


def refusal(url):
    with crosslock.connect(url) as client, pytest.raises(crosslock.StoreError) as failure:
        client.lock("job").acquire()
    assert not failure.value.retryable
    return str(failure.value)


def test_login_is_renewed_when_its_token_lapses_and_refusals_name_the_remedy():
    with servers.Etcd(auth=True, token_ttl=1) as etcd, crosslock.connect(etcd.url) as client:
        with client.lock("job"):
            time.sleep(3)
        assert_free(client, "job")
        assert "authentication failed" in refusal(urls.with_secret(etcd.url, "wrong"))
        assert "user and password" in refusal(f"etcd://{etcd.address}/crosslock")
        assert "readwrite" in refusal(etcd.url.removesuffix("/crosslock") + "/other")


def test_tls_checks_both_sides():
    with servers.Etcd(client_certificates=True, auth=True) as etcd:

        def url(common_name=False):
            certificate, key = etcd.client_certificate(common_name)
            return urls.with_options(etcd.url, tls_ca=etcd.ca_file, tls_cert=certificate, tls_key=key)

        with crosslock.connect(url()) as client:
            assert_free(client, "job")
        assert "tls_ca" in refusal(f"{etcd.url}?tls=true")
        assert "without a common name" in refusal(url(common_name=True))


def test_server_without_the_gateway_is_told_to_turn_it_on():
    with servers.Etcd(config_file=True) as etcd:
        assert "enable-grpc-gateway" in refusal(etcd.url)


def test_hold_survives_the_loss_of_each_leader():
    with servers.EtcdCluster() as cluster, crosslock.connect(cluster.url) as client:
        tokens = []
        with client.lock("job", ttl=12) as held:
            for fault, cure in [("kill", "start"), ("freeze", "thaw")]:
                leader = cluster.leader()
                getattr(leader, fault)()
                with client.lock("other") as other, crosslock.connect(cluster.url) as rival:
                    tokens.append(other.fencing_token())
                    assert_taken(rival, "job")
                getattr(leader, cure)()
            assert_rising([*tokens, held.fencing_token()])
