"""What a run of each size must reach on each set-up."""

from .scheduler import Goal

# In a full run: the grants, the faults, and the seconds over which the quick lane spreads those grants.
# The stores that cost the least take the most.
_FULL = {
    "cassandra": (500, 50, 200),
    "cassandra_lack": (500, 50, 200),
    "azure": (2000, 70, 400),
    "kubernetes": (2000, 70, 200),
    "s3": (2000, 70, 200),
    "mongodb": (3000, 70, 200),
    "etcd": (4000, 80, 200),
    "redis_sentinel": (10_000, 70, 200),
    "redis_sentinel_async": (15_000, 70, 200),
    "redis_cluster": (10_000, 70, 200),
    "redis_cluster_async": (15_000, 70, 200),
    "zookeeper": (8000, 100, 200),
    "postgres": (80_000, 110, 120),
    "pgbouncer": (30_000, 125, 120),
    "pgbouncer_session": (50_000, 125, 120),
    "mysql": (70_000, 125, 120),
    "mariadb": (90_000, 125, 120),
    "redis": (100_000, 140, 120),
    "file": (400_000, 200, 120),
}
_COSTLY = ("kubernetes", "s3", "mongodb", "etcd", "zookeeper")
_ROWS = (8000, 125, 120)

# For each size: what the full number of grants is divided by, whether faults count, and the time allowed.
SIZES = {"short": (50, False, 600), "medium": (10, True, 1200), "full": (1, True, 1200)}


def goal_for(size, store):
    grants, faults, spread = _FULL.get(store, _ROWS)
    divisor, counts_faults, seconds = SIZES[size]
    return Goal(
        grants // divisor,
        faults * counts_faults,
        seconds,
        # Azure's faults are long, as its ttl is.
        concurrency=4 if store == "azure" else 3,
        # So that five runs fit on two cores.
        rest=0.8 if store in _COSTLY else 0.4,
        pace=grants / min(divisor, 10) / spread,
    )
