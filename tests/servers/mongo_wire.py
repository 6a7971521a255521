"""Enough of MongoDB's protocol to set a server up, since `tests/stores` runs without pymongo."""

from __future__ import annotations

import base64
import hashlib
import hmac
import secrets
import socket
import struct
from collections.abc import Mapping
from typing import Any

from .host import ServerError, receive

_OP_MSG = 2013
_STRING, _DOCUMENT, _ARRAY, _BINARY, _BOOLEAN, _NULL, _INT32, _INT64 = 2, 3, 4, 5, 8, 10, 16, 18
# The types of a fixed size. An id stays bytes, and a date or a timestamp a number.
_FORMATS = {1: "<d", 7: "12s", _BOOLEAN: "?", 9: "<q", _INT32: "<i", 17: "<Q", _INT64: "<q"}


def command(connection: socket.socket, database: str, body: Mapping[str, Any], *tolerated: int) -> Any:
    """Run a command, and return its reply unless that is an error whose code is not in `tolerated`."""
    message = struct.pack("<iiiIB", 1, 0, _OP_MSG, 0, 0) + _encode({**body, "$db": database})
    connection.sendall(struct.pack("<i", len(message) + 4) + message)
    size = int.from_bytes(receive(connection, 4), "little")
    reply = _decode(receive(connection, size - 4)[17:])
    if not reply["ok"] and reply.get("code") not in tolerated:
        raise ServerError(f"{next(iter(body))} gave error {reply.get('code')}: {reply.get('errmsg')}")
    return reply


def log_in(connection: socket.socket, user: str, password: str) -> None:
    """Log in to the database `admin` with SCRAM-SHA-256."""
    first = f"n={user},r={secrets.token_hex(12)}"
    start = {"saslStart": 1, "mechanism": "SCRAM-SHA-256", "payload": f"n,,{first}".encode()}
    reply = command(connection, "admin", {**start, "options": {"skipEmptyExchange": True}})
    challenge = reply["payload"].decode()
    fields = dict(field.split("=", 1) for field in challenge.split(","))
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), base64.b64decode(fields["s"]), int(fields["i"]))
    key, last = hmac.digest(salted, b"Client Key", "sha256"), f"c=biws,r={fields['r']}"
    signature = hmac.digest(hashlib.sha256(key).digest(), f"{first},{challenge},{last}".encode(), "sha256")
    proof = base64.b64encode(bytes(a ^ b for a, b in zip(key, signature, strict=True)))
    answer = {"conversationId": reply["conversationId"], "payload": f"{last},p=".encode() + proof}
    command(connection, "admin", {"saslContinue": 1, **answer})


def _encode(document: Mapping[str, Any]) -> bytes:
    body = b""
    for key, value in document.items():
        kind, data = _encode_value(value)
        body += bytes([kind]) + key.encode() + b"\0" + data
    return struct.pack("<i", len(body) + 5) + body + b"\0"


def _encode_value(value: Any) -> tuple[int, bytes]:
    if isinstance(value, bool):
        return _BOOLEAN, bytes([value])
    if isinstance(value, int):
        kind = _INT32 if abs(value) < 2**31 else _INT64
        return kind, struct.pack(_FORMATS[kind], value)
    if isinstance(value, str):
        return _STRING, struct.pack("<i", len(value.encode()) + 1) + value.encode() + b"\0"
    if isinstance(value, bytes):
        return _BINARY, struct.pack("<iB", len(value), 0) + value
    if isinstance(value, list):
        return _ARRAY, _encode({str(index): item for index, item in enumerate(value)})
    if isinstance(value, Mapping):
        return _DOCUMENT, _encode(value)
    raise TypeError(f"cannot send {value!r}; use pymongo")


def _decode(data: bytes) -> dict[str, Any]:
    document, rest = {}, data[4:]
    while kind := rest[0]:
        key, _, rest = rest[1:].partition(b"\0")
        document[key.decode()], size = _decode_value(kind, rest)
        rest = rest[size:]
    return document


def _decode_value(kind: int, data: bytes) -> tuple[Any, int]:
    """The value that `data` begins with, and its size."""
    if kind in _FORMATS:
        return struct.unpack_from(_FORMATS[kind], data)[0], struct.calcsize(_FORMATS[kind])
    size = int.from_bytes(data[:4], "little")
    if kind == _STRING:
        return data[4 : size + 3].decode(), size + 4
    if kind == _BINARY:
        return data[5 : size + 5], size + 5
    if kind == _DOCUMENT:
        return _decode(data[:size]), size
    if kind == _ARRAY:
        return list(_decode(data[:size]).values()), size
    if kind == _NULL:
        return None, 0
    raise ServerError(f"cannot read the BSON type {kind}; use pymongo")
