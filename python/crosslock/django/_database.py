"""From an entry of `DATABASES` to the URL of a store."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

from .._errors import ConfigError

# Only Django and its drivers use these. The core knows the rest, and refuses what it cannot honour.
_DRIVER_OPTIONS = {
    *("connection_factory", "context", "cursor_factory", "pool", "prepare_threshold", "row_factory"),
    *("conv", "cursorclass", "isolation_level", "multi_statements"),
}


def url_of(connection: Any, is_test: bool) -> str:
    """It goes by the vendor, so that PostGIS and other backends that extend Django's own work too."""
    database = connection.settings_dict
    if connection.vendor == "postgresql":
        return _url("postgres", {**_given(dbname=database["NAME"]), **_options(database), **_login(database)})
    if connection.vendor == "mysql":
        options = {**_given(dbname=database["NAME"]), **_login(database), **_options(database)}
        if isinstance(options.get("ssl"), dict):
            options.update(_mysql_tls(options.pop("ssl")))
        if is_test:
            # Names are server-wide here, so a database of its own would not keep a test run apart.
            options["lock_prefix"] = f"{database['NAME']}:"
        return _url("mysql", options)
    if connection.vendor == "sqlite":
        return _sqlite_url(connection)
    raise ConfigError(f"the engine {database['ENGINE']} cannot keep locks")


def _given(**values: object) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}


def _login(database: dict[str, Any]) -> dict[str, Any]:
    return _given(**{key.lower(): database[key] for key in ("USER", "PASSWORD", "HOST", "PORT")})


def _options(database: dict[str, Any]) -> dict[str, Any]:
    options = database["OPTIONS"].items()
    return {key: value for key, value in options if key not in _DRIVER_OPTIONS and value is not None}


def _mysql_tls(ssl: dict[str, Any]) -> dict[str, Any]:
    options = {f"ssl_{key}": value for key, value in ssl.items() if key != "verify_mode"}
    # The dictionary asks for TLS. An authority alone does too, and then the host is checked as well.
    if ssl and not (ssl.get("ca") and ssl.get("check_hostname", True)):
        options["ssl"] = "required"
    return _given(**options)


def _url(scheme: str, options: dict[str, Any]) -> str:
    """As options, sockets, IPv6 addresses and lists of hosts need no forms of their own."""
    texts = {key: str(value).lower() if isinstance(value, bool) else value for key, value in options.items()}
    return f"{scheme}://?{urlencode(texts, quote_via=quote)}"


def _sqlite_url(connection: Any) -> str:
    """The locks reach as far as the data does: to whoever can open the file, or to this process."""
    name = str(connection.settings_dict["NAME"])
    if not name:
        raise ConfigError("it has no NAME")
    path = unquote(urlsplit(name).path) if name.startswith("file:") else name
    if path == ":memory:" or connection.is_in_memory_db():
        return "memory://django"
    return Path(f"{os.path.realpath(path)}.locks").as_uri()
