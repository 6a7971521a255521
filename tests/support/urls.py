"""Edits to a store's URL, or to Azure's connection string."""

import atexit
import re
import secrets
from pathlib import Path
from urllib.parse import quote, unquote, urlencode

_ADDRESS = re.compile(r"://(?:[^/?;]*@)?(?P<part>[^/?;@]+)")
# Where a URL has this option, its host is a bucket or a namespace.
_ENDPOINT = re.compile(r"[?&]endpoint=https?://(?P<part>[^/&]+)")
_KUBECONFIG = re.compile(r"[?&]kubeconfig=(?P<part>[^&]+)")
_TOKEN = re.compile(r'\btoken: "?(?P<part>[^"\s]+)')
_SECRET = re.compile(r"(?:://[^/?;:]*:|AccountKey=)(?P<part>(?<==)[^;]+|[^/?@]+(?=@))")


def with_options(url, **options):
    if not options:
        return url
    if not re.match(r"[\w+]+://", url):
        return ";".join([url.rstrip(";"), *(f"{key}={value}" for key, value in options.items())])
    return url + ("&" if "?" in url else "?") + urlencode(options, quote_via=quote)


def address(url):
    """`host:port`."""
    return (_ENDPOINT.search(url) or _ADDRESS.search(url))["part"]


def with_address(url, new):
    return _with_part(_ENDPOINT if _ENDPOINT.search(url) else _ADDRESS, url, new)


def kubeconfig(url):
    """The file that a Kubernetes URL names, if any."""
    found = _KUBECONFIG.search(url)
    return found and Path(unquote(found["part"]))


def secret(url):
    """The password, the account key, or the token in the kubeconfig."""
    if path := kubeconfig(url):
        return _TOKEN.search(path.read_text())["part"]
    return _SECRET.search(url)["part"]


def with_secret(url, new):
    if path := kubeconfig(url):
        # Beside the original, from where its relative paths start.
        copy = path.with_name(f"{path.name}.{secrets.token_hex(5)}")
        copy.touch(0o600)
        atexit.register(copy.unlink, missing_ok=True)
        copy.write_text(_with_part(_TOKEN, path.read_text(), new))
        return _with_part(_KUBECONFIG, url, quote(str(copy)))
    return _with_part(_SECRET, url, new)


def _with_part(pattern, url, new):
    start, end = pattern.search(url).span("part")
    return url[:start] + new + url[end:]
