"""Finding the primary through sentinels, and following a failover."""

import pytest

import servers
from contract.checks import assert_free, assert_rising, assert_taken
from crosslock import LockLost, StoreError
from support import Background, stopwatch, unique, urls, wait_until
from support.doctor import doctor
from support.redis_nodes import node_at, primaries

from .checks import await_replicas, denials, documented_rights, draw, refusal

pytestmark = pytest.mark.stores("redis_sentinel")


@pytest.fixture
def group():
    with servers.RedisSentinel() as group:
        yield group


def is_served_by(server, client, store):
    name = unique()
    client.leases("owner", 30).claim(name)
    return server.command("EXISTS", store.prefix + name) == "1"


def test_every_spelling_of_the_url_leads_to_the_same_lock(store):
    with servers.RedisSentinel(auth=True) as group:
        each, password = [sentinel.address for sentinel in group.sentinels], group.password
        hosts, celery = ",".join(each), ";".join(f"sentinel://:{password}@{one}/2" for one in each)
        with store.at(f"{group.url}/2").connect().lock("job"):
            assert group.primary().command("-n", "2", "EXISTS", f"{store.prefix}job") == "1"
            assert_free(store.at(group.url).connect(), "job")
            for url in (
                f"{group.url}?db=2",
                celery,
                f"{celery}?master_name=main",
                f"redis-sentinel://{password}@{hosts}/2?sentinelMasterId=main",
                f"redis-sentinel://{password}@{hosts}/2#main",
            ):
                assert_taken(store.at(url).connect(lock_prefix=None), f"{store.prefix}job")


def test_url_that_leads_to_the_wrong_kind_of_server_is_refused_with_the_remedy(store):
    sentinels, (primary,) = urls.address(store.base_url), primaries(store.base_url)
    for url, remedy in [
        (f"redis://{sentinels.split(',')[0]}", "write the URL as redis+sentinel://"),
        (f"redis+sentinel://{primary}/main", "this is not a sentinel"),
        (f"redis+sentinel://{sentinels}/other", 'but only ["main"]'),
        (f"redis://{primary},{primary}", "not a Cluster"),
    ]:
        assert remedy in refusal(store.at(url).connect())


def test_tls_and_users_with_the_documented_rights(store):
    with servers.RedisSentinel(tls=True, auth=True, sentinel_auth=True) as group:
        assert_free(store.at(group.url).connect(tls_ca=group.ca_file), "job")
        assert "tls_ca" in refusal(store.at(group.url).connect())
        bare = store.at(group.url.partition("?")[0])
        for login in ({}, {"sentinel_password": "not-the-one"}):
            message = refusal(bare.connect(tls_ca=group.ca_file, **login))
            assert "sentinel_password=" in message
            assert "not-the-one" not in message
            assert group.password not in message

        for server in group.servers:
            server.command("ACL", "SETUSER", "app", "on", ">data", *documented_rights())
        for sentinel in group.sentinels:
            sentinel.command("ACL", "SETUSER", "app", "on", ">watch", *documented_rights("watcher"))
        app = store.at(bare.base_url.replace(f":{group.password}@", "app:data@"))
        login = {"sentinel_username": "app", "sentinel_password": "watch"}
        client = app.connect(tls_ca=group.ca_file, lock_prefix="locks:", replicas=2, **login)
        before = draw(client)
        client = app.connect(tls_ca=group.ca_file, lock_prefix="locks:", **login)
        group.failover()
        assert_rising([before, draw(client)])
        assert not denials(group.nodes)


def test_hold_and_waiter_move_to_the_new_primary_at_once(store, valkey):
    with servers.RedisSentinel(valkey=valkey) as group:
        private, old = store.at(group.url), group.primary()
        client = private.connect()
        held, before = client.lock("held", ttl=3).acquire(), draw(client)
        waiter = Background(private.connect().lock("held").acquire)
        await_replicas(old, 2)
        new = group.failover()
        since = stopwatch()

        wait_until(lambda: is_served_by(new, client, store))
        assert since() < 1
        # Left alone, it would have gone on granting for ten seconds.
        assert old.command("ROLE").startswith("master")
        assert not held.wait_lost(3.2)
        with node_at(new.address) as db:
            assert not db.lock(f"{store.prefix}held", timeout=30).acquire(blocking=False)
        assert_rising([before, held.fencing_token()])
        assert not waiter.done()
        held.release()
        waiter.result().release()


def test_sentinels_that_have_not_heard_of_a_failover_do_not_lead_back(store, group):
    informed, *others = group.sentinels
    old = group.primary()
    # That is how they would get the news.
    for node in (*others, *group.servers):
        node.command("ACL", "SETUSER", "default", "-publish")
    client = store.at(group.url).connected()
    new = group.failover()
    wait_until(lambda: is_served_by(new, client, store))
    informed.kill()
    new.command("CLIENT", "KILL", "TYPE", "normal")
    assert group.primary() is old
    with client.lock("job"):
        assert new.command("EXISTS", f"{store.prefix}job") == "1"


def test_failover_is_followed_after_the_sentinels_were_set_up_anew(store, group):
    for sentinel in group.sentinels:
        sentinel.stop()
        config = sentinel.folder / "redis.conf"
        config.write_text(config.read_text().replace("config-epoch main 0", "config-epoch main 7"))
        sentinel.start()
    client = store.at(group.url).connected()
    for sentinel in group.sentinels:
        sentinel.stop()
        (sentinel.folder / "redis.conf").unlink()
        sentinel.start()
    old, new = group.primary(), group.failover()
    wait_until(lambda: is_served_by(new, client, store))
    assert old.command("ROLE").startswith("master")


def test_hold_outlives_a_killed_primary(store):
    with servers.RedisSentinel(down_after=2, replicas=1) as group:
        private, old = store.at(group.url), group.primary()
        with private.connect(ttl=60).lock("job") as held:
            before = draw(private.connect(replicas=1), "other")
            old.kill()
            group.successor(old)
            assert_taken(private.connect(), "job")
            assert_rising([before, held.fencing_token()])
        assert_free(private.connect(), "job")


def test_lock_that_the_new_primary_never_had_is_reported_lost(store, group):
    old = group.primary()
    held = store.at(group.url).connect().lock("job", ttl=3).acquire()
    await_replicas(old, 2)
    group.failover().command("DEL", f"{store.prefix}job")
    assert held.wait_lost(2)
    with pytest.raises(LockLost, match="no longer has it"):
        held.release()


def test_one_sentinel_is_enough_and_none_is_needed_while_the_connection_lasts(store, group):
    private = store.at(group.url)
    assert doctor(private.url())[1]["sentinels"].startswith("ok 3 of")
    group.sentinels[0].freeze()
    group.sentinels[1].kill()
    with private.connect().lock("job", ttl=2) as held:
        assert doctor(private.url(connect_timeout=4))[1]["sentinels"].startswith("warn 1 of")
        group.sentinels[2].kill()
        assert not held.wait_lost(2.2)
        with pytest.raises(StoreError) as raised:
            private.connect(connect_timeout=1).lock("other").acquire()
        assert raised.value.retryable
