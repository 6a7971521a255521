"""A network namespace for one run, in which packets between chosen servers are dropped.

The servers keep their loopback addresses. Each runs under a group id of its own, by which nftables
marks a connection with the servers at its ends. A client's connection has only one, and is never cut.
"""

import contextlib
import ctypes
import itertools
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from servers import ServerError
from servers.cluster import until
from servers.host import run
from servers.install import install

_CLONE_NEWNET = 0x40000000
# Each group's bit in the mark of a connection.
_BITS = {64_100 + number: 1 << number for number in range(8)}
_MARKING = "\n".join(f"meta skgid {group} ct mark set ct mark | {bit}" for group, bit in _BITS.items())
# Dropped on arrival, because a sender would notice if its packet could not leave.
_RULES = f"""
table inet partitions {{
    set cut {{ type mark; }}
    counter dropped {{ }}
    chain leaving {{
        type filter hook output priority filter
        {_MARKING}
    }}
    chain arriving {{
        type filter hook input priority filter
        ct mark @cut counter name dropped drop
    }}
}}
"""


class Network:
    """Moves this process into a new namespace for good, along with all that it starts from then on.

    Nothing can be downloaded there, so `programs` are installed first.
    """

    def __init__(self, cleanup, *programs):
        install(["partitions", *programs])
        _unshare()
        run(["ip", "link", "set", "lo", "up"])
        # From Linux 6.15 on, this has TCP resume within a second, however long a cut has lasted.
        run(["sysctl", "--ignore", "net.ipv4.tcp_rto_max_ms=1000"])
        run(["nft", "--file", "-"], input=_RULES)
        cleanup.enter_context(_sweeper())
        self._groups = itertools.cycle(_BITS)

    def new_group(self):
        """For a server that has yet to start. The ninth gets the group of the first."""
        return next(self._groups)

    def admit(self, cluster):
        for node in cluster.nodes:
            node.group = self.new_group()
        return cluster

    @contextlib.contextmanager
    def cut(self, links):
        """Nothing passes between the two servers of each link. It ends once TCP has resent what was lost."""
        marks = ", ".join(str(_BITS[one.group] | _BITS[other.group]) for one, other in links)
        _nft(f"add element inet partitions cut {{ {marks} }}")
        try:
            yield
        finally:
            _nft("flush set inet partitions cut")
        until("the connections to resume", lambda: not _is_resending())

    def dropped(self):
        """How many packets all cuts have dropped."""
        return json.loads(_nft("list counter inet partitions dropped"))["nftables"][-1]["counter"]["packets"]


def in_new_process(function, *arguments):
    """For a caller that must stay in its own namespace, such as a test."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _unshare():
    # Any other thread would stay behind, and make its sockets and rules in the machine's own namespace.
    if not multiprocessing.parent_process() or len(os.listdir("/proc/self/task")) > 1:
        raise ServerError("a cluster's run needs a new process with one thread; use `in_new_process`")
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        cause = os.strerror(ctypes.get_errno())
        raise ServerError(f"cannot make a network namespace ({cause}); run the clusters' faults as root")


@contextlib.contextmanager
def _sweeper():
    """A namespace and its rules end with its last process, so no server may outlive a run that is killed."""
    folder = tempfile.mkdtemp(prefix="crosslock-", dir="/tmp")
    os.chmod(folder, 0o755)
    os.environ["CROSSLOCK_TEST_STATE"] = folder
    command, tests = [sys.executable, "-m", "faults.sweeper", folder], Path(__file__).resolve().parents[1]
    with subprocess.Popen(command, cwd=tests, stdin=subprocess.PIPE, start_new_session=True):
        yield


def _nft(command):
    return run(["nft", "--json", command])


def _is_resending():
    tables = (table.read_text().splitlines()[1:] for table in Path("/proc/net").glob("tcp*"))
    return any(int(line.split()[6], 16) for table in tables for line in table)
