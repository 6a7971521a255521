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
    "redis_sentinel": (50_000, 70, 200),
    "redis_sentinel_async": (80_000, 70, 200),
    "redis_cluster": (20_000, 70, 200),
    "redis_cluster_async": (20_000, 70, 200),
    "zookeeper": (8000, 100, 140),
    "postgres": (130_000, 110, 160),
    "pgbouncer": (50_000, 125, 140),
    "pgbouncer_session": (90_000, 125, 140),
    "mysql": (110_000, 125, 140),
    "mariadb": (130_000, 125, 140),
    "redis": (80_000, 140, 140),
    "file": (150_000, 200, 160),
}
_ROWS = (8000, 125, 160)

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
        # So that several runs fit on two cores.
        rest=0.4,
        pace=grants / min(divisor, 10) / spread,
    )
