import pytest

from crosslock import StoreError


def refusal(client, name="job"):
    """The message of an error that no retry can help."""
    with pytest.raises(StoreError) as raised:
        client.lock(name).acquire()
    assert not raised.value.retryable
    return str(raised.value)


def draw(client, name="job"):
    with client.lock(name) as held:
        return held.fencing_token()
