"""Counts or delays what a client asks of a server, the same way for every store."""

import contextlib
import select
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from itertools import groupby
from urllib.parse import urlsplit


class Relay(socketserver.ThreadingTCPServer):
    """Forwards `url`, on loopback, to the server. Each request first waits for `delay` seconds."""

    daemon_threads = True

    def __init__(self, url: str, delay: float) -> None:
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.delay = delay
        # An Azure connection string has its URL inside.
        at = urlsplit(url.rpartition("BlobEndpoint=")[2])
        self.target = (at.hostname, at.port or 0)
        self.url = url.replace(f"{at.hostname}:{at.port}", f"127.0.0.1:{self.server_address[1]}")
        # Appending is safe from several threads, where adding to a total is not.
        self.sent: list[int] = []
        # For each piece that passed on any connection, whether it came from the client.
        self.from_client: list[bool] = []

    @property
    def bytes_sent(self) -> int:
        return sum(self.sent)

    @property
    def round_trips(self) -> int:
        """Requests that follow one another with no reply between them share one."""
        return sum(is_request for is_request, _ in groupby(self.from_client))


class _Forwarder(socketserver.BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError), socket.create_connection(self.server.target) as upstream:
            other = {self.request: upstream, upstream: self.request}
            for each in other:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for source in select.select(list(other), [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    self.server.from_client.append(source is self.request)
                    if source is self.request:
                        self.server.sent.append(len(data))
                        time.sleep(self.server.delay)
                    other[source].sendall(data)


@contextlib.contextmanager
def relaying(url: str, delay: float = 0) -> Iterator[Relay]:
    with Relay(url, delay) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.02]).start()
        try:
            yield relay
        finally:
            relay.shutdown()
