"""Which store the module's functions use."""

import pytest

import crosslock
from crosslock import ConfigError, StoreError, configure, connect, lock

from .helpers import assert_runs_silently, is_free, outcome

LOCK_TWICE = """
    import crosslock, sys
    for name in sys.argv[1:] * 2:
        with crosslock.lock(name):
            assert crosslock.connect("local://").lock(name).try_acquire() is None
"""


def test_lock_object_finds_the_default_store_at_each_acquire(client, name):
    made_early = lock("job")
    with configure(f"memory://{name}") as other:
        held = made_early.acquire()
        assert (is_free("job", client), is_free("job", other)) == (True, False)
    with made_early, held:
        assert (is_free("job", client), is_free("job", other)) == (False, False)


async def test_configure_restores_the_store_from_before_after_an_error(client, name):
    with pytest.raises(KeyError), configure(f"memory://{name}"):
        async with configure(connect(f"memory://{name}-inner")):
            raise KeyError
    with lock("job"):
        assert not is_free("job", client)


@pytest.mark.parametrize("url", [None, "", " \n", "nonsense://x"])
def test_unusable_url_is_refused_and_changes_nothing(client, url, monkeypatch):
    monkeypatch.setenv("CROSSLOCK_URL", "memory://")
    for call in (connect, configure):
        with pytest.raises(ConfigError):
            call(url)
    with lock("job"):
        assert not is_free("job", client)


def test_connect_never_falls_back_on_the_environment(monkeypatch):
    monkeypatch.setenv("CROSSLOCK_URL", "memory://")
    with pytest.raises(ConfigError, match="URL"):
        crosslock.connect()


def test_client_is_closed_by_its_block(name):
    with connect(f"memory://{name}") as client:
        held = client.lock("job").acquire()
    assert held.lost
    with pytest.raises(StoreError, match="closed"):
        client.lock("job").acquire()
    client.close()


def test_configure_beats_the_variable_which_is_read_at_each_acquire():
    assert_runs_silently(
        """
        import os
        from crosslock import ConfigError, configure, connect, lock

        job = lock("job")

        def stores_used():
            with job:
                return [label for label in "abc" if connect(f"memory://{label}").holder("job")]

        assert stores_used() == ["a"]
        os.environ["CROSSLOCK_URL"] = "memory://b"
        with configure("memory://c"):
            assert stores_used() == ["c"]
        assert stores_used() == ["b"]
        """,
        url="memory://a",
    )


def test_no_store_at_all_means_local_files_and_one_warning(name):
    code, _, errors = outcome(LOCK_TWICE, name, url=None)
    assert code == 0, errors
    (warning,) = errors.splitlines()
    assert "only this user's processes on this machine" in warning
    assert "CROSSLOCK_URL" in warning


def test_asking_for_local_files_gives_no_warning(name):
    assert_runs_silently(LOCK_TWICE, name, url="local://")


@pytest.mark.parametrize("url", ["", "nonsense://x"])
def test_unusable_variable_is_an_error_at_the_first_lock_and_not_at_import(url):
    code, output, errors = outcome(
        "import crosslock; print('imported')\nwith crosslock.lock('a'): 0", url=url
    )
    assert (code, output) == (1, "imported\n")
    assert "crosslock.ConfigError: CROSSLOCK_URL" in errors
