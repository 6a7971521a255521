"""As much of an npm registry as publishing and installing need, on loopback."""

import base64
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class NpmRegistry(ThreadingHTTPServer):
    """`published` and `downloaded` list the names of packages in the order of those events."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.documents, self.tarballs = {}, {}
        self.published, self.downloaded = [], []


class _Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        document = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        name = document["name"]
        if name in self.server.documents:
            return self.reply(403)
        [manifest], [attachment] = document["versions"].values(), document.pop("_attachments").values()
        path = unquote(urlsplit(manifest["dist"]["tarball"]).path)
        self.server.tarballs[path] = name, base64.b64decode(attachment["data"])
        self.server.documents[name] = json.dumps(document).encode()
        self.server.published.append(name)
        return self.reply(201)

    def do_GET(self):
        path = unquote(self.path)
        if path in self.server.tarballs:
            name, content = self.server.tarballs[path]
            self.server.downloaded.append(name)
            self.reply(200, content)
        elif path[1:] in self.server.documents:
            self.reply(200, self.server.documents[path[1:]])
        else:
            self.reply(404)

    def reply(self, status, body=b"{}"):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
