"""The corners of ASGI and WSGI that the servers of test_web_servers.py do not reach."""

import asyncio
import io
import math

import pytest

import crosslock
from crosslock import ConfigError, LockLost, testing
from crosslock.web import ASGIMiddleware, WSGIMiddleware

from .helpers import is_free


async def answer(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body"})


async def status_from(app, kind="http"):
    sent = asyncio.Queue()
    await app({"type": kind}, None, sent.put)
    return sent.get_nowait()["status"]


@pytest.mark.parametrize("middleware", [ASGIMiddleware, WSGIMiddleware])
@pytest.mark.parametrize(
    "options",
    [{"name": "job"}, {"client": "memory://"}, {"ttl": 0}, {"retry_after": -1}, {"retry_after": math.inf}],
    ids=str,
)
def test_bad_option_is_refused_at_start_up(middleware, options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        middleware(answer, **{"name": str, **options})


async def test_name_may_be_async_and_only_http_is_locked():
    async def name(scope):
        return "job"

    with testing.hold("job"):
        app = ASGIMiddleware(answer, name)
        assert [await status_from(app, kind) for kind in ("http", "websocket", "lifespan")] == [409, 200, 200]


async def test_name_that_is_no_text_is_the_programs_error():
    with pytest.raises(ConfigError, match="not int"):
        await status_from(ASGIMiddleware(answer, lambda _: 42))


async def test_client_at_its_limit_is_503(name, caplog):
    with crosslock.connect(f"memory://{name}?max_held=1") as client, client.lock("other"):
        assert await status_from(ASGIMiddleware(answer, lambda _: "job", client=client)) == 503
    assert "max_held" in caplog.text


async def test_work_after_the_response_is_under_the_lock_and_its_own_timeout_is_no_409():
    async def app(scope, receive, send):
        await answer(scope, receive, send)
        await crosslock.lock("job", timeout=0).acquire_async()

    with pytest.raises(crosslock.LockTimeout):
        await status_from(ASGIMiddleware(app, lambda _: "job"))
    assert is_free("job")


async def test_handler_may_release_before_it_answers():
    async def app(scope, receive, send):
        await scope["crosslock.held"].release()
        await answer(scope, receive, send)

    assert await status_from(ASGIMiddleware(app, lambda _: "job")) == 200


async def test_handler_is_cancelled_on_loss():
    async def app(*_):
        testing.lose("job")
        await asyncio.Future()

    with pytest.raises(LockLost):
        await status_from(ASGIMiddleware(app, lambda _: "job", cancel_on_loss=True))


@pytest.mark.parametrize("end", [list, lambda response: response.close()], ids=["read", "closed unread"])
def test_wsgi_body_is_closed_once_and_under_the_lock(end):
    closed_while_free = []

    class Body(io.BytesIO):
        def close(self):
            closed_while_free.append(is_free("job"))
            super().close()

    body = Body(b"text")
    response = WSGIMiddleware(lambda *_: body, lambda _: "job")({}, None)
    assert not is_free("job")
    end(response)
    assert is_free("job")
    response.close()
    assert closed_while_free == [False]


def test_wsgi_application_that_raises_releases():
    with pytest.raises(KeyError):
        WSGIMiddleware(lambda environ, _: environ["missing"], lambda _: "job")({}, None)
    assert is_free("job")
