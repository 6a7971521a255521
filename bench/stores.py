"""The stores, each on a server of its own from tests/servers."""

import base64
import contextlib
import hmac
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from servers import PgBouncer, shared

# Those that are built on compare and swap.
SWAPPING = ("kubernetes", "s3", "etcd", "mongodb")
STORES = ("file", "postgres", "mysql", "mariadb", "redis", "zookeeper", "cassandra", "azure", *SWAPPING)
# Postgres with `layout=table`.
TABLE = "postgres-table"
# Postgres behind PgBouncer, pooled by transaction.
POOLED = "pgbouncer"
ALL_STORES = (*STORES, TABLE, POOLED)


@contextlib.contextmanager
def serving(store: str, *, keep: bool) -> Iterator[str]:
    """Gives the store's URL. With `keep` the server is that of `tests/stores up`, and stays."""
    if store == TABLE:
        with serving("postgres", keep=keep) as url:
            yield f"{url}&layout=table"
        return
    with contextlib.ExitStack() as cleanup:
        if store == "file":
            url = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="crosslock-bench-"))).as_uri()
        elif keep:
            url = shared.up([store])[f"CROSSLOCK_TEST_{store.upper()}"]
        elif store == POOLED:
            url = cleanup.enter_context(PgBouncer(cleanup.enter_context(shared.KINDS["postgres"]()).url)).url
        else:
            url = cleanup.enter_context(shared.KINDS[store]()).url
        if store == "mysql":
            _log_in(url)
        # Nobody uses TLS, or the comparison would be one of TLS libraries.
        yield f"{url}?sslmode=disable" if store in ("postgres", POOLED, "mysql", "mariadb") else url


def _log_in(url: str) -> None:
    """A user's first login to MySQL needs TLS or RSA. After this one, plain logins work."""
    # The tests import this module without the benchmark's environment.
    import MySQLdb

    at = urlsplit(url)
    MySQLdb.connect(host=at.hostname, port=at.port, user=at.username, password=at.password).close()


def signed_container_url(connection_string: str) -> str:
    """The URL of the container of locks with an account SAS, because the bare driver cannot use a key."""
    parts = dict(part.split("=", 1) for part in connection_string.split(";") if part)
    grant = {"sp": "rwc", "ss": "b", "srt": "co", "se": "2100-01-01T00:00:00Z", "sv": "2019-12-12"}
    signed = "{account}\n{sp}\n{ss}\n{srt}\n\n{se}\n\n\n{sv}\n".format(account=parts["AccountName"], **grant)
    signature = hmac.digest(base64.b64decode(parts["AccountKey"]), signed.encode(), "sha256")
    query = urlencode({**grant, "sig": base64.b64encode(signature)})
    return f"{parts['BlobEndpoint']}/distributedlocks?{query}"
