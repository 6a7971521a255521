"""The blobs in which `once` keeps its marks."""

import pytest

from support import wait_until

pytestmark = pytest.mark.stores("azure")


def test_marks_that_have_run_out_are_swept_and_other_blobs_stay(connect, container):
    def marks():
        return set(container.list_blob_names(name_starts_with="crosslock~once-"))

    client = connect()
    assert client.once("lasting", 600)(lambda: True)()
    container.upload_blob("crosslock~once-other", "precious")
    staying = marks()
    assert client.once("brief", 1)(lambda: True)()
    assert len(marks() - staying) == 1

    def is_swept():
        # Work that fails starts a sweep, and leaves no mark.
        with pytest.raises(ZeroDivisionError), connect().once("failing", 600):
            raise ZeroDivisionError
        return marks() == staying

    wait_until(is_swept, every=0.5)
