"""The faults of clients and networks, and how each proves that it hit something."""

import contextlib
import time
from functools import partial

import crosslock

from .checker import ROUND_TRIP
from .history import Drop, Fault
from .plan import LONG_NAMES


class Missed(Exception):
    """The fault found nothing to aim at, and did nothing."""


class Strike:
    """One fault under way. Its choices come from `dice`."""

    def __init__(self, stage, kind, dice):
        self.stage, self.kind, self.dice = stage, kind, dice
        self.ttl = stage.history.ttl
        self.fault = None
        self._time_to_hear = 0

    def duration(self):
        """Half are survivable, and half outlast a lease."""
        return self.dice.choice([0.3, 0.8, 1.2, 1.5]) * self.ttl

    @contextlib.contextmanager
    def _recorded(self, client, hit=False):
        self.fault = Fault(self.kind, time.monotonic(), 0, client and client.name, hit)
        yield client
        self.fault.end = time.monotonic()
        self.stage.history.faults.append(self.fault)
        # A pause or a silence now would keep a holder from hearing that its lock was dropped.
        # Its time runs from here, because a server that is down tells it nothing.
        time.sleep(self._time_to_hear)

    @contextlib.contextmanager
    def on_client(self, role=None):
        """A client that no other fault is using: a `holder` of a long lock, a mere `waiter`, or any."""
        with self.stage.reserve_client(role, self.dice) as client:
            if client is None:
                raise Missed
            with self._recorded(client):
                yield client

    @contextlib.contextmanager
    def on_server(self, alone=False):
        """With `alone` no client has a fault meanwhile, so that each is able to hear of a dropped lock."""
        with self.stage.reserve_server(alone):
            in_use = self.stage.wait_for(lambda: any(map(self.stage.is_holder, self.stage.clients)))
            with self._recorded(None, hit=in_use):
                yield

    @contextlib.contextmanager
    def dropping(self, client=None, notice=None):
        """Around the act that makes the store drop locks. Only this excuses an overlap."""
        drop = Drop(self.kind, time.monotonic(), 0, notice or self.ttl / 3, client and client.name)
        yield drop
        drop.end = time.monotonic()
        self.stage.history.drops.append(drop)
        self._time_to_hear = drop.notice + ROUND_TRIP

    def breaking_connections(self, client):
        return self.dropping(client) if self.stage.kind.sql else contextlib.nullcontext()

    def redirect(self, address):
        for client in self.stage.clients:
            client.network(f"target {address}")
        self.stage.direct_url = self.stage.topology.url.replace(self.stage.topology.addresses[0], address)

    def reconnect_waiters(self):
        for client in self.stage.clients:
            if not self.stage.is_holder(client):
                client.network("reset")


def kill(role, strike, for_good=False):
    with strike.on_client(role) as client:
        with strike.stage.lock:
            # Replacing a client that has crashed would hide the crash.
            client.require_alive()
            client.kill()
            strike.fault.hit = strike.stage.has_role(client, role)
            strike.stage.history.bury(client.name)
        if for_good:
            strike.stage.clients.remove(client)
            strike.stage.history.retired = client.name
        else:
            client.start()
            strike.stage.wait_until_working(client)


def _pause(role, strike):
    with strike.on_client(role) as client:
        client.freeze()
        strike.fault.hit = strike.stage.has_role(client, role)
        time.sleep(strike.duration())
        client.thaw()


def _step_clock(strike):
    """The clock stays off until the next such fault, so most of a run has clocks that disagree."""
    offset = strike.dice.choice([-1, 1]) * strike.dice.randrange(120, 600)
    with strike.on_client("holder") as client:
        client.set_clock(offset)
        true_time_at_zero = time.time() - time.monotonic()

        def is_off():
            hold = strike.stage.last_grant(client)
            return abs(hold.wall_clock - hold.granted - true_time_at_zero - offset) < 5

        strike.fault.hit = strike.stage.wait_for(is_off)


