"""TLS, writes whose outcome is unknown, and a replica set that changes its primary."""

import pytest

import crosslock
import servers
from contract.checks import assert_free, assert_freed, assert_rising, assert_taken
from support.store import skip_if_left_out


@pytest.fixture(autouse=True)
def installed():
    skip_if_left_out("mongodb")


def test_tls_needs_a_trusted_certificate():
    with servers.Mongo(tls=True) as mongo:
        with crosslock.connect(f"{mongo.url}&tls=true&tlsCAFile={mongo.ca_file}") as client:
            assert_free(client, "job")
        with crosslock.connect(f"{mongo.url}&tls=true") as client:
            with pytest.raises(crosslock.StoreError, match="tlsCAFile") as failure:
                client.lock("job").acquire()
            assert not failure.value.retryable


def test_write_that_no_majority_confirms_is_no_grant_and_is_given_back():
    def fail_point(mode):
        failure = {"failCommands": ["update"], "writeConcernError": {"code": 64, "errmsg": "timed out"}}
        mongo.command({"configureFailPoint": "failCommand", "mode": mode, "data": failure})

    with servers.Mongo() as mongo, crosslock.connect(mongo.url) as client:
        fail_point("alwaysOn")
        with pytest.raises(crosslock.StoreError, match="error 64"):
            client.lock("job", timeout=0.5).acquire()
        fail_point({"times": 2})
        with crosslock.connect(mongo.url) as rival:
            assert_freed(rival, "job")


def test_hold_survives_failovers_and_needs_a_majority_whatever_the_url_says():
    with servers.MongoReplicaSet() as members:
        url = f"{members.url}&w=1&readPreference=secondary&connect_timeout=20"
        with crosslock.connect(url) as client, crosslock.connect(url) as rival:
            tokens = []
            with client.lock("job") as held:
                for fault in (members.step_down, lambda: members.primary().freeze()):
                    frozen = members.primary()
                    fault()
                    with client.lock("other") as other:
                        tokens.append(other.fencing_token())
                    assert_taken(rival, "job")
                frozen.thaw()
                assert_rising([*tokens, held.fencing_token()])
            primary = members.primary()
            for member in members.nodes:
                if member is not primary:
                    member.kill()
            hasty = crosslock.connect(f"{primary.url}&w=1&connect_timeout=1")
            with hasty, pytest.raises(crosslock.StoreError):
                hasty.lock("job").acquire()
