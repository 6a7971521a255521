"""Edits to a store's URL, or to Azure's connection string."""

import re
from urllib.parse import quote, urlencode

_ADDRESS = re.compile(r"://(?:[^/?;]*@)?(?P<part>[^/?;@]+)")
_SECRET = re.compile(r"(?:://[^/?;:]*:|AccountKey=)(?P<part>(?<==)[^;]+|[^/?@]+(?=@))")


def with_options(url, **options):
    if not options:
        return url
    if not re.match(r"[\w+]+://", url):
        return ";".join([url.rstrip(";"), *(f"{key}={value}" for key, value in options.items())])
    return url + ("&" if "?" in url else "?") + urlencode(options, quote_via=quote)


def address(url):
    """`host:port`."""
    return _ADDRESS.search(url)["part"]


def with_address(url, new):
    return _with_part(_ADDRESS, url, new)


def secret(url):
    """The password or account key."""
    return _SECRET.search(url)["part"]


def with_secret(url, new):
    return _with_part(_SECRET, url, new)


def _with_part(pattern, url, new):
    start, end = pattern.search(url).span("part")
    return url[:start] + new + url[end:]
