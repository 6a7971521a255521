"""What can go wrong with lock files: cleaners, children, links and other people's data."""

import fcntl
import os
import pwd
import signal
import subprocess
import sys

import pytest

import crosslock
from support import in_parallel, run_python


@pytest.fixture
def files(open_store):
    return open_store("file")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "locks").mkdir()
    return tmp_path / "locks"


@pytest.fixture
def connect(files, folder):
    return lambda **options: files.connect(lock_prefix=None, **options)


def test_rivals_never_lock_different_files_of_one_name(folder, tmp_path):
    # Each release unlinks the file, so rivals keep opening one that is about to go.
    program = """
        import os, sys
        from crosslock import lock
        granted = 0
        while granted < 500:
            if held := lock("job").try_acquire():
                with held:
                    os.mkdir(sys.argv[1])
                    os.rmdir(sys.argv[1])
                granted += 1
    """
    in_parallel(lambda _: run_python(program, folder.as_uri(), tmp_path / "inside"), range(4))
    assert list(folder.iterdir()) == []


def test_hold_whose_file_a_cleaner_removed_is_lost_and_spares_the_new_file(connect, folder):
    held = connect().lock("job").acquire()
    (folder / "job.lock").unlink()
    with connect().lock("job", timeout=0) as successor:
        assert held.wait_lost(5)
        with pytest.raises(crosslock.LockLost):
            held.release()
        assert connect().lock("job").try_acquire() is None
        assert not successor.lost


def test_release_frees_the_lock_while_a_forked_child_lives_and_its_exit_frees_nothing(folder):
    program = """
        import os, sys
        from crosslock import connect, lock
        rival = connect(os.environ["CROSSLOCK_URL"]).lock("job")
        held = lock("job").acquire()
        if (child := os.fork()) == 0:
            sys.exit()
        os.waitpid(child, 0)
        assert rival.try_acquire() is None and not held.lost

        reading, writing = os.pipe()
        if os.fork() == 0:
            os.close(writing)
            os.read(reading, 1)
            os._exit(0)
        held.release()
        assert rival.try_acquire()
    """
    run_python(program, folder.as_uri())


@pytest.mark.parametrize("child", ["time.sleep(60)", "os.execvp('sleep', ['sleep', '60'])"])
def test_child_does_not_keep_the_lock_of_a_killed_parent(connect, folder, child):
    program = f"""
import os, sys, time, crosslock
held = crosslock.connect(sys.argv[1]).lock("job").acquire()
if os.fork() == 0:
    print(os.getpid(), flush=True)
    {child}
time.sleep(60)
"""
    with subprocess.Popen([sys.executable, "-c", program, folder.as_uri()], stdout=subprocess.PIPE) as parent:
        child_pid = int(parent.stdout.readline())
        try:
            assert connect().lock("job").try_acquire() is None
            parent.kill()
            parent.wait()
            assert connect().lock("job").try_acquire()
        finally:
            parent.kill()
            os.kill(child_pid, signal.SIGKILL)


