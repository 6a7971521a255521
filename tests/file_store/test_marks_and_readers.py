"""`once` and shared locks in a folder that has other users, programs and files."""

import subprocess

import pytest

from crosslock import StoreError
from support import wait_until

from .test_users import run_as_root

on_files = pytest.mark.stores("file")


@pytest.fixture
def client(store, tmp_path):
    (tmp_path / "locks").mkdir()
    return store.connect(lock_prefix=None)


def runs(client, name="job", within=60):
    return bool(client.once(name, within)(lambda: True)())


@on_files
def test_readers_and_flock_exclude_each_other(client, tmp_path):
    path, reader = tmp_path / "locks/job.lock", client.lock("job", shared=True)
    for held in [reader.acquire(), reader.acquire()]:
        assert subprocess.call(["flock", "-n", path, "true"]) == 1
        assert subprocess.call(["flock", "-n", "-s", path, "true"]) == 0
        held.release()
    command = ["flock", path, "sh", "-c", "echo; cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as flock:
        flock.stdout.readline()
        assert reader.try_acquire() is None
    reader.try_acquire().release()


@on_files
def test_reader_leaves_other_data_and_links_alone(client, tmp_path):
    data, target = tmp_path / "locks/data.lock", tmp_path / "target"
    data.write_text("precious")
    target.touch()
    (tmp_path / "locks/link.lock").symlink_to(target)
    for name in ("data", "link"):
        with pytest.raises(StoreError):
            client.lock(name, shared=True).acquire()
    assert (data.read_text(), target.read_text()) == ("precious", "")


@on_files
def test_marks_leave_other_data_and_links_alone(store, client, tmp_path):
    marks, elsewhere = tmp_path / "locks/.once", tmp_path / "elsewhere"
    elsewhere.mkdir()
    (elsewhere / "1").touch()
    assert runs(client, "old", 0.2)
    (marks / "job.once").symlink_to(elsewhere)
    (marks / "notes").write_text("precious")
    with pytest.raises(StoreError, match="not a folder"):
        client.once("job", 60)(lambda: pytest.fail("the work ran"))()
    with pytest.raises(StoreError, match="not a folder"):
        client.clear_once("job")
    # A new client sweeps at its first run.
    wait_until(lambda: runs(store.connect(), "sweeps", 0.001) and not (marks / "old.once").exists())
    assert [path.name for path in elsewhere.iterdir()] == ["1"]
    assert (marks / "notes").read_text() == "precious"


@pytest.mark.parametrize("mode", ["0o1777", "0o770"])
def test_users_share_marks_and_readers_whatever_their_umask(mode):
    run_as_root(f"""
        import time
        os.chown(folder, 0, GROUP), os.chmod(folder, {mode})
        client = lambda: crosslock.connect("file://" + folder)
        def runs(within):
            return lambda: client().once("report", within)(lambda: True)()
        assert as_user(FIRST, runs(0.5), [GROUP]) == "True"
        time.sleep(0.5)
        assert as_user(SECOND, runs(60), [GROUP]) == "True"
        assert as_user(FIRST, runs(60), [GROUP]) == "None"

        for user in (FIRST, SECOND):
            assert as_user(user, lambda: client().lock("job", shared=True).acquire().name, [GROUP]) == "job"
        assert as_user(FIRST, lambda: len(client().holders()), [GROUP]) == "2"
        assert as_user(SECOND, token, [GROUP]) == "None"
        kill_all()
        assert as_user(SECOND, token, [GROUP]).isdigit()
    """)


def test_user_who_may_not_write_marks_does_not_do_the_work():
    run_as_root("""
        crosslock.connect("file://" + folder).once("first", 60)(lambda: 1)()
        os.chmod(folder, 0o1777)
        result = as_user(FIRST, lambda: crosslock.connect("file://" + folder).once("job", 60)(print)())
        assert "the work was not started" in result, result
    """)
