"""The system checks. They show a store only by its client's label, which has no secrets."""

from __future__ import annotations

import os

from django.conf import settings
from django.core import checks

from .._errors import ConfigError
from .._events import logger
from . import _store

_SET_URL = "Set CROSSLOCK_URL to a store that all your servers reach, such as redis://host."


def check_store(**_: object) -> list[checks.CheckMessage]:
    if not _store.is_in_charge():
        return []
    problems = []
    try:
        _store.client()
    except ConfigError as error:
        problems.append(checks.Error(f"No lock can be taken. {error}", hint=_SET_URL, id="crosslock.E001"))
    for name in (_store.URL, _store.PREVIOUS_URL):
        if name in os.environ and _store.setting(name) != os.environ[name]:
            message = (
                f"The setting {name} differs from the environment variable. Django uses the setting and "
                "`crosslock run` uses the variable, so they may not exclude each other."
            )
            problems.append(checks.Warning(message, hint="Remove one of the two.", id="crosslock.W001"))
    return problems


def check_deployment(**_: object) -> list[checks.CheckMessage]:
    try:
        label = _store.client()._client.label if _store.is_in_charge() else ""
    except ConfigError:
        return []
    if label.startswith("memory:"):
        message = "Locks are kept in memory, so they exclude no other process."
        return [checks.Warning(message, hint=_SET_URL, id="crosslock.W002")]
    # Files beside a SQLite database reach everyone who can reach the data.
    if label.startswith("file:") and _store.setting(_store.URL) is not None:
        message = f"Locks are kept in {label}, so they exclude no process on another machine."
        return [checks.Warning(message, hint=_SET_URL, id="crosslock.W003")]
    return []


def log_problems() -> None:
    """Web servers run no checks."""
    for problem in check_store():
        if problem.id not in settings.SILENCED_SYSTEM_CHECKS:
            logger.log(problem.level, "%s %s (%s)", problem.msg, problem.hint, problem.id)
