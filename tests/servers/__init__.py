"""Real, throwaway servers on loopback, for tests that need one to themselves.

    with servers.Postgres(settings={"max_connections": 20}) as postgres:
        use(postgres.url)
        postgres.kill()
        postgres.start()

`tests/stores` is the command line, which also starts the servers that tests share.
"""

from .azurite import Azurite
from .base import Server
from .cassandra import Cassandra, CassandraCluster
from .cluster import Cluster
from .etcd import Etcd, EtcdCluster
from .host import ServerError, has_ipv6
from .kubernetes import Kubernetes
from .mongo import Mongo, MongoReplicaSet
from .mysql import MariaDB, MySQL
from .pgbouncer import PgBouncer
from .postgres import Postgres, Standby
from .redis import Redis
from .redis_topologies import RedisCluster, RedisSentinel
from .s3 import MinIO, SeaweedFS
from .zookeeper import ZooKeeper, ZooKeeperCluster

__all__ = [
    "Azurite",
    "Cassandra",
    "CassandraCluster",
    "Cluster",
    "Etcd",
    "EtcdCluster",
    "Kubernetes",
    "MariaDB",
    "MinIO",
    "Mongo",
    "MongoReplicaSet",
    "MySQL",
    "PgBouncer",
    "Postgres",
    "Redis",
    "RedisCluster",
    "RedisSentinel",
    "SeaweedFS",
    "Server",
    "ServerError",
    "Standby",
    "ZooKeeper",
    "ZooKeeperCluster",
    "has_ipv6",
]
