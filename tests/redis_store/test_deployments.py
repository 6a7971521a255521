"""Logins, TLS, restarts, and the set-ups that cannot keep a lock."""

import pytest

import crosslock
import servers
from contract.checks import assert_free, assert_rising, assert_taken
from crosslock import ConfigError, LockLost, StoreError
from servers import tls
from support import Background, urls, wait_until
from support.doctor import doctor
from support.fence import assert_runs_without_fence, run_for_fence
from support.rewriting import rewritten

from .checks import documented_rights, draw, refusal

pytestmark = pytest.mark.stores("redis")


def user(private, server, *rules):
    server.command("ACL", "SETUSER", "app", "reset", "on", ">p@ss/word", *rules)
    return private.at(f"redis://app:p%40ss%2Fword@{server.address}")


def test_evicting_server_is_refused_unless_the_risk_is_accepted(private, server):
    server.command("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
    assert_free(private.connect(), "job")
    server.command("CONFIG", "SET", "maxmemory", "100mb")
    assert "set maxmemory-policy to noeviction" in refusal(private.connect())
    code, report = doctor(private.url())
    assert (code, report["eviction"][:4]) == (69, "FAIL")
    assert_free(private.connect(allow_unsafe=True), "job")
    assert_free(private.connect(allow_unsafe="eviction"), "job")
    assert "allow_unsafe=eviction" in refusal(private.connect(allow_unsafe="replica"))
    server.command("CONFIG", "SET", "maxmemory-policy", "noeviction")
    assert_free(private.connect(), "job")


def test_accepted_eviction_is_warned_of_once_it_happens_and_is_a_loss(store, valkey, caplog):
    settings = {"maxmemory": "100mb", "maxmemory-policy": "volatile-lru"}
    with servers.Redis(settings=settings, valkey=valkey) as server:
        private = store.at(server.url)
        message = refusal(private.connect())
        assert "a lock that is evicted lets a second holder in" in message
        assert "allow_unsafe=eviction" in message
        held = private.connect(allow_unsafe="eviction").lock("job", ttl=3).acquire()
        assert not held.wait_lost(0.5)
        assert "evicted" not in caplog.text
        server.command("CONFIG", "SET", "maxmemory", "1")
        assert held.wait_lost(2)
        wait_until(lambda: "has evicted 1 key(s)" in caplog.text)


def test_server_that_hides_config_and_info_works_and_doctor_says_what_it_cannot_see(store, valkey):
    hidden = {"rename-command CONFIG": "", "rename-command INFO": ""}
    with servers.Redis(settings=hidden, valkey=valkey) as server:
        private = store.at(server.url)
        assert_rising([draw(private.connect()), draw(private.connect())])
        code, report = doctor(private.url())
        assert (code, report["eviction"][:4], report["persistence"][:4]) == (0, "warn", "warn"), report
        assert report["replica"].startswith("warn a primary that hides its replicas")
        assert report["version"].startswith("ok valkey" if valkey else "ok redis")


def test_eviction_policy_is_seen_without_config(store):
    settings = {"maxmemory": "100mb", "maxmemory-policy": "volatile-lru", "rename-command CONFIG": ""}
    with servers.Redis(settings=settings) as server:
        assert "volatile-lru" in refusal(store.at(server.url).connect())


def test_hidden_eviction_policy_is_warned_of_once(private, server, caplog):
    client = user(private, server, "~*", "&*", "+@all", "-info").connect()
    for _ in range(3):
        assert_free(client, "job")
        server.command("CLIENT", "KILL", "USER", "app")
    wait_until(lambda: "eviction policy" in caplog.text)
    assert caplog.text.count("does not show its eviction policy") == 1


def test_full_server_is_an_error_but_still_renews_and_releases(private, server):
    client = private.connect(ttl=2)
    with client.lock("held") as held:
        server.command("CONFIG", "SET", "maxmemory", "1")
        with pytest.raises(StoreError, match="OOM"):
            client.lock("job", timeout=0).acquire()
        assert not held.wait_lost(2.2)
    assert client.holder("held") is None


def test_failover_is_a_loss_and_the_replica_is_refused(private, server):
    held = private.connect().lock("job", ttl=6).acquire()
    with servers.Redis() as successor:
        server.command("REPLICAOF", successor.host, str(successor.port))
        assert held.wait_lost(3)
        assert "replica" in refusal(private.connect())
        assert "is a replica" in refusal(private.connect(allow_unsafe="eviction"))
        assert doctor(private.url())[1]["replica"].startswith("FAIL")


@pytest.mark.parametrize("role", [b"slave", b"active-replica"])
def test_replica_is_refused_whatever_it_calls_itself(store, role):
    def pose(reply):
        return reply.replace(b"$6\r\nmaster", b"$%d\r\n%s" % (len(role), role))

    with rewritten(store, replies=pose) as replica, pytest.raises(StoreError, match="is a replica") as raised:
        replica.connect().holder("job")
    assert not raised.value.retryable


def test_crash_that_forgets_everything_is_a_loss_and_tokens_still_rise(private, server):
    client = private.connect()
    held = client.lock("job", ttl=6).acquire()
    before = held.fencing_token()
    server.kill()
    server.start()
    assert held.wait_lost(6)
    with pytest.raises(LockLost, match="no longer has it"):
        held.release()
    assert_rising([before, draw(client)])


def test_hold_and_counter_survive_a_crash_when_every_write_is_synced(store):
    with servers.Redis(appendonly=True) as server:
        private = store.at(server.url)
        # Ahead of the clock, so that only the counter can keep tokens rising.
        server.command("SET", "crosslock:fence", str(2**62))
        client = private.connect()
        before = draw(client)
        with client.lock("job") as held:
            server.kill()
            server.start()
            assert_taken(private.connect(), "job")
            assert_rising([2**62, before, held.fencing_token()])
        assert doctor(private.url())[1]["persistence"].startswith("ok")


def test_hold_survives_an_emptied_script_cache_and_a_killed_connection(private, server):
    with private.connect().lock("job", ttl=2) as held:
        server.command("SCRIPT", "FLUSH")
        assert not held.wait_lost(1)
        server.command("CLIENT", "KILL", "TYPE", "normal")
        assert not held.wait_lost(1.5)
        held.fencing_token()
    assert_free(private.connect(), "job")


def test_databases_are_apart_and_a_socket_reaches_the_same_ones(private, server):
    with private.at(f"{server.url}/3").connect().lock("job"):
        assert server.command("-n", "3", "EXISTS", f"{private.prefix}job") == "1"
        assert_free(private.connect(), "job")
        server.command("CLIENT", "KILL", "TYPE", "normal")
        assert_taken(private.at(f"unix://{server.socket}").connect(db=3), "job")
        for url in (
            f"redis+socket://{server.socket}?virtual_host=3",
            f"rediscache://{server.address}/3?client_class=django_redis.client.DefaultClient",
            f"tcp://{server.address}?database=3&connectTimeout=20000",
        ):
            assert_taken(private.at(url).connect(), "job")
    assert "out of range" in refusal(private.connect(db=16))


def test_user_without_a_password_logs_in_as_itself(private, server):
    server.command("ACL", "SETUSER", "app", "on", "nopass", "~*", "&*", "+@all")
    with private.at(f"redis://app:@{server.address}").connect().lock("job"):
        assert "user=app" in server.command("CLIENT", "LIST")


def test_user_with_the_documented_rights_can_do_everything(private, server):
    app = user(private, server, *documented_rights()).at(f"redis://app:p%40ss%2Fword@{server.address}/1")
    client = app.connect(lock_prefix="locks:")
    client.leases("owner", 30).claim("job")
    assert [holder.id for holder in client.holders()] == ["owner"]
    assert client.force_release("job")
    code, report = doctor(app.url(lock_prefix="locks:"))
    assert (code, report["rights"][:2], report["eviction"][:2]) == (0, "ok", "ok"), report
    assert "NOPERM" in refusal(app.connect(lock_prefix="other:"))


@pytest.mark.parametrize("rules", ["~app:* +@all", "~* +@all -time", "~* +@all -incr"])
def test_user_who_may_only_lock_can_run_a_command(private, server, rules):
    url = user(private, server, "&*", *rules.split()).url(lock_prefix="app:")
    assert_runs_without_fence(url, "need +time +incr ~crosslock:fence")


def test_token_that_fails_for_another_reason_than_a_right_stops_the_run(private, server):
    server.command("SET", "crosslock:fence", "text")
    done = run_for_fence(private.url())
    server.command("DEL", "crosslock:fence")
    assert (done.returncode, done.stdout) == (69, "")


def test_user_without_channels_still_gets_its_turn(private, server):
    app = user(private, server, "~*", "resetchannels", "+@all")
    with app.connect().lock("job"):
        waiter = Background(app.connect().lock("job").acquire)
        wait_until(lambda: "crosslock:0:" in server.command("ACL", "LOG"))
    waiter.result().release()
    assert doctor(app.url())[1]["rights"].startswith("warn waiters poll")


def test_missing_or_wrong_password_fails_at_once_and_is_not_shown(store):
    with servers.Redis(auth=True) as server:
        assert_free(store.at(server.url).connect(), "job")
        assert "wants a password" in refusal(store.at(f"redis://{server.address}").connect())
        for login in (":not-the-one", "not-the-one", "nobody:not-the-one"):
            message = refusal(store.at(f"redis://{login}@{server.address}").connect())
            assert "authentication failed" in message
            assert "not-the-one" not in message


def test_tls_verifies_the_server_and_can_identify_the_client(store):
    with servers.Redis(tls=True) as server:
        secured = store.at(server.url)
        assert "tls_ca" in refusal(secured.connect())
        with secured.connect(tls_ca=server.ca_file).lock("job"):
            assert_taken(secured.connect(ssl_ca_certs=server.ca_file), "job")
            assert_taken(secured.connect(ssl_cert_reqs="none"), "job")
        plain = store.at(urls.with_address(store.base_url, server.address))
        with pytest.raises(StoreError, match="use rediss://"):
            plain.connect().lock("job", timeout=0).acquire()

        server.command("CONFIG", "SET", "tls-auth-clients", "yes")
        with pytest.raises(StoreError, match="client certificate"):
            secured.connect(tls_ca=server.ca_file).lock("job", timeout=0).acquire()
        identity = {"tls_cert": server.folder / tls.CERTIFICATE, "tls_key": server.folder / tls.KEY}
        assert_free(secured.connect(tls_ca=server.ca_file, **identity), "job")


def test_tls_on_a_system_without_authorities(store, tmp_path, monkeypatch):
    with servers.Redis(tls=True) as server:
        (tmp_path / "none.pem").touch()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "none.pem"))
        monkeypatch.delenv("SSL_CERT_DIR", raising=False)
        secured = store.at(server.url)
        assert_free(secured.connect(ssl_cert_reqs="none"), "job")
        with pytest.raises(ConfigError, match="install ca-certificates"):
            secured.connect().lock("job", timeout=0).acquire()


@pytest.mark.parametrize(
    ("ending", "cause"),
    [("/locks", "database number"), ("/1?db=2", "two databases"), ("?prefix=x", '"prefix"'), ("x", "port")],
)
def test_unusable_url_is_refused_with_its_cause(store, ending, cause):
    with pytest.raises(ConfigError, match=cause):
        crosslock.connect(store.base_url + ending)
