"""What the faults of one run share: the clients, the history so far, and who is using which."""

import contextlib
import threading
import time

from .clients import far_ports
from .plan import ELECTION, LONG_NAMES, ONCE_NAMES, PLAIN_NAMES

# What a client must validly hold to have each role.
_HELD_BY = {"holder": LONG_NAMES, "runner": ONCE_NAMES, "leader": [ELECTION]}


class RunState:
    def __init__(self, kind, topology, clients, history, writes):
        """`writes` is the list to which the fenced resource keeps adding."""
        self.kind, self.topology, self.clients, self.history = kind, topology, clients, history
        self._writes = writes
        # The way to the store without a proxy.
        self.direct_url = topology.url
        self.lock = threading.RLock()
        self._server = threading.Lock()
        self._reserved = set()
        self._is_draining = False

    def catch_up(self):
        with self.lock:
            # A client records its grant before it writes, so in this order no write comes without its grant.
            self.history.writes += self._writes[len(self.history.writes) :]
            for client in self.clients:
                for line in client.new_events():
                    self.history.add(line)
            return self.history

    def report_problem(self, text):
        self.history.problems.append((time.monotonic(), text))

    def inspect_clients(self):
        """Each must be alive, and connected to nothing but its proxies."""
        sockets = far_ports()
        with self.lock:
            for client in set(self.clients) - self._reserved:
                client.require_alive()
                if ports := client.ports_past_the_proxies(sockets):
                    self.report_problem(f"{client.name} went round its proxies, to the ports {ports}")

    def wait_for(self, condition, timeout=None, every=0.02):
        """The first true value of `condition()`, or else its last."""
        deadline = time.monotonic() + (timeout or 2 * self.history.ttl + 2)
        while not (value := condition()) and time.monotonic() < deadline:
            time.sleep(every)
        return value

    def wait_until_working(self, client):
        """Starting a process can take long on a busy machine, which says nothing about the lock."""
        if not self.wait_for(lambda: self.open_holds(client), timeout=90):
            raise ChildProcessError(f"{client.name} did not start:\n{client.log()}")

    def open_holds(self, client):
        with self.lock:
            return [hold for hold in self.catch_up().open.values() if hold.client == client.name]

    def last_grant(self, client):
        with self.lock:
            holds = reversed(self.catch_up().holds.values())
            # A job has the true time of day.
            return next(h for h in holds if h.client == client.name and h.granted and h.mode != "run")

    def has_role(self, client, role):
        holds = self.open_holds(client)
        if role in _HELD_BY:
            # A client that is paused, or just resumed, has yet to record that its hold has lapsed.
            recent = time.monotonic() - self.history.ttl
            checked = [h for h in holds if h.valid_until and h.valid_until > recent]
            return any(h.name in _HELD_BY[role] and not (h.lost or h.release) for h in checked)
        if role == "wrapper":
            return any(h.mode == "run" and h.valid_until and not h.release for h in holds)
        if role == "waiter":
            plain = [hold for hold in holds if hold.name in PLAIN_NAMES]
            return bool(plain) and not any(hold.granted for hold in plain)
        return bool(holds)

    def is_holder(self, client):
        return self.has_role(client, "holder")

    def leader(self):
        return next((client for client in self.clients if self.has_role(client, "leader")), None)

    @contextlib.contextmanager
    def reserve_client(self, role, rng):
        """Gives `None` if no free client has the role in time."""
        order = rng.sample(self.clients, len(self.clients))

        def reserve():
            with self.lock:
                for client in order:
                    if not self._is_draining and client not in self._reserved and self.has_role(client, role):
                        self._reserved.add(client)
                        return client

        while self._is_draining:
            time.sleep(0.02)
        client = self.wait_for(reserve)
        try:
            yield client
        finally:
            self._reserved.discard(client)

    @contextlib.contextmanager
    def reserve_leader(self):
        """Gives `None` if nobody leads in time. There is no other fault meanwhile."""
        with self.reserve_server(alone=True):
            client = self.wait_for(self.leader)
            with self.lock:
                self._reserved.add(client)
            try:
                yield client
            finally:
                self._reserved.discard(client)

    @contextlib.contextmanager
    def reserve_server(self, alone):
        """One server fault at a time, so that a cluster keeps its majority."""
        with self._server:
            with self.lock:
                self._is_draining = alone
            try:
                while alone and self._reserved:
                    time.sleep(0.02)
                yield
            finally:
                self._is_draining = False
