"""Locks on every shard of a Cluster, while slots move and primaries change."""

import pytest
import redis

import servers
from contract.checks import assert_free, assert_rising, assert_taken
from crosslock import StoreError
from support import Background, in_parallel, urls, wait_until
from support.doctor import doctor
from support.redis_nodes import node_at, primaries

from .checks import await_replicas, denials, documented_rights, draw, refusal

pytestmark = pytest.mark.stores("redis_cluster")

FENCE = "crosslock:fence"
BRACES = ["plain", "{tag}", "a{tag}b{other}", "{", "}", "{}", "}{", "a{}b{c}", "{{a}}", "é{🔒"]


@pytest.fixture
def cluster(valkey):
    with servers.RedisCluster(valkey=valkey) as cluster:
        yield cluster


def test_any_node_leads_to_every_shard_and_holders_covers_them_all(store):
    client, names = store.connect(), [f"job-{number:02}" for number in range(60)]
    with client.lock_all(names), node_at(primaries(store.base_url)[0]) as first:
        for primary in primaries(store.base_url):
            with node_at(primary) as node:
                assert node.keys(f"{store.prefix}*")
        for address in first.execute_command("CLUSTER NODES"):
            through = store.at(f"redis://{address}").connect()
            assert sorted(holder.name for holder in through.holders()) == names
            assert_taken(through, names[0])
    assert_free(store.at(f"redis+cluster://127.0.0.1:1,{urls.address(store.base_url)}").connect(), "job")


def test_redis_py_and_crosslock_exclude_each_other(store):
    client, first = store.connect(), primaries(store.base_url)[0]
    with redis.RedisCluster.from_url(f"redis://{first}") as db:
        for name in BRACES:
            theirs = db.lock(store.prefix + name, timeout=30)
            for shared in (False, True):
                with client.lock(name, shared=shared):
                    assert not theirs.acquire(blocking=False)
            assert theirs.acquire(blocking=False)
            assert_taken(client, name)
            theirs.release()


def test_readers_writers_and_marks_work_whatever_braces_a_name_has(store):
    def use(name):
        client, other = store.connect(), store.connect()
        with client.lock(name, shared=True), other.lock(name, shared=True):
            writer = Background(store.connect().lock(name).acquire)
            wait_until(lambda: not (late := other.lock(name, shared=True).try_acquire()) or late.release())
        writer.result().release()
        work = client.once(name, 60)(lambda: "ran")
        assert [work(), work(), client.clear_once(name)] == ["ran", None, True]

    in_parallel(use, BRACES)


def test_holds_survive_each_step_of_a_move_and_a_failover(store, cluster):
    private, tag = store.at(cluster.url), "{tag}"
    client, rival = private.connect(ttl=2), private.connect()
    held, reader = client.lock(f"{tag}held").acquire(), client.lock(f"{tag}read", shared=True).acquire()
    waiter, tokens = Background(private.connect().lock(f"{tag}held").acquire), []

    def assert_all_is_well(others=0):
        assert not held.wait_lost(1)
        reader.check()
        for each in (rival, private.connect()):
            assert_taken(each, f"{tag}held")
            assert_taken(each, f"{tag}read")
        with client.lock(f"{tag}free"):
            assert_taken(rival, f"{tag}free")
            assert len(rival.holders()) == 3 + others
        work = client.once(f"{tag}work", 60)(lambda: "ran")
        assert [work(), work(), client.clear_once(f"{tag}work")] == ["ran", None, True]
        tokens.append(draw(client))
        assert not waiter.done()

    early, late = ([client.lock(f"{tag}{when}", shared=True).acquire() for _ in range(2)] for when in "ab")
    source, target = cluster.primary(tag), cluster.begin_move(tag)
    for leaving in early:
        leaving.release()
    assert_free(rival, f"{tag}a")
    assert_all_is_well(others=2)
    with pytest.raises(StoreError, match="TRYAGAIN") as raised:
        rival.lock(f"{tag}read", shared=True).try_acquire()
    assert raised.value.retryable
    joining = Background(private.connect().lock(f"{tag}read", shared=True).acquire)
    cluster.move_keys(tag, source, target)
    for leaving in late:
        leaving.release()
    assert_free(rival, f"{tag}b")
    assert_all_is_well()
    assert "errorstat_ASK" in source.command("INFO", "errorstats")
    cluster.end_move(tag, target)
    joining.result().release()
    assert_all_is_well()
    assert "errorstat_MOVED" in source.command("INFO", "errorstats")
    # Ahead of the clock, so that only the counter can keep tokens rising.
    cluster.primary(FENCE).command("SET", FENCE, str(2**62))
    tokens.append(2**62)
    cluster.move_slot(FENCE, None if cluster.primary(FENCE) is target else target)
    cluster.failover(tag)
    assert_all_is_well()
    assert_all_is_well()
    assert_rising(tokens)
    reader.release()
    held.release()
    waiter.result().release()


def test_frozen_primary_is_replaced_and_costs_no_hold(store):
    with servers.RedisCluster(down_after=2, settings={"cluster-require-full-coverage": False}) as cluster:
        private, old = store.at(cluster.url), cluster.primary(FENCE)
        client, names = private.connect(), [f"job-{number}" for number in range(40)]
        near = next(name for name in names if cluster.primary(store.prefix + name) is old)
        far = next(name for name in names if cluster.primary(store.prefix + name) is not old)
        (new,) = cluster.replicas_of(old)
        with client.lock(near, ttl=60) as held, client.lock(far, ttl=2):
            before = draw(client)
            await_replicas(old, 1)
            old.freeze()
            wait_until(lambda: new.command("ROLE").startswith("master"), timeout=40, every=0.1)
            assert_rising([before, held.fencing_token()])
            assert_taken(private.connect(), near)
        assert_free(private.connect(), near)


def test_tls_a_user_with_the_documented_rights_and_what_is_checked_on_each_shard(store):
    with servers.RedisCluster(tls=True, auth=True) as cluster:
        assert "tls_ca" in refusal(store.at(cluster.url).connect())
        for node in cluster.nodes:
            node.command("ACL", "SETUSER", "app", "on", ">data", *documented_rights())
        app = store.at(cluster.url.replace(f":{cluster.password}@", "app:data@"))
        options = {"tls_ca": cluster.ca_file, "lock_prefix": "locks:"}
        client = app.connect(replicas=1, **options)
        with client.lock("job") as held:
            waiter = Background(app.connect(**options).lock("job").acquire)
            target = cluster.begin_move("locks:other")
            assert_rising([held.fencing_token(), draw(client, "other")])
            cluster.end_move("locks:other", target)
            assert len(client.holders()) == 1
        waiter.result().release()
        assert not denials(cluster.nodes)
        assert "cluster mode" in refusal(app.connect(db=1, **options))

        code, report = doctor(app.url(replicas=1, **options))
        assert (code, report["cluster"][:14], report["rights"][:2]) == (0, "ok 3 primaries", "ok"), report
        assert "a failover loses no lock" in report["replica"]
        assert "unless the URL has replicas=1" in doctor(app.url(**options))[1]["replica"]

        evicting = cluster.primary("locks:job")
        evicting.command("CONFIG", "SET", "maxmemory", "100mb", "maxmemory-policy", "volatile-lru")
        assert "allow_unsafe=eviction" in refusal(app.connect(**options))
        assert doctor(app.url(**options))[1]["eviction"].startswith(f"FAIL {evicting.address}")

        cluster.replicas_of(target)[0].freeze()
        with pytest.raises(StoreError, match="only 0 replica"):
            client.lock("other", timeout=0).acquire()
