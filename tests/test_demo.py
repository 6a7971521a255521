"""The program behind `make demo`."""

import os
import re
import subprocess
import sys

from support import ROOT


def demo(url):
    command = [sys.executable, ROOT / "examples/bank/demo.py"]
    environment = {**os.environ, "CROSSLOCK_URL": url}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)


def test_demo_loses_updates_without_the_lock_and_none_with_it(open_store):
    store = open_store("file")
    done = demo(store.url())
    assert done.returncode == 0, done.stderr
    assert store.base_url in done.stdout
    without_lock, with_lock = map(int, re.findall(r"balance \$(\d+) of \$300", done.stdout))
    assert without_lock < with_lock == 300


def test_demo_explains_a_bad_url():
    done = demo("no-such-store://")
    assert done.returncode == 1
    assert done.stderr.startswith("CROSSLOCK_URL: unknown store")