def _reset(strike):
    with strike.on_client("holder") as client, strike.breaking_connections(client):
        strike.fault.hit = client.network("count open") > 0
        client.network("reset")


def _silence(way, strike):
    with strike.on_client("holder") as client:
        client.network(f"silence {way}")
        start, passed = time.monotonic(), client.network(f"count bytes {way}")
        is_connected = client.network("count open") > 0
        time.sleep(strike.duration())
        strike.fault.hit = is_connected and client.network(f"count bytes {way}") == passed
        strike.fault.silence = (start, time.monotonic())
        client.network("heal")


def _strand(strike):
    with strike.on_client("holder") as client:
        client.network("strand")
        strike.fault.hit = client.network("count open") > 0
        time.sleep(strike.duration())
        client.network("heal")


def _delay(way, strike):
    delay = strike.dice.choice([0.02, 0.2, 0.45, 0.8, 0.8]) * strike.ttl
    with strike.on_client("holder") as client:
        client.network(f"delay {way} {delay * 1000:.0f}ms")
        time.sleep(delay)
        passed = client.network(f"count bytes {way}")
        time.sleep(0.7 * strike.ttl)
        strike.fault.hit = client.network(f"count bytes {way}") > passed
        client.network("heal")
        # What the proxy has already read keeps its delay, so the fault lasts until that has arrived.
        time.sleep(delay)


def _fade(strike):
    """The last renewal to get through is answered late, which misleads a client that counts from replies."""
    with strike.on_client("holder") as client:
        client.network(f"delay down {0.45 * strike.ttl * 1000:.0f}ms")
        requests = client.network("count requests")
        time.sleep(0.4 * strike.ttl)
        client.network("silence up")
        strike.fault.hit = client.network("count requests") > requests
        time.sleep(1.5 * strike.ttl)
        client.network("heal")


def _trap(command, strike):
    is_cut = command == "cut-after-request"
    with strike.on_client() as client:
        with strike.breaking_connections(client) if is_cut else contextlib.nullcontext():
            client.network(f"{command} {strike.dice.randrange(8)}")
            strike.fault.hit = strike.stage.wait_for(
                lambda: client.network("count traps") < len(client.proxies), every=0.002
            )
            client.network("heal")
        if not is_cut:
            # The connection stays deaf, so the fault lasts as long as a hold on it can.
            time.sleep(strike.ttl)


def _force_release(strike):
    stage = strike.stage
    with stage.reserve_server(alone=False), strike.on_client("holder") as client:
        names = [hold.name for hold in stage.open_holds(client) if hold.name in LONG_NAMES]
        # Its holder may have changed by now, which `force_release` refuses.
        with crosslock.connect(stage.direct_url) as operator, contextlib.suppress(crosslock.StoreError):
            holder = operator.holder(names[0]) if names else None
            if holder and (holder.metadata or "").startswith(f"{client.name}."):
                with strike.dropping(client) as drop:
                    strike.fault.hit = bool(operator.force_release(names[0], holder.id))
                    drop.hold = holder.metadata if strike.fault.hit else "nobody"


def of_clients(kind):
    """The faults that apply to a kind of store, apart from those of its servers."""
    faults = {
        "kill holder": partial(kill, "holder"),
        "kill waiter": partial(kill, "waiter"),
        "pause holder": partial(_pause, "holder"),
        "pause waiter": partial(_pause, "waiter"),
        "step clock": _step_clock,
    }
    if kind.networked:
        faults |= {
            "reset": _reset,
            **{f"silence {way}": partial(_silence, way) for way in ("up", "down", "both")},
            "strand": _strand,
            "delay requests": partial(_delay, "up"),
            "delay replies": partial(_delay, "down"),
            "fade": _fade,
            "cut after request": partial(_trap, "cut-after-request"),
            "lose replies": partial(_trap, "swallow-reply"),
        }
    # Elsewhere the store cannot say which hold it broke, and a reset does the same.
    if "metadata" in kind.knows:
        faults["force release"] = _force_release
    return faults
