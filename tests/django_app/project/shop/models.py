from django.db import connection, models
from django.db.models.signals import post_migrate

import crosslock

stores_during_migration = []


class Account(models.Model):
    balance = models.IntegerField(default=0)


def lock_during_migration(**_):
    """It leaves a connection to the test database, and a lock on it, just before the database is cloned."""
    if not stores_during_migration:
        crosslock.lock(f"migration of {connection.settings_dict['NAME']}").acquire()
        stores_during_migration.append(crosslock._client.default_store._client.label)


post_migrate.connect(lock_during_migration)
