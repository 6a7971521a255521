"""What Django runs at start-up. None of it talks to a server."""

from django.apps import AppConfig
from django.core import checks

from . import _atomic, _checks, _store


class CrosslockConfig(AppConfig):  # type: ignore[misc]
    name = "crosslock.django"
    label = "crosslock"

    def ready(self) -> None:
        _store.install()
        _atomic.install()
        checks.register(_checks.check_store, "crosslock")
        checks.register(_checks.check_deployment, "crosslock", deploy=True)
        _checks.log_problems()
