"""The thing that the locks guard: it refuses a write whose token is lower than one that it has accepted."""

import socketserver
import threading
import time

from .history import Write


class FencedResource(socketserver.ThreadingUnixStreamServer):
    """Reads lines of `HOLD NAME TOKEN`, passes a `Write` to `record` for each, and answers with a newline."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, path, record):
        super().__init__(str(path), _Writer)
        self._record = record
        self._highest = {}
        self._turn = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def write(self, hold, name, token):
        with self._turn:
            accepted = token >= self._highest.get(name, 0)
            if accepted:
                self._highest[name] = token
            self._record(Write(time.monotonic(), hold, accepted))


class _Writer(socketserver.StreamRequestHandler):
    def handle(self):
        try:
            for line in self.rfile:
                hold, name, token = line.decode().split()
                self.server.write(hold, name, int(token))
                self.wfile.write(b"\n")
        except ConnectionError:
            pass  # Its client was killed.
