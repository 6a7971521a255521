"""`crosslock doctor` on the stores that are built on compare and swap."""

import contextlib

import pytest

from support.command import Command

SAYS = {
    "kubernetes": [
        "Kubernetes v1.",
        "namespace crosslock",
        "may get, list, watch, create, update and delete",
    ],
    "s3": ["conditional writes and deletes are honoured", "may read, write, delete and list"],
    "etcd": ["etcd 3.", "members", "may read and write"],
    "mongodb": ["MongoDB ", "crosslock.distributed_locks", "fewer than 3 members"],
}


@pytest.mark.stores(*SAYS)
def test_sound_server_passes_and_is_described(store, tmp_path):
    with contextlib.ExitStack() as cleanup:
        done = Command("binary", tmp_path, cleanup)("doctor", "--url", store.url())
    report = " ".join(done.stdout.split())
    assert done.returncode == 0, report + done.stderr
    assert [words for words in SAYS[store.name] if words not in report] == []
