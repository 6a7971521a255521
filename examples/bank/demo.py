"""Rust, Python and Node tellers pay into one account, first without the lock and then with it.

`make demo` builds them and runs this. The lock is on CROSSLOCK_URL, or else on local files.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import crosslock

HERE = Path(__file__).resolve().parent
TARGET = HERE.parents[1] / os.environ.get("CARGO_TARGET_DIR", "target")
TELLERS = {
    "Rust": [str(TARGET / "debug" / "examples" / "teller")],
    "Python": [sys.executable, str(HERE / "teller.py")],
    "Node": ["node", str(HERE / "teller.mjs")],
}
DEPOSITS = 100
TOTAL = DEPOSITS * len(TELLERS)


def final_balance(mode: str) -> int:
    with ExitStack() as stack:
        account = Path(stack.enter_context(tempfile.TemporaryDirectory()), "account")
        account.write_text("0")
        gate, opener = os.pipe()
        tellers = {}
        for language, command in TELLERS.items():
            arguments = [*command, str(account), str(DEPOSITS), mode]
            teller = subprocess.Popen(arguments, stdin=gate, stdout=subprocess.PIPE)
            tellers[language] = stack.enter_context(teller)
            stack.callback(teller.kill)
            assert teller.stdout
            teller.stdout.readline()
        os.close(gate)
        os.close(opener)
        for language, teller in tellers.items():
            if teller.wait():
                sys.exit(f"The {language} teller failed.")
        return int(account.read_text())


def main() -> None:
    try:
        client = crosslock.connect(os.environ.setdefault("CROSSLOCK_URL", "local://"))
        with client, client.lock("demo:account"):
            print(f"Store: {client}")
    except crosslock.LockError as error:
        sys.exit(f"CROSSLOCK_URL: {error}")
    print(f"Tellers in Rust, Python and Node each pay $1 into one account, {DEPOSITS} times.\n")
    for label, mode in (("Without the lock:", "unlocked"), ("With the lock:", "locked")):
        balance = final_balance(mode)
        print(f"{label:18} balance ${balance} of ${TOTAL}, {TOTAL - balance} updates lost", flush=True)
    if balance != TOTAL:
        sys.exit("The lock did not keep the tellers apart.")


if __name__ == "__main__":
    main()
