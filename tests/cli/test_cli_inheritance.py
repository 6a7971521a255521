"""The command starts as it would have under flock(1)."""

import contextlib

import pytest

from support.command import Command
from support.inheritance import STARTS, differences_from_flock

# What an interpreter changes before crosslock starts, and keeps no record of. The manual lists the same.
BEYOND_REPAIR = {
    "python": {"ignored write signals"},
    "node": {
        *("closed stdin", "closed stderr", "both ends of a pipe", "soft limit"),
        *("ignored signals", "ignored write signals", "blocked signals"),
    },
}


@pytest.fixture(params=["binary", "python", "npm", "node"])
def cli(request, tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield Command(request.param, tmp_path, cleanup)


def test_command_starts_as_under_flock(cli):
    starts = STARTS.keys() - BEYOND_REPAIR.get(cli.delivery, set())
    assert differences_from_flock(cli.program, starts, cli.folder, cli.env) == set()


def test_command_that_reads_a_closed_input_ends(cli):
    done = cli.finish(cli.spawn("sh", "-c", "crosslock run job -- cat <&-; echo ended"))
    assert done.stdout == "ended\n"
