"""Relays for stores whose nodes tell their clients where to go."""

import contextlib
import re
import socket
import threading

# In a sentinel's answer, in a Cluster's map, in a redirection, and at the end of a string of MongoDB's.
_ANNOUNCED = re.compile(rb"(127\.0\.0\.1(?:\r\n\$5\r\n|\r\n:|:))(\d{5})(?=\r\n|\x00)")


class Relay:
    """Forwards to `target`, and rewrites its `replies`."""

    def __init__(self, target, *, replies):
        host, _, target_port = target.rpartition(":")
        self._target, self._replies = (host, int(target_port)), replies
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._accepting = _thread(self._accept)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.join()
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                _thread(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        with client, contextlib.suppress(OSError), socket.create_connection(self._target) as server:
            requests = _thread(self._pass_on, client, server, bytes)
            self._pass_on(server, client, self._replies)
            requests.join()

    def _pass_on(self, source, sink, rewrite):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                sink.sendall(rewrite(data))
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
