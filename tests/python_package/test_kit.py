"""crosslock.testing, as its users meet it."""

import os
import socket
import tempfile
from pathlib import Path

import pytest

import crosslock
from crosslock import ConfigError, LockLost, LockTimeout, StoreError, Unsupported, lock
from crosslock.testing import Proxy, Server, hold, lose
from support import PATIENCE, ROOT, Background

from .helpers import is_free, outcome, started


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def folders_of(port):
    return list(Path(tempfile.gettempdir()).glob(f"crosslock-*-{port}-*"))


def test_hold_is_a_rival_even_to_the_thread_that_made_it():
    with hold("job") as rival:
        with pytest.raises(LockTimeout):
            hold("job")
        Background(lambda: rival.wait_lost(0.1) or rival.release())
        with lock("job"):
            assert "released" in repr(rival)


def test_lose_is_seen_at_once():
    with pytest.raises(LockLost), lock("job") as held:
        lose("job")
        assert held.lost
        assert crosslock.holder("job") is None
    with pytest.raises(ConfigError, match="nobody holds it"):
        lose("job")


def test_lost_lock_can_be_taken_again_at_once():
    for _ in range(200):
        lock("job", timeout=0).acquire()
        lose("job")


def test_hold_and_lose_act_on_the_given_client_under_its_prefix(name):
    other = crosslock.connect(f"memory://{name}?lock_prefix=app:")
    rival = hold("job", other)
    assert (is_free("job"), is_free("job", other)) == (True, False)
    lose("job", other)
    assert rival.wait_lost(PATIENCE)


def test_hold_and_lose_never_touch_a_real_store(tmp_path):
    with crosslock.configure(tmp_path.as_uri()), lock("job"):
        for call in (hold, lose):
            with pytest.raises(Unsupported, match="memory://"):
                call("job")


def test_fixture_gives_each_test_an_empty_store_and_restores_the_default(tmp_path):
    (tmp_path / "test_user.py").write_text(
        "import crosslock, pytest\n"
        "@pytest.mark.parametrize('_', range(2))\n"
        "def test_leaves_a_lock_held(crosslock_client, _):\n"
        "    crosslock.lock('job', timeout=0).acquire()\n"
        "    assert crosslock_client.holder('job')\n"
        "def test_without_the_fixture():\n"
        "    with crosslock.lock('job', timeout=0):\n"
        "        assert crosslock.connect('memory://outer').holder('job')\n"
    )
    plugin = "crosslock._pytest_plugin"
    assert (
        f'[project.entry-points.pytest11]\n"{plugin}" = "{plugin}"' in (ROOT / "pyproject.toml").read_text()
    )
    arguments = ["-m", "pytest", "-p", plugin, tmp_path]
    with started(*arguments, url="memory://outer", PYTEST_DISABLE_PLUGIN_AUTOLOAD=1) as process:
        assert " 3 passed" in process.communicate(timeout=60)[0]


@pytest.mark.parametrize("server_kind", ["zookeeper", "redis"])
def test_throwaway_server_serves_locks_and_leaves_nothing_behind(server_kind):
    with Server(server_kind) as server:
        with crosslock.connect(server.url) as first, crosslock.connect(server.url) as second:
            with first.lock("job") as held:
                assert held.fencing_token() > 0
                assert not is_free("job", second)
        assert folders_of(server.port)
    server.stop()
    assert not is_listening(server.port)
    assert not folders_of(server.port)


def test_server_takes_settings():
    with Server("redis", {"requirepass": "sesame"}) as server:
        with pytest.raises(StoreError) as caught:
            crosslock.connect(server.url).lock("job").acquire()
        assert not caught.value.retryable
        with crosslock.connect(server.url.replace("//", "//:sesame@")) as client:
            assert is_free("job", client)


def test_server_ends_with_its_interpreter():
    code, port, _ = outcome("from crosslock.testing import Server; kept = Server('redis'); print(kept.port)")
    assert code == 0
    assert not folders_of(int(port))
    assert not is_listening(int(port))


def test_server_that_cannot_start_says_why(monkeypatch, tmp_path):
    with pytest.raises(ConfigError, match="zookeeper or redis"):
        Server("oracle")
    with pytest.raises(StoreError, match="no-such-setting"):
        Server("redis", {"no-such-setting": 1})
    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    with pytest.raises(StoreError, match="install Java"):
        Server("zookeeper")


def test_proxy_freezes_closes_and_reopens():
    with (
        socket.create_server(("127.0.0.1", 0)) as target,
        Proxy(f"127.0.0.1:{target.getsockname()[1]}") as proxy,
    ):
        target.settimeout(PATIENCE)
        with socket.create_connection(("127.0.0.1", proxy.port), PATIENCE) as near, target.accept()[0] as far:
            proxy.freeze()
            near.sendall(b"late")
            far.settimeout(0.2)
            with pytest.raises(TimeoutError):
                far.recv(4)
            proxy.unfreeze()
            far.settimeout(PATIENCE)
            assert far.recv(4) == b"late"
            proxy.close()
            with pytest.raises(ConnectionResetError):
                near.recv(1)
        assert not is_listening(proxy.port)
        proxy.reopen()
        with socket.create_connection(("127.0.0.1", proxy.port), PATIENCE) as near, target.accept()[0] as far:
            far.sendall(b"back")
            assert near.recv(4) == b"back"
    assert not is_listening(proxy.port)


def test_proxy_refuses_a_url_without_repeating_it():
    with pytest.raises(ConfigError, match="host:port") as caught:
        Proxy("redis://:sesame@127.0.0.1:1")
    assert "sesame" not in str(caught.value)
