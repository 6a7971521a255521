"""What a command inherits under `crosslock run`, beside what it does under flock(1)."""

import subprocess
import sys

from .waiting import PATIENCE

# None is a shell, which would change some of these itself.
DESCRIPTORS = ["find", "/proc/self/fd", "-mindepth", "1", "-printf", "%f %M %Y\n"]
STATE = ["grep", "-hE", "^(SigBlk|SigIgn|Umask|Max )", "/proc/self/status", "/proc/self/limits"]
ENVIRONMENT = ["env"]

# A command that shows what it got, and Python code that prepares the process which becomes its wrapper.
STARTS = {
    "usual descriptors": (DESCRIPTORS, ""),
    "closed stdin": (DESCRIPTORS, "os.close(0)"),
    "closed stderr": (DESCRIPTORS, "os.close(2)"),
    "files": (DESCRIPTORS, "for it in 9, 16, 40: os.dup2(os.open('input', os.O_RDONLY), it)"),
    "end of a pipe": (DESCRIPTORS, "os.dup2(1, 3)"),
    "both ends of a pipe": (DESCRIPTORS, "for end in os.pipe(): os.set_inheritable(end, True)"),
    "usual state": (STATE, "setrlimit(RLIMIT_NOFILE, (512, 512))"),
    "soft limit": (STATE, "setrlimit(RLIMIT_NOFILE, (256, 512))"),
    "ignored signals": (STATE, "for it in SIGHUP, SIGINT, SIGTERM, SIGCHLD, SIGTTOU: signal(it, SIG_IGN)"),
    "ignored write signals": (STATE, "for it in SIGPIPE, SIGXFSZ: signal(it, SIG_IGN)"),
    "blocked signals": (STATE, "pthread_sigmask(SIG_BLOCK, [SIGTERM, SIGUSR1, SIGCHLD, SIGRTMIN])"),
    "no locale": (ENVIRONMENT, "del env['LANG']"),
    "C locale": (ENVIRONMENT, "env['LC_CTYPE'] = 'C'"),
    "odd variables": (ENVIRONMENT, r"env.update({'a.b-c': '1', 'BYTES': b'\xff'})"),
}
LAUNCHER = """
import os, sys
from resource import *
from signal import *
for it in SIGPIPE, SIGXFSZ: signal(it, SIG_DFL)
env = dict(os.environ)
{}
os.execvpe(sys.argv[1], sys.argv[1:], env)
"""


def differences_from_flock(program, starts, folder, env):
    """Gives the starts that differ, and prints how."""

    def started_by(wrapper, probe, preparation):
        words = [sys.executable, "-S", "-c", LAUNCHER.format(preparation), *wrapper, *probe]
        # In a session of its own it finds no terminal.
        options = {"input": b"", "capture_output": True, "start_new_session": True, "timeout": PATIENCE}
        done = subprocess.run(words, cwd=folder, env=env, **options)
        assert done.stdout, done.stderr
        return {line for line in done.stdout.splitlines() if not line.startswith(b"CROSSLOCK_")}

    (folder / "input").touch()
    differences = set()
    for start in starts:
        under_flock = started_by(["flock", "--close", "input"], *STARTS[start])
        under_run = started_by([*program, "run", "job", "--"], *STARTS[start])
        if under_run != under_flock:
            print(f"{start}: {under_run - under_flock} in place of {under_flock - under_run}")
            differences.add(start)
    return differences
