"""Injecting a fault, the faults of clients and networks, and how each proves that it hit something."""

import contextlib
import time
from functools import partial

import crosslock

from .checker import ROUND_TRIP
from .history import Drop, Fault
from .plan import LONG_NAMES, ONCE_NAMES


class NoTarget(Exception):
    """The fault found no target, and did nothing."""


class Injection:
    """One fault under way. Its choices come from `rng`."""

    def __init__(self, state, kind, rng):
        self.state, self.kind, self.rng = state, kind, rng
        self.ttl = state.history.ttl
        self.fault = None
        self._time_to_hear = 0

    def duration(self):
        """Half are survivable, and half outlast a lease."""
        return self.rng.choice([0.3, 0.8, 1.2, 1.5]) * self.ttl

    @contextlib.contextmanager
    def _recorded(self, client, hit=False):
        self.fault = Fault(self.kind, time.monotonic(), 0, client and client.name, hit)
        yield client
        self.fault.end = time.monotonic()
        self.state.history.faults.append(self.fault)
        # A pause or a silence now would keep a holder from hearing that its lock was dropped.
        # Its time runs from here, because a server that is down tells it nothing.
        time.sleep(self._time_to_hear)

    @contextlib.contextmanager
    def on_client(self, role=None):
        """A client that no other fault is using: one with a role of state.py, or any."""
        with self.state.reserve_client(role, self.rng) as client:
            if client is None:
                raise NoTarget
            with self._recorded(client):
                yield client

    @contextlib.contextmanager
    def on_leader(self):
        """The elected leader, while the store and all other clients are healthy."""
        with self.state.reserve_leader() as client:
            if client is None:
                raise NoTarget
            with self._recorded(client):
                yield client

    @contextlib.contextmanager
    def on_server(self, alone=False):
        """With `alone` no client has a fault meanwhile, so that each is able to hear of a dropped lock."""
        with self.state.reserve_server(alone):
            in_use = self.state.wait_for(lambda: any(map(self.state.is_holder, self.state.clients)))
            with self._recorded(None, hit=in_use):
                yield

    @contextlib.contextmanager
    def dropping(self, client=None, notice=None, forgets=False, splits=False):
        """Around the act that makes the store drop locks. Only this excuses an overlap."""
        whose = client and client.name
        drop = Drop(self.kind, time.monotonic(), 0, notice or self.ttl / 3, whose, None, forgets, splits)
        yield drop
        drop.end = time.monotonic()
        self.state.history.drops.append(drop)
        self._time_to_hear = drop.notice + ROUND_TRIP

    def breaking_connections(self, client):
        return self.dropping(client) if self.state.kind.sql else contextlib.nullcontext()

    def redirect(self, address):
        for client in self.state.clients:
            client.network(f"target {address}")
        self.state.direct_url = self.state.topology.url.replace(self.state.topology.addresses[0], address)

    def reconnect_waiters(self):
        for client in self.state.clients:
            if not self.state.is_holder(client):
                client.network("reset")


def kill(role, injection, for_good=False):
    with injection.on_client(role) as client:
        with injection.state.lock:
            # Replacing a client that has crashed would hide the crash.
            client.require_alive()
            client.kill()
            injection.fault.hit = injection.state.has_role(client, role)
            injection.state.history.end_holds_of(client.name)
        if for_good:
            injection.state.clients.remove(client)
            injection.state.history.not_replaced = client.name
        else:
            client.start()
            injection.state.wait_until_working(client)


def _pause(role, injection):
    with injection.on_client(role) as client:
        client.freeze()
        injection.fault.hit = injection.state.has_role(client, role)
        time.sleep(injection.duration())
        client.thaw()


def _step_clock(injection):
    """The clock stays off until the next such fault, so most of a run has clocks that disagree."""
    offset = injection.rng.choice([-1, 1]) * injection.rng.randrange(120, 600)
    with injection.on_client("holder") as client:
        if not client.has_own_clock:
            raise NoTarget
        client.set_clock(offset)
        true_time_at_zero = time.time() - time.monotonic()

        def is_off_by(seconds):
            hold = injection.state.last_grant(client)
            return abs(hold.wall_clock - hold.granted - true_time_at_zero - seconds) < 5

        injection.fault.hit = injection.state.wait_for(partial(is_off_by, offset))
        if not injection.state.kind.networked:
            # That was the store's own clock, by which marks end. It excuses no client's overlap.
            client.set_clock(0)
            # libfaketime looks at its file only now and then.
            injection.state.wait_for(partial(is_off_by, 0))
            # A mark that was written by a clock that is ahead would outlast the run.
            with crosslock.connect(injection.state.direct_url) as operator:
                for name in ONCE_NAMES:
                    operator.clear_once(name)
            step = Drop(injection.kind, injection.fault.start, time.monotonic(), 0, "nobody", forgets=True)
            injection.state.history.drops.append(step)


