"""Whatever happens to the wrapper or the store, the command does not outlive the lock."""

import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import PATIENCE, wait_until
from support.command import LIST_SURVIVORS, STUBBORN_JOB, process_state


def survivors(pids):
    return [pid for pid in pids if process_state(pid)]


def start_rival(cli, url):
    return cli.start("run", "--url", url, "job", sh=f"echo started; {LIST_SURVIVORS}")


@pytest.mark.stores("postgres", "redis")
def test_command_cut_off_from_the_store_is_dead_with_its_children_before_a_rival_starts(cli, store):
    cut_off = store.proxied()
    run = cli.start("run", "--url", cut_off.url(ttl=2), "job", sh=STUBBORN_JOB)
    pids = cli.pids()
    assert survivors(pids) == pids
    rival = start_rival(cli, store.url())
    cut_off.proxy.freeze()
    assert cli.finish(rival).stdout == "started\n"
    cut_off.proxy.unfreeze()
    done = cli.finish(run)
    assert done.returncode == 70
    assert done.stderr.count("was lost") == 1


def test_command_cut_off_gets_term_while_it_still_has_the_lock(binary, open_store):
    store = open_store("redis")
    cut_off = store.proxied()
    script = "trap 'crosslock run -n --url \"$1\" job -- true; echo $?; exit' TERM; echo; sleep 60 & wait"
    words = ["run", "--url", cut_off.url(ttl=4), "job", "--", "sh", "-c", script, "sh", store.url()]
    run = binary.start(*words)
    run.stdout.readline()
    cut_off.proxy.close()
    assert run.stdout.readline() == "75\n"
    cut_off.proxy.reopen()
    assert binary.finish(run).returncode == 70


@pytest.mark.stores("postgres", "redis")
def test_one_slow_renewal_does_not_stop_the_command(binary, store):
    slow = store.proxied()
    run = binary.holding("--url", slow.url(ttl=4), "job")
    slow.proxy.freeze()
    # The renewal is due after 1.2 s at most, and is held up for a quarter of the ttl.
    time.sleep(2.2)
    slow.proxy.unfreeze()
    time.sleep(2)
    done = binary.finish(run, "alive")
    assert (done.returncode, done.stdout) == (0, "alive")


@pytest.mark.stores("file", "postgres")
def test_killed_wrapper_takes_its_command_and_children_along_before_the_lock_is_free(cli, store):
    run = cli.start("run", "--url", store.url(), "job", sh=STUBBORN_JOB)
    cli.pids()
    rival = start_rival(cli, store.url())
    os.killpg(run.pid, signal.SIGKILL)
    assert cli.finish(rival).stdout == "started\n"


def guardian_of(run):
    children = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
    [guardian] = [pid for pid in children if Path(f"/proc/{pid}/comm").read_text() == "lock-guardian\n"]
    return int(guardian)


def test_guardian_has_the_lock_file_open_so_that_the_wrappers_death_cannot_free_it(cli):
    descriptors = Path(f"/proc/{guardian_of(cli.holding('job'))}/fd").iterdir()
    assert cli.folder / "locks" / "job.lock" in [link.readlink() for link in descriptors]


def test_command_dies_even_if_the_guardian_is_killed_with_the_wrapper(binary):
    run = binary.start("run", "job", sh="echo $$ >pids; exec sleep 60")
    pids = binary.pids()
    os.kill(guardian_of(run), signal.SIGKILL)
    run.kill()
    wait_until(lambda: not survivors(pids))


def test_killed_outer_run_leaves_the_inner_runs_guardian_to_end_the_inner_commands_children(binary):
    script = "sleep 60 & echo $PPID $! >pids; wait"
    outer = binary.start("run", "outer", "--", "crosslock", "run", "inner", sh=script)
    inner, child = binary.pids()
    # The outer guardian kills the inner wrapper's whole session.
    assert os.getsid(guardian_of(SimpleNamespace(pid=inner))) != os.getsid(inner)
    outer.kill()
    wait_until(lambda: not survivors([inner, child]))


def test_stopped_wrapper_has_its_command_killed_before_a_rival_starts(cli, open_store):
    url = open_store("postgres").url(ttl=2)
    run = cli.start("run", "--url", url, "job", sh=STUBBORN_JOB)
    cli.pids()
    run.send_signal(signal.SIGSTOP)
    assert cli.finish(start_rival(cli, url)).stdout == "started\n"
    run.send_signal(signal.SIGCONT)
    done = cli.finish(run)
    assert done.returncode == 70
    assert "was lost" in done.stderr


def test_max_hold_sends_term_then_kill_and_exits_70(cli):
    script = f"(trap 'echo TERM; exit' TERM; sleep 60 & wait) & {STUBBORN_JOB}"
    done = cli("run", "--ttl", "2", "--max-hold", "1", "job", sh=script)
    assert (done.returncode, done.stdout) == (70, "TERM\n")
    assert "--max-hold" in done.stderr
    assert not survivors(cli.pids())


def test_max_hold_far_below_the_ttl_leaves_a_quicker_command_alone(binary):
    done = binary("run", "--ttl", "1h", "--max-hold", "5", "job", sh="sleep 0.2; echo done")
    assert (done.returncode, done.stdout) == (0, "done\n")


def test_broken_lock_ends_the_command_without_waiting_for_the_ttl(binary, open_store):
    url = open_store("postgres").url(ttl="1h")
    run = binary.start("run", "--url", url, "job", sh=STUBBORN_JOB)
    pids = binary.pids()
    assert binary("break", "--url", url, "job").returncode == 0
    assert binary.finish(run).returncode == 70
    assert not survivors(pids)


def test_loss_that_only_the_release_finds_is_still_exit_70(binary):
    done = binary("run", "job", sh="rm locks/*.lock")
    assert done.returncode == 70
    assert "was lost" in done.stderr


def test_children_that_outlive_the_command_keep_the_lock_and_the_wait_is_explained(cli):
    run = cli.start("run", "job", sh="exec 3<&0; timeout 60 cat <&3 & exit 3")
    assert "keeping the lock" in run.stderr.readline()
    assert not cli.is_free("job")
    done = cli.finish(run, "finished")
    assert (done.returncode, done.stdout) == (3, "finished")


def test_interrupted_run_ends_the_children_that_ignore_the_signal(binary):
    run = binary.start("run", "--ttl", "2", "job", sh=STUBBORN_JOB)
    pids = binary.pids()
    run.send_signal(signal.SIGINT)
    assert binary.finish(run).returncode == 130
    assert not survivors(pids)


def test_daemon_that_starts_its_own_session_is_left_running_without_the_lock(binary):
    script = "exec 3<&0; setsid sh -c 'echo $$ >pids; exec cat' <&3 &"
    run = binary.start("run", "job", sh=script)
    assert run.wait(PATIENCE) == 0
    assert binary.is_free("job")
    assert binary.finish(run, "alive").stdout == "alive"
