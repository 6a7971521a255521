"""Chooses the default store, and keeps it on the test database during tests."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from django.conf import settings
from django.core.signals import setting_changed
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.signals import connection_created

from .._client import Client, connect, default_store
from .._errors import ConfigError
from . import _database

URL, PREVIOUS_URL = "CROSSLOCK_URL", "CROSSLOCK_PREVIOUS_URL"


class _Urls(NamedTuple):
    url: str
    previous: str | None
    is_test_database: bool


_clients: dict[_Urls, Client] = {}
# Every client made here, by its id. Keeping the closed ones keeps their ids from being used again.
_ours: dict[int, Client] = {}
# The default database's NAME before any test run changed it.
_real_name: object = None


def setting(name: str) -> Any:
    """The setting, else the variable, which `crosslock run` reads too."""
    value = getattr(settings, name, None)
    return os.environ.get(name) if value is None else value


def client() -> Client:
    """The client that the settings ask for now. Raises `ConfigError`, which says where the fault is."""
    url, previous, is_test = setting(URL), setting(PREVIOUS_URL), False
    source = URL if url is not None else f'{URL} is not set, and DATABASES["default"] cannot stand in for it'
    try:
        if url is None:
            connection = connections[DEFAULT_DB_ALIAS]
            is_test = connection.settings_dict["NAME"] != _real_name
            url = _database.url_of(connection, is_test)
        if not isinstance(url, str):
            raise ConfigError(f"it must be a str, not {type(url).__name__}")
        if previous is not None:
            connect(url)
            source = PREVIOUS_URL
            if not isinstance(previous, str):
                raise ConfigError(f"it must be a str, not {type(previous).__name__}")
        urls = _Urls(url, previous, is_test)
        if urls not in _clients:
            _clients.setdefault(urls, _own(connect(url, previous=previous)))
        return _clients[urls]
    except ConfigError as error:
        raise ConfigError(f"{source}: {error}") from None


def is_in_charge() -> bool:
    """False while the program's own call to `configure` has chosen the store."""
    return default_store._client.id in _ours


def install() -> None:
    global _real_name
    if _ours:
        return  # Tests that change INSTALLED_APPS make every app ready again.
    connection = connections[DEFAULT_DB_ALIAS]
    _real_name = connection.settings_dict["NAME"]
    before = _usable_or_closed()._client.configure()
    if not before.is_default:
        before.configure()
    setting_changed.connect(_on_setting_changed)
    # Django has no signals for these, and every test runner goes through them.
    creation = connection.creation_class
    for name in ("create_test_db", "setup_worker_connection", "set_as_test_mirror"):
        setattr(creation, name, _followed(getattr(creation, name), disconnects=False))
    for name in ("clone_test_db", "destroy_test_db"):
        setattr(creation, name, _followed(getattr(creation, name), disconnects=True))


def _own(made: Client) -> Client:
    _ours[made._client.id] = made
    return made


@functools.cache
def _closed_client() -> Client:
    closed = _own(connect("memory://misconfigured-see-manage.py-check"))
    closed.close()
    return closed


def _usable_or_closed() -> Client:
    """With bad settings, commands that take no lock still run, and no lock falls back on local files."""
    try:
        return client()
    except ConfigError:
        return _closed_client()


def _follow(**_: object) -> None:
    if is_in_charge():
        _usable_or_closed()._client.configure()


def _on_setting_changed(setting: str, **_: object) -> None:
    if setting in (URL, PREVIOUS_URL):
        _follow()


def _followed(method: Callable[..., object], disconnects: bool) -> Callable[..., object]:
    @functools.wraps(method)
    def followed(*args: object, **kwargs: object) -> object:
        # Migrations run, and may lock, before `create_test_db` returns.
        connection_created.connect(_follow)
        # Postgres neither copies nor drops a database that anyone is connected to.
        for urls in list(_clients):
            if disconnects and urls.is_test_database:
                _clients.pop(urls).close()
        try:
            return method(*args, **kwargs)
        finally:
            _follow()

    return followed
