"""`crosslock run` on a pseudo-terminal, alone and under an interactive shell."""

import os
import socket
import termios

import pytest

from support import wait_until
from support.command import process_state

# The shell's echo of what is typed never matches what these print.
ASK = "sh -c 'echo $$ >pids; echo say$((0)); read word </dev/tty; echo heard-$word'"


def wait_for_foreground(terminal, group):
    wait_until(lambda: os.tcgetpgrp(terminal.device) == group and process_state(group) == "S")


def test_interactive_command_is_in_the_foreground_from_the_start(cli):
    script = "[ -t 0 ] && [ -t 1 ] && [ -t 2 ] && echo $$ >pids; exec sleep 60"
    terminal = cli.on_terminal("crosslock", "run", "--min-hold", "1m", "job", "--", "sh", "-c", script)
    assert cli.pids() == [os.tcgetpgrp(terminal.device)]
    terminal.type("\x03")
    assert terminal.exit_code() == 130
    assert cli.is_free("job")


@pytest.mark.parametrize(
    "line",
    [
        f"crosslock run job -- {ASK}",
        f"crosslock run job -- {ASK} | cat",
        f"echo | crosslock run job -- {ASK}",
    ],
    ids=["alone", "first-in-pipeline", "last-in-pipeline"],
)
def test_command_reads_the_terminal_also_after_ctrl_z_and_fg(cli, line):
    shell = cli.interactive_shell()
    shell.type(f"{line}\n")
    [command] = cli.pids()
    wait_for_foreground(shell, command)
    shell.type("\x1a")
    shell.expect("(?s)Stopped.*prompt> ")
    assert process_state(command) == "T"
    shell.type("fg\n")
    wait_for_foreground(shell, command)
    shell.type("this\n")
    shell.expect("(?s)heard-this.*prompt> ")
    shell.type("echo code-$?\n")
    shell.expect("code-0")


def test_pager_after_the_command_gets_the_terminal_back_while_the_command_runs(cli):
    command = "sh -c 'read word; echo $word; until [ -e done ]; do sleep 0.02; done'"
    pager = "sh -c 'read first; read second </dev/tty; echo $first+$second; touch done'"
    shell = cli.interactive_shell()
    shell.type(f"crosslock run job -- {command} | {pager}\none\ntwo\n")
    shell.expect(r"(?s)one\+two.*prompt> ")


def test_script_has_the_terminal_again_after_the_command(cli):
    script = f"crosslock run job -- {ASK}; crosslock run job -- ./missing; read last; echo then-$last"
    terminal = cli.on_terminal("sh", "-c", script)
    terminal.type("one\ntwo\n")
    terminal.expect("(?s)heard-one.*then-two")


@pytest.mark.parametrize("command", ["cat", "sleep 60"])
def test_ctrl_c_also_stops_the_script_around_the_wrapper(cli, command):
    script = f"crosslock run job -- sh -c 'echo $$ >pids; exec {command}'; echo went-on"
    terminal = cli.on_terminal("sh", "-c", f"trap 'exit 42' INT; {script}")
    [pid] = cli.pids()
    if command == "cat":
        wait_for_foreground(terminal, pid)
    terminal.type("\x03")
    assert terminal.exit_code() == 42
    assert process_state(pid) is None


def test_background_job_that_reads_is_stopped_until_it_is_brought_forward(binary):
    shell = binary.interactive_shell()
    shell.type(f"set -b; crosslock run job -- {ASK} &\n")
    shell.expect("Stopped")
    shell.type("fg\n")
    wait_for_foreground(shell, *binary.pids())
    shell.type("this\n")
    shell.expect("heard-this")


def test_job_suspended_for_longer_than_its_ttl_is_killed_and_never_resumes(binary, open_store):
    binary.env["CROSSLOCK_URL"] = open_store("redis").url(ttl=2)
    shell = binary.interactive_shell()
    shell.type("crosslock run job -- sh -c 'echo $$ >pids; sleep 60' | cat\n")
    [command] = binary.pids()
    shell.type("\x1a")
    shell.expect("Stopped")
    assert binary("run", "job", "--", "true").returncode == 0
    assert process_state(command) is None
    shell.type("fg\n")
    shell.expect("was lost")


def test_terminal_modes_are_restored_after_a_killed_command(binary):
    script = "crosslock run job -- sh -c 'stty raw -echo; kill -KILL $$'; echo code-$?; read line"
    terminal = binary.on_terminal("sh", "-c", script)
    terminal.expect("code-137")
    assert termios.tcgetattr(terminal.device)[3] & termios.ECHO


def test_wait_on_a_terminal_shows_the_holder_and_the_time_and_ctrl_c_ends_it(cli):
    holder = cli.holding("job\x1b[2J")
    terminal = cli.on_terminal("crosslock", "run", "job\x1b[2J", "--", "touch", "ran")
    terminal.expect(f"Waiting [1-9]s for pid {holder.pid} on {socket.gethostname()[:20]}")
    terminal.type("\x03")
    assert terminal.exit_code() == 130
    assert "\x1b[2J" not in terminal.screen
    assert terminal.screen.endswith("\r\x1b[K")
    assert not (cli.folder / "ran").exists()


def test_busy_lock_is_explained_on_a_terminal(binary):
    binary.holding("job")
    terminal = binary.on_terminal("crosslock", "run", "-n", "job", "--", "true")
    terminal.expect('lock "job".*holds it')
    assert terminal.exit_code() == 75
