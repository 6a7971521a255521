"""Sentinels and Clusters send a client to other addresses than its URL's, so each node needs a proxy."""

import contextlib
import re
import socket
import threading

import redis

from crosslock.testing import Proxy

from . import urls

_TRAPS = ("cut-after-request", "swallow-reply")
# An address in a sentinel's answer, in a Cluster's map and in a redirection.
_ANNOUNCED = re.compile(rb"(127\.0\.0\.1(?:\r\n\$5\r\n|\r\n:|:))(\d{5})(?=\r\n)")


def node_at(address):
    """redis-py's client of one node."""
    return redis.Redis.from_url(f"redis://{address}")


def primaries(url):
    """The address of each server that takes writes."""
    first = urls.address(url).split(",")[0]
    with node_at(first) as node:
        if "+sentinel" in url:
            return [f"127.0.0.1:{node.sentinel_master('main')['port']}"]
        return [first] if not node.info("cluster")["cluster_enabled"] else _cluster_nodes(node, "master")


def _cluster_nodes(node, flag=""):
    nodes = node.execute_command("CLUSTER NODES")
    return [address for address, state in nodes.items() if flag in state["flags"]]


class Proxies:
    """One `Proxy` for each node, which all suffer the same faults. `url` leads through them."""

    def __init__(self, url, cleanup):
        named = urls.address(url).split(",")
        if "+sentinel" in url:
            announcers, servers = named, primaries(url)
        else:
            with node_at(named[0]) as node:
                announcers = servers = _cluster_nodes(node)
        self._all = {}
        for address in dict.fromkeys([*announcers, *servers]):
            target = cleanup.enter_context(self._rewriting(address)) if address in announcers else address
            self._all[address] = cleanup.enter_context(Proxy(target))
        self._of_servers = [self._all[address] for address in servers]
        self.port = self._all[named[0]].port
        self.url = urls.with_address(url, ",".join(f"127.0.0.1:{self._all[each].port}" for each in named))

    def close(self):
        self._each(Proxy.close)

    def reopen(self):
        self._each(Proxy.reopen)

    def freeze(self):
        self._each(Proxy.freeze)

    def unfreeze(self):
        self._each(Proxy.unfreeze)

    def _fault(self, command):
        """Traps and counts leave the sentinels out. A trap has sprung once it has on any node."""
        proxies = self._of_servers if command.startswith((*_TRAPS, "count")) else self._all.values()
        return (min if command == "count traps" else sum)([proxy._fault(command) for proxy in proxies])

    def _each(self, action):
        for proxy in self._all.values():
            action(proxy)

    def _through_proxy(self, announced):
        proxy = self._all.get(f"127.0.0.1:{announced[2].decode()}")
        return announced[1] + b"%d" % proxy.port if proxy else announced[0]

    @contextlib.contextmanager
    def _rewriting(self, address):
        """A relay to `address`, in whose replies every node has its proxy's port."""
        host, _, port = address.rpartition(":")

        def pass_on(source, sink, rewrite):
            with contextlib.suppress(OSError):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while data := source.recv(1 << 16):
                    sink.sendall(rewrite(data))
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_WR)

        def relay(client):
            with client, socket.create_connection((host, int(port))) as server:
                requests = _thread(pass_on, client, server, bytes)
                pass_on(server, client, lambda data: _ANNOUNCED.sub(self._through_proxy, data))
                requests.join()

        def accept():
            with contextlib.suppress(OSError):
                while True:
                    _thread(relay, listener.accept()[0])

        with socket.create_server(("127.0.0.1", 0)) as listener:
            accepting = _thread(accept)
            try:
                yield f"127.0.0.1:{listener.getsockname()[1]}"
            finally:
                listener.shutdown(socket.SHUT_RDWR)
                accepting.join()


def _thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
