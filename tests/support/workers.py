"""Real processes that take locks, in each language, to be killed and frozen.

A worker reads lines of JSON, `[COMMAND, ARGUMENTS...]`, and answers each with
`{"ok": RESULT}` or `{"error": CLASS, "message": TEXT}`. All three know:

    acquire NAME, try_acquire NAME, semaphore NAME LIMIT, instance_id NAME LIMIT
        Keeps the hold under NAME, and gives its slot, or else whether it was taken.
        Python's `acquire` also takes a timeout.
    share NAME, once NAME SECONDS, elect NAME, is_leader NAME
        `share` keeps a reader's hold. `once` does no work, and gives whether it ran.
    lost NAME, fencing_token NAME, release NAME
    deposit NAME LEDGER TIMES
        Under the lock: counts the ledger's lines, pauses, and appends `COUNT+1 TOKEN LANGUAGE`.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
_HERE = ROOT / "tests" / "support" / "worker"
_PROFILE = "release" if os.environ.get("CROSSLOCK_BUILD_PROFILE") == "release" else "debug"
BUILT = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / _PROFILE
_RUST = BUILT / "examples" / "worker"

# For each language: its command, a file that it needs, and the make target that builds that.
_PROGRAMS = {
    "rust": ([_RUST], _RUST, "rust"),
    "python": ([sys.executable, _HERE / "worker.py"], _HERE / "worker.py", "python"),
    "node": (["node", _HERE / "worker.mjs"], ROOT / "node" / "dist" / "index.js", "node"),
}
LANGUAGES = tuple(_PROGRAMS)
# Longer than any ttl that a worker has to wait out.
_REPLY_TIMEOUT = 90


class WorkerError(Exception):
    """A worker's command failed. The text starts with the class, such as `LockLost`."""


class Worker:
    def __init__(self, language, url, command=None, **variables):
        """`command` starts some other program that speaks the same lines."""
        if command is None:
            command, needed, target = _PROGRAMS[language]
            if not needed.exists():
                pytest.fail(f"{needed} is missing; run `make {target}`", pytrace=False)
        self.language = language
        self.process = subprocess.Popen(
            command,
            env={**os.environ, "CROSSLOCK_URL": url, **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        self.pid = self.process.pid
        self._replies = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.process.stdin.close()

    def __repr__(self):
        return f"<{self.language} worker {self.pid}>"

    def _listen(self):
        with self.process.stdout as lines:
            for line in lines:
                self._replies.put(line)
        self._replies.put('{"error": "Exited", "message": "the worker has ended"}')

    def send(self, *command):
        self.process.stdin.write(json.dumps(command) + "\n")
        self.process.stdin.flush()

    def reply(self, timeout=_REPLY_TIMEOUT):
        try:
            reply = json.loads(self._replies.get(timeout=timeout))
        except queue.Empty:
            raise AssertionError(f"{self} has not answered in {timeout} s") from None
        if "error" in reply:
            raise WorkerError(f"{reply['error']}: {reply['message']}")
        return reply["ok"]

    def call(self, *command):
        self.send(*command)
        return self.reply()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOWAIT)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def finish(self):
        """Let it run off the end of its program, without releasing, and give its exit code."""
        self.process.stdin.close()
        return self.process.wait(_REPLY_TIMEOUT)


def run_python(source, url, *arguments, timeout=_REPLY_TIMEOUT):
    """Run a program in a new interpreter with `url` as its default store, and give its output."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)],
        env={**os.environ, "CROSSLOCK_URL": url},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
