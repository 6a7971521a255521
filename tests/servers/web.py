"""Single HTTP requests, which follow neither a redirection nor the environment's proxy."""

from __future__ import annotations

import contextlib
import http.client
import json
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from .host import ServerError


@dataclass(frozen=True)
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)

    def checked(self, *tolerated: int) -> Reply:
        """Itself, if its status is a success or among `tolerated`."""
        if self.status >= 300 and self.status not in tolerated:
            raise ServerError(f"status {self.status}: {self.body[:400].decode(errors='replace')}")
        return self


def request(
    method: str,
    url: str,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    *,
    context: ssl.SSLContext | None = None,
    timeout: float = 10,
) -> Reply:
    """Send one request on a connection of its own. Any status is a reply."""
    parts = urlsplit(url)
    connection = (
        http.client.HTTPSConnection(parts.netloc, timeout=timeout, context=context)
        if parts.scheme == "https"
        else http.client.HTTPConnection(parts.netloc, timeout=timeout)
    )
    with contextlib.closing(connection):
        try:
            connection.request(method, parts._replace(scheme="", netloc="").geturl(), body, headers or {})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        except http.client.HTTPException as error:
            raise ServerError(f"no proper reply from {parts.netloc}: {error!r}") from None
