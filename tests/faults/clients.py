"""Workload processes, each with a wall clock of its own and a proxy of its own to every node of the store."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from crosslock.testing import Proxy
from support.workers import BUILT

from .relays import Relay, announcing

_HERE = Path(__file__).resolve().parent / "workload"
_COMMANDS = {
    "rust": [BUILT / "examples" / "workload"],
    "python": [sys.executable, _HERE / "workload.py"],
    "node": ["node", _HERE / "workload.mjs"],
}


def launch(language, plan, folder, output, **variables):
    """Starts a workload. What it logs goes to a file beside its plan."""
    path = folder / f"{plan['label']}.plan"
    path.write_text(json.dumps(plan))
    with (folder / f"{plan['label']}.log").open("w") as log:
        return subprocess.Popen(
            [*_COMMANDS[language], path],
            env={**os.environ, **variables},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=log,
            # Out of reach of Ctrl-C, like the servers: the run ends them in order.
            # A session of its own would get as much of a busy machine as all the run's proxies together.
            process_group=0,
        )


def end(process):
    process.kill()
    process.wait()
    process.stdin.close()


def descriptors(pid):
    """What each open descriptor of a process leads to."""
    targets = []
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(path))
    return targets


def far_ports():
    """The port at the other end of each TCP socket, by what its descriptors lead to."""
    tables = (table.read_text().splitlines()[1:] for table in Path("/proc/net").glob("tcp*"))
    rows = (line.split() for table in tables for line in table)
    return {f"socket:[{row[9]}]": int(row[2].rpartition(":")[2], 16) for row in rows}


class Client:
    """It outlives its process: `start` starts a new one, with a plan from `make_plan(client, label)`.

    Signals go to its process group, and so to its forks and its `crosslock run`, but not to the job of that.
    """

    def __init__(self, name, language, topology, folder, make_plan, has_own_clock=True):
        self.name, self.language, self.has_own_clock = name, language, has_own_clock
        self._folder, self._make_plan = folder, make_plan
        self.proxy_to, self._relays = {}, []
        for address in topology.addresses:
            target = address
            if address in topology.announcers:
                self._relays.append(Relay(target, replies=announcing(self.proxy_to)))
                target = self._relays[-1].address
            self.proxy_to[address] = Proxy(target)
        self.proxies = list(self.proxy_to.values())
        self.url = topology.url
        for address, proxy in self.proxy_to.items():
            self.url = self.url.replace(address, f"127.0.0.1:{proxy.port}")
        self._incarnation = 0
        self._clock = folder / f"{name}.clock"
        self.set_clock(0)
        self._history = folder / f"{name}.history"
        self._history.touch()
        self._reader, self._unfinished = self._history.open(), ""
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self._reader.close()
        for each in (*self.proxies, *self._relays):
            each.close()

    def start(self):
        self._incarnation += 1
        self._plan = self._make_plan(self, f"{self.name}.{self._incarnation}")
        faketime = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
        with self._history.open("a") as output:
            self.process = launch(
                self.language,
                self._plan,
                self._folder,
                output,
                LD_PRELOAD=str(faketime) if self.has_own_clock else "",
                FAKETIME_TIMESTAMP_FILE=str(self._clock),
                FAKETIME_CACHE_DURATION="1",
                FAKETIME_DONT_FAKE_MONOTONIC="1",
                # Its workaround for old versions of glibc makes timed waits spin.
                FAKETIME_FORCE_MONOTONIC_FIX="0",
                NO_FAKE_STAT="1",
            )

    def kill(self):
        process, self.process = self.process, None
        if process:
            # One that has exited and been reaped may have left no group.
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
            # libfaketime removes these only at a normal exit. Until it is reaped, the id is not reused.
            for name in ("faketime_shm", "sem.faketime_sem"):
                Path(f"/dev/shm/{name}_{process.pid}").unlink(missing_ok=True)
            end(process)

    def require_alive(self):
        if (code := self.process.poll()) is not None:
            raise ChildProcessError(f"{self.name} exited with {code}:\n{self.log()}")

    def freeze(self):
        self.require_alive()
        # Itself first, because it cannot stop while it waits for a stopped child to start.
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        os.killpg(self.process.pid, signal.SIGSTOP)

    def thaw(self):
        os.killpg(self.process.pid, signal.SIGCONT)

    def set_clock(self, offset):
        """Steps its wall clock to `offset` seconds from the true time."""
        draft = self._clock.with_suffix(".draft")
        draft.write_text(f"{offset:+d}\n")
        draft.replace(self._clock)

    def network(self, command):
        """Gives all its proxies a command of the core's `Proxy::fault`, and adds up the answers."""
        return sum(proxy._fault(command) for proxy in self.proxies)

    def planned_end(self, hold):
        """When it means to release a hold that it has been granted."""
        task, number = hold.id.split(".")[2:]
        steps = self._plan["terms"] if task == "lead" else self._plan["tasks"][int(task)]
        return hold.granted + steps[int(number) % len(steps)]["hold"]

    def log(self):
        return (self._folder / f"{self.name}.{self._incarnation}.log").read_text()[-2000:]

    def new_events(self):
        *lines, self._unfinished = (self._unfinished + self._reader.read()).split("\n")
        return lines

    def ports_past_the_proxies(self, far_ports):
        reached = {far_ports[target] for target in descriptors(self.process.pid) if target in far_ports}
        return reached - {proxy.port for proxy in self.proxies}
