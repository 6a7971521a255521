"""The one table of stores, and of the ways in which each departs from the common contract."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Kind:
    name: str
    # The URL schemes that lead to it.
    schemes: tuple = ()
    # CROSSLOCK_TEST_<SERVER> has its URL. A store without one needs no server.
    server: str | None = None
    options: dict = field(default_factory=dict)
    # Other processes see its locks.
    shared: bool = True
    # A lock ends with its holder's connection or process, without waiting for the ttl.
    ends_with_holder: bool = False
    leases: bool = False
    # It has shared locks.
    readers: bool = False
    # The shortest ttl that the tests use, and the longest that the store keeps.
    short_ttl: float = 2
    longest_ttl: float | None = None
    # How long after the ttl the lock of a silent holder may still be taken.
    lateness: float = 1
    # How long after its time a mark may still be there.
    mark_lateness: float = 1
    # Its server knows of no expiry, so it accepts a late renewal unless someone has taken the lock over.
    renews_late: bool = False
    # The optional fields of a Holder that it fills in.
    knows: tuple = ("name", "host", "pid", "since", "metadata")
    # The shared test server asks for a password or key.
    checks_password: bool = False
    # Names that differ only by case or accent may be one lock.
    folds_names: bool = False
    # Its table's collation may also ignore spaces at the end, and take all emoji for one.
    collates: bool = False
    # Its list of locks shows emoji as they are.
    lists_emoji: bool = True
    # A failed attempt shows who holds the lock.
    names_rival: bool = False
    # Its servers send a client to other addresses than the URL's.
    announces_nodes: bool = False
    # The first release had it.
    is_released: bool = True
    # It differs so little from others that only `make test-all` runs its tests.
    is_slow: bool = False
    # The same, but only for the contract's tests that do not name it.
    is_variant: bool = False

    @property
    def networked(self):
        """It is reached over TCP, so a holder that falls silent gives way."""
        return self.server is not None

    @property
    def sql(self):
        """A lock lives on a SQL connection."""
        return self.networked and self.ends_with_holder

    @property
    def rows(self):
        """A lock is a row of a SQL table. The first release had no such layout."""
        return self.options.get("layout") in _LATENESS


# Other libraries' tables get margins for rounding and for the PHP hosts' clocks.
_LATENESS = {"table": 1, "laravel": 4, "symfony": 3, "shedlock": 2}


def _rows(server, layout, *, is_slow=False, **options):
    collates = server in ("mysql", "mariadb") and layout in ("laravel", "shedlock")
    return Kind(
        f"{server}_{layout}",
        server=server.upper(),
        options={"layout": layout, **options},
        leases=True,
        readers=layout == "table",
        lateness=_LATENESS[layout],
        checks_password=True,
        folds_names=collates,
        collates=collates,
        names_rival=True,
        is_slow=is_slow,
        is_variant=server == "pgbouncer" or layout in ("symfony", "shedlock"),
    )


_SQL = Kind("sql", ends_with_holder=True, checks_password=True, knows=("host", "pid"))
_POSTGRES_SCHEMES = ("postgres", "postgresql", "pgsql", "psql", "postgis", "timescale", "timescalegis")
_POSTGRES = replace(_SQL, schemes=_POSTGRES_SCHEMES, readers=True)
_REDIS_SCHEMES = ("redis", "rediss", "valkey", "valkeys", "rediscache", "tcp", "tls", "unix", "sentinel")
_REDIS = Kind("redis", server="REDIS", leases=True, readers=True, names_rival=True)
_MYSQL_SCHEMES = ("mysql", "mysql2", "mysqlgis", "mysql-connector", "trilogy")
# A row gets a second more than the ttl, because the server counts from the start of the current one.
_CASSANDRA = Kind(
    "cassandra", ("cassandra", "scylla"), "CASSANDRA", leases=True, short_ttl=3, lateness=2, names_rival=True
)
_COMPLETE = Kind(
    "complete", leases=True, readers=True, checks_password=True, names_rival=True, is_released=False
)


def _complete(name, *aliases, **fields):
    """A store with every feature, whose scheme and server have its own name."""
    return replace(_COMPLETE, name=name, schemes=(name, *aliases), server=name.upper(), **fields)


KINDS = {
    kind.name: kind
    for kind in (
        Kind("file", ("file", "local"), ends_with_holder=True, readers=True),
        Kind("memory", ("memory",), shared=False, leases=True, readers=True, names_rival=True),
        replace(_POSTGRES, name="postgres", server="POSTGRES"),
        replace(_POSTGRES, name="pgbouncer", server="PGBOUNCER"),
        replace(_POSTGRES, name="pgbouncer_session", server="PGBOUNCER_SESSION", is_variant=True),
        replace(_SQL, name="mysql", schemes=_MYSQL_SCHEMES, server="MYSQL", folds_names=True),
        replace(
            _SQL, name="mariadb", schemes=("mariadb",), server="MARIADB", lists_emoji=False, is_variant=True
        ),
        _rows("postgres", "table"),
        _rows("pgbouncer", "table", dbname="crosslock_statement"),
        _rows("mysql", "table"),
        _rows("mariadb", "table", is_slow=True),
        _rows("postgres", "laravel"),
        _rows("mysql", "laravel", is_slow=True),
        _rows("postgres", "symfony", is_slow=True),
        _rows("mysql", "symfony"),
        _rows("postgres", "shedlock", is_slow=True),
        _rows("mariadb", "shedlock"),
        replace(_REDIS, schemes=_REDIS_SCHEMES),
        replace(_REDIS, name="redis_sentinel", server="REDIS_SENTINEL", announces_nodes=True),
        replace(_REDIS, name="redis_cluster", server="REDIS_CLUSTER", announces_nodes=True),
        Kind("zookeeper", ("zookeeper",), "ZOOKEEPER", leases=True),
        _CASSANDRA,
        replace(_CASSANDRA, name="cassandra_lack", options={"layout": "lack"}, is_variant=True),
        Kind(
            "azure",
            ("azure",),
            "AZURE",
            leases=True,
            short_ttl=15,
            longest_ttl=60,
            # Its clock shows whole seconds.
            mark_lateness=3,
            checks_password=True,
        ),
        # These three count in whole seconds. The password of the first is the token in its kubeconfig.
        _complete("kubernetes", "k8s", lateness=4, mark_lateness=3, renews_late=True),
        _complete("s3", lateness=2, mark_lateness=2, renews_late=True),
        _complete("etcd", mark_lateness=2, checks_password=False),
        _complete("mongodb"),
    )
}