def test_default_folder_is_the_same_from_a_shell_cron_and_a_service(tmp_path):
    def folder_under(variables):
        program = "import crosslock; print(crosslock.connect('local://'))"
        return subprocess.check_output(
            [sys.executable, "-c", program], env=variables, cwd=tmp_path, text=True
        )

    elsewhere = dict.fromkeys(["HOME", "TMPDIR", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"], str(tmp_path))
    home = pwd.getpwuid(os.geteuid()).pw_dir
    expected = f"<crosslock.Client file://{home}/.local/state/crosslock>\n"
    assert [folder_under(each) for each in (os.environ, {}, elsewhere)] == [expected] * 3


@pytest.mark.parametrize("url", ["file://locks", "file://./locks", "file:locks", "local:///locks"])
def test_folder_that_would_depend_on_the_working_directory_is_refused(url):
    with pytest.raises(crosslock.ConfigError, match="file:///|://"):
        crosslock.connect(url)


@pytest.mark.parametrize("parent", ["..", "%2E%2e"])
def test_parent_of_a_link_is_what_it_is_to_the_system(files, tmp_path, parent):
    (tmp_path / "releases/7").mkdir(parents=True)
    (tmp_path / "current").symlink_to("releases/7")
    with files.at(f"{tmp_path.as_uri()}/current/{parent}/shared").connect().lock("job"):
        assert files.at(f"{tmp_path.as_uri()}/releases/shared").connect().lock("job").try_acquire() is None
    assert not (tmp_path / "shared").exists()


def test_missing_folder_is_created_unless_that_is_forbidden(connect, folder):
    folder.rmdir()
    with pytest.raises(crosslock.StoreError, match="create=false") as refusal:
        connect(create="false").lock("job").acquire()
    assert str(folder) in str(refusal.value)
    assert not folder.exists()
    with connect().lock("job"):
        assert (folder / "job.lock").exists()


def test_contender_leaves_the_holders_file_as_it_is(connect, folder):
    def state():
        found = (folder / "job.lock").stat()
        return (folder / "job.lock").read_bytes(), found.st_ino, found.st_ctime_ns

    with connect().lock("job", metadata="the first"):
        before = state()
        with pytest.raises(crosslock.LockTimeout):
            connect().lock("job", timeout=0.1, metadata="the second").acquire()
        assert b"the first" in before[0]
        assert state() == before


@pytest.mark.parametrize("target_exists", [True, False])
def test_symbolic_link_is_refused_and_its_target_untouched(connect, folder, tmp_path, target_exists):
    target = tmp_path / "target"
    if target_exists:
        target.touch()
    (folder / "job.lock").symlink_to(target)
    with pytest.raises(crosslock.StoreError, match="symbolic link"):
        connect().lock("job").acquire()
    assert target.read_bytes() == b"" if target_exists else not target.exists()


def test_file_with_a_second_name_is_not_written_to(connect, folder, tmp_path):
    (tmp_path / "target").touch()
    (folder / "job.lock").hardlink_to(tmp_path / "target")
    with connect().lock("job"):
        assert (tmp_path / "target").read_bytes() == b""


@pytest.mark.parametrize("make", [lambda path: path.write_text("version = 4"), os.mkfifo, os.mkdir])
def test_something_that_is_not_a_lock_is_refused_and_kept(connect, folder, make):
    make(folder / "Cargo.lock")
    before = (folder / "Cargo.lock").stat()
    with pytest.raises(crosslock.StoreError, match=r"Cargo\.lock"):
        connect().lock("Cargo").acquire()
    after = (folder / "Cargo.lock").stat()
    assert (after.st_ino, after.st_ctime_ns) == (before.st_ino, before.st_ctime_ns)


def test_timed_out_waits_leave_no_thread_and_no_descriptor(folder):
    program = """
        import os
        from crosslock import LockTimeout, lock
        def wait(timeout):
            try:
                lock("job", timeout=timeout).acquire()
            except LockTimeout:
                return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))
        # The thread that keeps the lines starts with the first wait that is long enough to join one.
        wait(1)
        counts = [wait(0.02) for _ in range(20)]
        assert counts[0] and set(counts) == {counts[0]}, counts
    """
    with open(folder / "job.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        run_python(program, folder.as_uri())


def test_file_system_without_flock_is_an_error(folder, tmp_path):
    source = "#include <errno.h>\nint flock(int file, int how) { errno = ENOLCK; return -1; }"
    library = tmp_path / "no-flock.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    done = subprocess.run(
        [sys.executable, "-c", "import crosslock; crosslock.lock('job').acquire()"],
        env={"LD_PRELOAD": str(library), "CROSSLOCK_URL": folder.as_uri()},
        capture_output=True,
        text=True,
        timeout=30,
        check=False,
    )
    assert "StoreError" in done.stderr
    assert "No locks available" in done.stderr


def test_tokens_rise_past_a_counter_from_the_future_and_after_a_wipe(connect, folder):
    def token():
        with connect().lock("job") as held:
            return held.fencing_token()

    first = token()
    (folder / ".fence" / str(first)).unlink()
    (folder / ".fence").rmdir()
    second = token()
    assert second > first
    (folder / ".fence" / str(second)).rename(folder / ".fence" / str(2**62))
    assert token() == 2**62 + 1
