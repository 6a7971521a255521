"""The middleware in FastAPI under uvicorn and in Django under gunicorn, two workers each, on Postgres."""

import contextlib
import http.client
import re
from pathlib import Path
from urllib.parse import urlencode

import pytest

from contract.checks import assert_free, assert_freed, assert_rising, assert_taken
from crosslock import LockTimeout
from support import KINDS, Background, Store, in_parallel, wait_until
from support.store import server_url

from .helpers import started

COMMANDS = {
    "fastapi": "uvicorn fastapi_site:app --port 0 --no-access-log --timeout-worker-healthcheck 60",
    "django": "gunicorn django_site:app --bind 127.0.0.1:0 --threads 8 --preload --no-control-socket",
}


class Site:
    def __init__(self, port, proxy, rival):
        self.port, self.proxy, self.rival = port, proxy, rival

    def send(self, path, **query):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request("GET", f"{path}?{urlencode(query)}")
        return contextlib.closing(connection)

    def get(self, path="/", **query):
        with self.send(path, **query) as connection:
            response = connection.getresponse()
            return response.status, response.getheader("Retry-After"), response.read().decode()


@pytest.fixture(scope="module", params=list(COMMANDS))
def site(request):
    with contextlib.ExitStack() as cleanup:
        store = Store(KINDS["postgres"], server_url("POSTGRES"), cleanup)
        route = store.proxied()
        options = {"url": route.url(connect_timeout=3), "PYTHONPATH": Path(__file__).parent / "sites"}
        server = cleanup.enter_context(
            started("-m", *COMMANDS[request.param].split(), "--workers=2", **options)
        )
        log = []
        Background(lambda: [log.append(line) for line in server.stderr])
        port = wait_until(lambda: re.search(r"http://127.0.0.1:(\d+)", "".join(log)), 60)[1]
        site, workers = Site(int(port), route.proxy, store.connect()), set()

        def both_workers_answer():
            with contextlib.suppress(ConnectionRefusedError):
                workers.add(site.get()[2])
            return len(workers) == 2

        wait_until(both_workers_answer, 90)
        yield site


@pytest.fixture
def file(tmp_path):
    """A slow response goes on for as long as this exists."""
    yield (file := tmp_path / "file")
    file.unlink(missing_ok=True)


def test_concurrent_requests_take_turns(site, name, file):
    file.touch()
    answers = in_parallel(
        lambda _: {site.get("/deposit", queue=name, file=file) for _ in range(8)}, range(10)
    )
    assert answers == [{(200, None, "done")}] * 10
    tokens = list(map(int, file.read_text().split()))
    assert len(tokens) == 80
    assert_rising(tokens)


def test_busy_name_is_409_while_other_requests_pass(site, name, file):
    first = Background(site.get, "/work", lock=name, file=file)
    wait_until(file.exists)
    assert set(in_parallel(lambda _: site.get(lock=name), range(8))) == {(409, "3", "Conflict\n")}
    assert site.get()[0] == site.get(lock=f"{name}-other")[0] == 200
    file.unlink()
    assert first.result() == (200, None, "done")
    assert_freed(site.rival, name)


def test_streamed_response_holds_the_lock_to_its_end(site, name, file):
    file.touch()
    with site.send("/stream", lock=name, file=file) as connection:
        response = connection.getresponse()
        assert [response.readline() for _ in range(3)] == [b"first\n", b"more\n", b"more\n"]
        assert_taken(site.rival, name)
        file.unlink()
        assert response.read().endswith(b"last\n")
        assert_freed(site.rival, name)


def test_stream_that_the_client_abandons_releases(site, name, file):
    file.touch()
    with site.send("/stream", lock=name, file=file) as connection, connection.getresponse() as response:
        assert response.readline() == b"first\n"
        assert_taken(site.rival, name)
    assert_freed(site.rival, name)


def test_handler_that_outlives_its_client_keeps_the_lock(site, name, file):
    with site.send("/work", lock=name, file=file):
        wait_until(file.exists)
    with pytest.raises(LockTimeout):
        site.rival.lock(name, timeout=0.5).acquire()
    file.unlink()
    assert_freed(site.rival, name)


@pytest.mark.parametrize("path", ["/fail", "/lose"])
def test_failure_or_loss_before_the_response_is_500_and_releases(site, name, path):
    assert site.get(path, lock=name)[0] == 500
    assert_freed(site.rival, name)


@pytest.mark.parametrize("end", ["fail", "lose"])
def test_failure_or_loss_in_a_stream_cuts_it_short_and_releases(site, name, file, end):
    with pytest.raises(http.client.IncompleteRead):
        site.get("/stream", lock=name, file=file, end=end)
    assert_freed(site.rival, name)


@pytest.mark.parametrize("unusable", ["", "a\0b", "x" * 1025])
def test_unusable_name_is_400(site, unusable):
    assert site.get(lock=unusable) == (400, None, "Bad Request\n")


def test_store_that_is_down_is_503_and_the_handler_does_not_run(site, name, file):
    site.proxy.close()
    try:
        assert site.get("/work", lock=name, file=file) == (503, "3", "Service Unavailable\n")
        assert site.get()[0] == 200
    finally:
        site.proxy.reopen()
    assert not file.exists()
    assert_free(site.rival, name)
    assert site.get(lock=name)[0] == 200
