"""The same routes as fastapi_site.py."""

import os
import time
from pathlib import Path

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, QueryDict, StreamingHttpResponse
from django.urls import path

import crosslock
from crosslock.web import WSGIMiddleware


def lose(request):
    request.META["crosslock.held"].set_max_hold(0.001)
    request.META["crosslock.held"].wait_lost()


def home(request):
    return HttpResponse(str(os.getpid()))


def deposit(request):
    file, token = Path(request.GET["file"]), request.META["crosslock.held"].fencing_token()
    lines = file.read_text()
    time.sleep(0.002)
    file.write_text(f"{lines}{token}\n")
    return HttpResponse("done")


def work(request):
    (file := Path(request.GET["file"])).touch()
    while file.exists():
        time.sleep(0.02)
    return HttpResponse("done")


def stream(request):
    def lines():
        yield "first\n"
        while Path(request.GET["file"]).exists():
            yield "more\n"
            time.sleep(0.02)
        if request.GET.get("end") == "fail":
            raise KeyError
        if request.GET.get("end") == "lose":
            lose(request)
        yield "last\n"

    return StreamingHttpResponse(lines())


def fail(request):
    raise KeyError


def lose_and_answer(request):
    lose(request)
    return HttpResponse("done")


def parameter(key):
    return lambda environ: QueryDict(environ["QUERY_STRING"]).get(key)


urlpatterns = [path("", home), path("lose", lose_and_answer)]
urlpatterns += [path(view.__name__, view) for view in (deposit, work, stream, fail)]
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"], SECRET_KEY="test")
app = WSGIMiddleware(get_wsgi_application(), parameter("lock"), retry_after=2.5)
app = WSGIMiddleware(app, parameter("queue"), timeout=60)

# With --preload, the workers are forked from a process that holds a lock.
crosslock.lock("preload").acquire()
