"""`crosslock doctor`, as built."""

import subprocess

from .workers import BUILT


def doctor(url):
    """Its exit code, and each line of its report as `{subject: "verdict detail"}`."""
    command = [BUILT / "crosslock", "doctor", "--url", url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, check=False)
    lines = [line for line in done.stdout.splitlines() if line.startswith(("ok ", "warn ", "FAIL "))]
    return done.returncode, {line[6:18].strip(): f"{line[:4].strip()} {line[20:]}" for line in lines}
