"""Just enough of Cassandra's native protocol, version 4, to set a server up."""

from __future__ import annotations

import socket
import struct

from .host import ServerError, receive

ONE, QUORUM, ALL = 1, 4, 5
# How the result of a statement that changed the schema begins.
SCHEMA_CHANGE = struct.pack(">i", 5)

_ERROR, _STARTUP, _AUTHENTICATE, _QUERY, _AUTH_RESPONSE = 0, 1, 3, 7, 15


def execute(connection: socket.socket, login: tuple[str, str], statement: str, consistency: int) -> bytes:
    """Log in on a new connection, run one statement, and return its result undecoded."""
    options = struct.pack(">HH11sH5s", 1, 11, b"CQL_VERSION", 5, b"3.0.0")
    if _request(connection, _STARTUP, options)[0] == _AUTHENTICATE:
        _request(connection, _AUTH_RESPONSE, _sized("\0".join(["", *login])))
    return _request(connection, _QUERY, _sized(statement) + struct.pack(">HB", consistency, 0))[1]


def _sized(text: str) -> bytes:
    data = text.encode()
    return struct.pack(">i", len(data)) + data


def _request(connection: socket.socket, opcode: int, body: bytes) -> tuple[int, bytes]:
    connection.sendall(struct.pack(">BBhBi", 4, 0, 0, opcode, len(body)) + body)
    _, _, _, answer, size = struct.unpack(">BBhBi", receive(connection, 9))
    reply = receive(connection, size)
    if answer == _ERROR:
        _, length = struct.unpack_from(">iH", reply)
        raise ServerError(reply[6 : 6 + length].decode(errors="replace"))
    return answer, reply
