"""A bank teller in Python: `teller.py ACCOUNT_FILE DEPOSITS locked|unlocked`."""

import os
import sys
import time
from pathlib import Path

from crosslock import lock


def deposit(account: str) -> None:
    balance = int(Path(account).read_text())
    time.sleep(0.002)
    draft = Path(f"{account}.{os.getpid()}")
    draft.write_text(str(balance + 1))
    draft.replace(account)


account, deposits, mode = sys.argv[1:]
# The tellers start together, when their input closes.
print("ready", flush=True)
sys.stdin.read()

for _ in range(int(deposits)):
    if mode == "locked":
        with lock("demo:account"):
            deposit(account)
    else:
        deposit(account)
