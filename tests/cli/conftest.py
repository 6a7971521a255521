import contextlib

import pytest

from support import in_parallel
from support.command import DELIVERIES, Command


@pytest.fixture(params=DELIVERIES)
def cli(request, tmp_path):
    """Each delivery of the command in turn."""
    with contextlib.ExitStack() as cleanup:
        yield Command(request.param, tmp_path, cleanup)


@pytest.fixture
def binary(tmp_path):
    """The native command, for what cannot depend on the delivery."""
    with contextlib.ExitStack() as cleanup:
        yield Command("binary", tmp_path, cleanup)


@pytest.fixture
def on_every_delivery(tmp_path):
    """Calls a check with all the deliveries at once, so that their waits overlap."""
    with contextlib.ExitStack() as cleanup:
        commands = [Command(delivery, tmp_path / delivery, cleanup) for delivery in DELIVERIES]
        yield lambda check: in_parallel(check, commands)
