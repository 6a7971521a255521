"""Relays for stores whose nodes talk to each other, and tell their clients where to go."""

import contextlib
import re
import socket
import threading

# In a sentinel's answer, in a Cluster's map, in a redirection, and at the end of a string of MongoDB's.
_ANNOUNCED = re.compile(rb"(127\.0\.0\.1(?:\r\n\$5\r\n|\r\n:|:))(\d{5})(?=\r\n|\x00)")


class Relay:
    """Forwards from `port` to `target`. `gate(caller's host)` blocks for as long as nothing may pass."""

    def __init__(self, target, *, port=0, replies=bytes, gate=lambda _: None):
        host, _, target_port = target.rpartition(":")
        self._target, self._replies, self._gate = (host, int(target_port)), replies, gate
        self._listener = socket.create_server(("127.0.0.1", port))
        self.port = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self._accepting = _thread(self._accept)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.join()
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, (host, _) = self._listener.accept()
                _thread(self._serve, client, host)

    def _serve(self, client, host):
        self._gate(host)
        with client, contextlib.suppress(OSError), socket.create_connection(self._target) as server:
            requests = _thread(self._pass_on, client, server, host, bytes)
            self._pass_on(server, client, host, self._replies)
            requests.join()

    def _pass_on(self, source, sink, host, rewrite):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self._gate(host)
                sink.sendall(rewrite(data))
        self._gate(host)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)


def announcing(proxies):
    """Rewrites a node's replies, so that each address in `proxies` has the port of its proxy."""

    def through_proxy(found):
        proxy = proxies.get(f"127.0.0.1:{found[2].decode()}")
        return found[1] + b"%d" % proxy.port if proxy else found[0]

    return lambda data: _ANNOUNCED.sub(through_proxy, data)


def _thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