def _reset(injection):
    with injection.on_client("holder") as client, injection.breaking_connections(client):
        injection.fault.hit = client.network("count open") > 0
        client.network("reset")


def _silence(way, injection):
    with injection.on_client("holder") as client:
        client.network(f"silence {way}")
        start, passed = time.monotonic(), client.network(f"count bytes {way}")
        is_connected = client.network("count open") > 0
        time.sleep(injection.duration())
        injection.fault.hit = is_connected and client.network(f"count bytes {way}") == passed
        injection.fault.silence = (start, time.monotonic())
        client.network("heal")


def _strand(injection):
    with injection.on_client("holder") as client:
        client.network("strand")
        injection.fault.hit = client.network("count open") > 0
        time.sleep(injection.duration())
        client.network("heal")


def _delay(way, injection):
    delay = injection.rng.choice([0.02, 0.2, 0.45, 0.8, 0.8]) * injection.ttl
    with injection.on_client("holder") as client:
        client.network(f"delay {way} {delay * 1000:.0f}ms")
        time.sleep(delay)
        passed = client.network(f"count bytes {way}")
        time.sleep(0.7 * injection.ttl)
        injection.fault.hit = client.network(f"count bytes {way}") > passed
        client.network("heal")
        # What the proxy has already read keeps its delay, so the fault lasts until that has arrived.
        time.sleep(delay)


def _delay_then_silence(injection):
    """The last renewal to get through is answered late, which misleads a client that counts from replies."""
    with injection.on_client("holder") as client:
        client.network(f"delay down {0.45 * injection.ttl * 1000:.0f}ms")
        requests = client.network("count requests")
        time.sleep(0.4 * injection.ttl)
        client.network("silence up")
        injection.fault.hit = client.network("count requests") > requests
        time.sleep(1.5 * injection.ttl)
        client.network("heal")


def _trap(command, injection):
    is_cut = command == "cut-after-request"
    with injection.on_client() as client:
        with injection.breaking_connections(client) if is_cut else contextlib.nullcontext():
            client.network(f"{command} {injection.rng.randrange(8)}")
            injection.fault.hit = injection.state.wait_for(
                lambda: client.network("count traps") < len(client.proxies), every=0.002
            )
            client.network("heal")
        if not is_cut:
            # The connection stays silent, so the fault lasts as long as a hold on it can.
            time.sleep(injection.ttl)


def _force_release(injection):
    state = injection.state
    with state.reserve_server(alone=False), injection.on_client("holder") as client:
        names = [hold.name for hold in state.open_holds(client) if hold.name in LONG_NAMES]
        # Its holder may have changed by now, which `force_release` refuses.
        with crosslock.connect(state.direct_url) as operator, contextlib.suppress(crosslock.StoreError):
            holder = operator.holder(names[0]) if names else None
            if holder and (holder.metadata or "").startswith(f"{client.name}."):
                with injection.dropping(client) as drop:
                    injection.fault.hit = bool(operator.force_release(names[0], holder.id))
                    drop.hold = holder.metadata if injection.fault.hit else "nobody"


def client_faults(kind):
    """The faults that apply to a kind of store, apart from those of its servers."""
    faults = {
        "kill holder": partial(kill, "holder"),
        "kill waiter": partial(kill, "waiter"),
        "kill runner": partial(kill, "runner"),
        "pause runner": partial(_pause, "runner"),
        "pause holder": partial(_pause, "holder"),
        "pause waiter": partial(_pause, "waiter"),
        "kill wrapper": partial(kill, "wrapper"),
        "pause wrapper": partial(_pause, "wrapper"),
        "step clock": _step_clock,
    }
    if kind.networked:
        faults |= {
            "reset": _reset,
            **{f"silence {way}": partial(_silence, way) for way in ("up", "down", "both")},
            "strand": _strand,
            "delay requests": partial(_delay, "up"),
            "delay replies": partial(_delay, "down"),
            "delay then silence": _delay_then_silence,
            "cut after request": partial(_trap, "cut-after-request"),
            "lose replies": partial(_trap, "swallow-reply"),
        }
    # Elsewhere the store cannot say which hold it broke, and a reset does the same.
    if "metadata" in kind.knows:
        faults["force release"] = _force_release
    return faults
