"""Locks in a Django project. Add `"crosslock.django"` to `INSTALLED_APPS`.

The module's functions then use the store in the `CROSSLOCK_URL` setting, else the one in that environment
variable, else the default database.
"""

from ._atomic import atomic_lock

__all__ = ["atomic_lock"]
