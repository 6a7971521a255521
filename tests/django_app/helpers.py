import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from urllib.parse import urlsplit

PROJECT = Path(__file__).parent / "project"
SQLITE = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}


def database_at(url, **changes):
    at = urlsplit(url)
    engine = "postgresql" if at.scheme == "postgres" else "mysql"
    login = {"USER": at.username, "PASSWORD": at.password, "HOST": at.hostname, "PORT": at.port}
    return {"ENGINE": f"django.db.backends.{engine}", "NAME": at.path[1:], **login, **changes}


def python(*arguments, database=SQLITE, variables=None, **settings):
    """The exit code and the output of a process of the project."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("CROSSLOCK_")}
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=PROJECT,
        env={
            **inherited,
            "DJANGO_SETTINGS_MODULE": "settings",
            "SHOP_SETTINGS": json.dumps({"DATABASES": {"default": database, "other": SQLITE}, **settings}),
            **(variables or {}),
        },
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=100,
    )
    return done.returncode, done.stdout


def output_of(source, **options):
    """What `source` prints after Django's start-up. `store()` is the default store's label."""
    start = "import crosslock, django\ndjango.setup()\n"
    start += "store = lambda: crosslock._client.default_store._client.label\n"
    code, output = python("-c", start + textwrap.dedent(source), **options)
    assert code == 0, output
    return output
