"""Counts what a client asks of a server, the same way for every store."""

import contextlib
import select
import socket
import socketserver
import threading
from collections.abc import Iterator
from urllib.parse import urlsplit


class Relay(socketserver.ThreadingTCPServer):
    """Forwards `url`, on loopback, to the server."""

    daemon_threads = True

    def __init__(self, url: str) -> None:
        super().__init__(("127.0.0.1", 0), _Forwarder)
        at = urlsplit(url)
        self.target = (at.hostname, at.port or 0)
        self.url = url.replace(f"{at.hostname}:{at.port}", f"127.0.0.1:{self.server_address[1]}")
        # Appending is safe from several threads, where adding to a total is not.
        self.sent: list[int] = []

    @property
    def bytes_sent(self) -> int:
        return sum(self.sent)


class _Forwarder(socketserver.BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError), socket.create_connection(self.server.target) as upstream:
            other = {self.request: upstream, upstream: self.request}
            while True:
                for source in select.select(list(other), [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    if source is self.request:
                        self.server.sent.append(len(data))
                    other[source].sendall(data)


@contextlib.contextmanager
def relaying(url: str) -> Iterator[Relay]:
    with Relay(url) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.02]).start()
        try:
            yield relay
        finally:
            relay.shutdown()
