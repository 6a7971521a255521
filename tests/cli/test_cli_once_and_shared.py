"""`crosslock run --once`, `clear-once` and `run -s`."""

import json


def test_command_runs_until_it_has_succeeded_and_again_once_its_mark_is_cleared(cli):
    def run(script, *flags):
        done = cli("run", "--once", "20h", *flags, "job", sh=f"echo ran; {script}")
        return done.returncode, done.stdout, done.stderr

    assert run("exit 3") == (3, "ran\n", "")
    assert run("true") == (0, "ran\n", "")
    assert run("true") == (0, "", "")
    assert run("true", "-E", "9", "-w", "1") == (9, "", "")
    assert cli.is_free("job")
    assert [cli("clear-once", "job").stdout.splitlines()[-1] for _ in range(2)] == [
        'Cleared the mark of "job".',
        '"job" has no mark.',
    ]
    assert run("true") == (0, "ran\n", "")


def test_run_that_is_under_way_is_skipped_and_one_that_is_killed_or_stopped_is_not_marked(cli):
    running = cli.holding("--once", "1h", "job")
    done = cli("run", "--once", "1h", "job", sh="echo ran")
    assert (done.returncode, done.stdout) == (0, "")
    running.kill()
    stopped = cli(
        "run", "--once", "1h", "-w", "10", "--max-hold", "0.3", "job", sh="trap 'exit 0' TERM; sleep 9 & wait"
    )
    assert stopped.returncode == 70
    assert cli("run", "--once", "1h", "job", sh="echo ran").stdout == "ran\n"


def test_flags_that_cannot_go_together_are_refused(cli):
    for flags, cause in [
        (["--once", "0"], "--once must be more than zero"),
        (["--once", "2000d"], "--once can be up to 5 years"),
        (["--once", "1h", "-s"], "cannot be shared"),
        (["--once", "1h", "--limit", "2"], "--limit"),
        (["-s", "--limit", "2"], "cannot be shared"),
    ]:
        done = cli("run", *flags, "job", sh="echo ran")
        assert (done.returncode, done.stdout, cause in done.stderr) == (78, "", True), done.stderr


def test_readers_overlap_are_each_shown_and_are_broken_together(cli):
    readers = [cli.holding("-s", "job") for _ in range(2)]
    assert cli("run", "-n", "job", sh="true").returncode == 75
    holders = json.loads(cli("status", "--json", "job").stdout)["holders"]
    assert [holder["shared"] for holder in holders] == [True, True]
    assert cli("status").stdout.count("shared") >= 2
    refused = cli("break", "job")
    assert (refused.returncode, "--whole-connection" in refused.stderr) == (69, True)
    assert cli("break", "--whole-connection", "job").returncode == 0
    assert [reader.wait(10) for reader in readers] == [70, 70]
