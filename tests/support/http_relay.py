"""An HTTP relay in front of a real server, to see requests, hold them up, and refuse them as a cloud does."""

import contextlib
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Relay(ThreadingHTTPServer):
    """`intercept(request)` may wait, and may return `(status, error code)` as the answer."""

    request_queue_size = 128

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Request)
        self.target = target
        self.seen = []
        self.intercept = lambda request: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Request(BaseHTTPRequestHandler):
    @property
    def action(self):
        """`acquire`, `renew`, `release`, `break`, `create`, or else the method."""
        creates = self.headers["if-none-match"] == "*"
        return self.headers["x-ms-lease-action"] or ("create" if creates else self.command)

    def forward(self):
        """The server's answer, as the status, the headers and the body."""
        with contextlib.closing(http.client.HTTPConnection(self.server.target, timeout=60)) as upstream:
            upstream.request(self.command, self.path, self.body or None, dict(self.headers))
            answer = upstream.getresponse()
            return answer.status, answer.getheaders(), answer.read()

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers["content-length"] or 0))
        self.server.seen.append(self)
        if refusal := self.server.intercept(self):
            status, headers, body = refusal[0], [("x-ms-error-code", refusal[1])], b""
        else:
            status, headers, body = self.forward()
        with contextlib.suppress(ConnectionError):
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() not in ("connection", "transfer-encoding"):
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass
