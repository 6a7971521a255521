"""One distributed lock for Python, Node and Rust, on the store you already run.

    from crosslock import lock

    with lock("invoice:42"):
        ...

The functions of this module use the store given to `configure`, else the one in the environment variable
`CROSSLOCK_URL`, else `local://`. `connect` gives a `Client` with the same functions as methods.
"""

from . import _native
from ._client import Client, configure, connect
from ._client import default_store as _default
from ._election import Election
from ._errors import (
    ConfigError,
    LimitExceeded,
    LockError,
    LockLost,
    LockTimeout,
    SelfDeadlock,
    StoreError,
    Unsupported,
)
from ._held import AsyncHeld, AsyncHeldAll, Held, HeldAll
from ._holder import Holder
from ._leases import Leases
from ._lock import Lock
from ._once import Once
from ._zookeeper import ZooKeeper, ZooKeeperNode, ZooKeeperTransaction

__version__ = _native.VERSION

lock = _default.lock
lock_all = _default.lock_all
semaphore = _default.semaphore
instance_id = _default.instance_id
instance_id_async = _default.instance_id_async
once = _default.once
clear_once = _default.clear_once
clear_once_async = _default.clear_once_async
elect = _default.elect
leases = _default.leases
transaction_lock = _default.transaction_lock
transaction_lock_async = _default.transaction_lock_async
holder = _default.holder
holder_async = _default.holder_async
holders = _default.holders
holders_async = _default.holders_async
force_release = _default.force_release
force_release_async = _default.force_release_async
zookeeper = _default.zookeeper

__all__ = [
    "AsyncHeld",
    "AsyncHeldAll",
    "Client",
    "ConfigError",
    "Election",
    "Held",
    "HeldAll",
    "Holder",
    "Leases",
    "LimitExceeded",
    "Lock",
    "LockError",
    "LockLost",
    "LockTimeout",
    "Once",
    "SelfDeadlock",
    "StoreError",
    "Unsupported",
    "ZooKeeper",
    "ZooKeeperNode",
    "ZooKeeperTransaction",
    "clear_once",
    "clear_once_async",
    "configure",
    "connect",
    "elect",
    "force_release",
    "force_release_async",
    "holder",
    "holder_async",
    "holders",
    "holders_async",
    "instance_id",
    "instance_id_async",
    "leases",
    "lock",
    "lock_all",
    "once",
    "semaphore",
    "transaction_lock",
    "transaction_lock_async",
    "zookeeper",
]
