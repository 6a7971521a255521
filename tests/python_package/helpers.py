import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import textwrap

import crosslock
from support import PATIENCE, stopwatch


def is_free(name, client=crosslock):
    if held := client.lock(name).try_acquire():
        held.release()
    return held is not None


async def until(condition):
    elapsed = stopwatch()
    while not condition():
        assert elapsed() < PATIENCE, f"still false: {condition}"
        await asyncio.sleep(0.005)


@contextlib.contextmanager
def started(*arguments, url="memory://", **variables):
    """A new interpreter, which is killed with its children at the end. `url=None` unsets CROSSLOCK_URL."""
    variables = {**os.environ, "CROSSLOCK_URL": url, **variables}
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env={key: str(value) for key, value in variables.items() if value is not None},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def program(source, *arguments, **options):
    return started("-c", textwrap.dedent(source), *arguments, **options)


def outcome(source, *arguments, **options):
    """A program's exit code, output and error output."""
    with program(source, *arguments, **options) as process:
        output, errors = process.communicate(timeout=100)
    return process.returncode, output, errors


def assert_runs_silently(source, *arguments, **options):
    assert outcome(textwrap.dedent(source) + "\nprint('end')", *arguments, **options) == (0, "end\n", "")
