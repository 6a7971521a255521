import re

import pytest

from crosslock import StoreError
from support import ROOT


def refusal(client, name="job"):
    """The message of an error that no retry can help."""
    with pytest.raises(StoreError) as raised:
        client.lock(name).acquire()
    assert not raised.value.retryable
    return str(raised.value)


def draw(client, name="job"):
    with client.lock(name) as held:
        return held.fencing_token()


def documented_rights(user="crosslock"):
    """The rules of an `ACL SETUSER` in the manual."""
    page = (ROOT / "docs/stores/redis.md").read_text()
    return re.search(rf"ACL SETUSER {user} on >\w+ ([^`]*)", page)[1].split()


def denials(nodes):
    """What the servers' ACLs have refused to the user `app`."""
    return [log for node in nodes if "\napp\n" in (log := node.command("ACL", "LOG"))]


def await_replicas(primary, count):
    """Waits until `count` replicas have all that was written to `primary` so far."""
    # `WAIT` speaks of its own connection's writes, and this is a key that the primary has the slot of.
    key = primary.command("RANDOMKEY").partition("\0")[0]
    replies = primary.commands(f'SET "{{{key}}}sync" 1 PX 1', f"WAIT {count} 10000")
    assert replies.split() == ["OK", str(count)]
