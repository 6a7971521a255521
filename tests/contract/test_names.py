"""Any text is a name, taken exactly, and a released name leaves nothing behind."""

import pytest

import crosslock
from support import LANGUAGES, in_parallel, run_python, unique
from support.contents import COUNTERS, count_entries

from .checks import assert_free, assert_taken

# Each is something that a store, a driver or a path would trim, fold, decode or execute.
AWKWARD = [
    *["key", "key ", " key", "key.", "key\n", "key\t", "key\u00a0", "\ufeffkey"],
    *["./key", "../key", "/key", "key/", "key/.", "key/..", "key/child", "key//child"],
    *["key\\child", "key%2Fchild", "key%252Fchild", "key+child", "key child", "key_child"],
    *["key?x=1", "key#x", "key;x", "key:x", "{key}", "key*", "key%", "[key]", "$(key)", "key.lock"],
    *["'; DROP TABLE locks; --", '"', "\\", "$$", "?", "\x01\x1b[2J\x7f", "\r\nX: y", "CON", "NULL"],
    *[".", "..", "/", " ", "0", "zookeeper", "/zookeeper", "crosslock", "fence"],
    *["\u00e9", "\u65e5\u672c", "\U0001f512", "\U0001f513", "\u0085", "\ue000", "\uffff", "\U0010ffff"],
]
# Pairs that differ only in case or in how an accent is spelled.
FOLDABLE = [("job", "Job"), ("caf\u00e9", "cafe\u0301"), ("stra\u00dfe", "strasse")]


def assert_distinct_locks(client, rival, names):
    holds = [client.lock(name).try_acquire() for name in names]
    assert [name for name, held in zip(names, holds, strict=True) if not held] == []
    for held in holds:
        assert_taken(rival, held.name)
    for held in holds:
        held.release()
        assert_free(rival, held.name)


@pytest.mark.stores(collates=True)
def test_awkward_names_each_work_and_can_be_held_together(store):
    client, rival = store.connect(), store.connect()
    for name in AWKWARD:
        assert_distinct_locks(client, rival, [name])
    with client.lock_all(AWKWARD, timeout=0):
        for name in AWKWARD:
            assert_taken(rival, name)


@pytest.mark.stores(collates=False)
def test_awkward_names_are_distinct_locks(store):
    assert_distinct_locks(store.connect(), store.connect(), AWKWARD)


@pytest.mark.stores(collates=False)
@pytest.mark.slow_except("file", "memory", "redis", "zookeeper", "azure", "s3")
def test_awkward_names_are_distinct_locks_with_nothing_in_front(store):
    client, rival = store.connect(lock_prefix=None), store.connect(lock_prefix=None)
    # These names cannot be made unique, so test runs that share a server take turns.
    with client.lock("the contract's awkward names"):
        assert_distinct_locks(client, rival, AWKWARD)


def test_long_names_that_differ_only_at_the_end_are_distinct_locks(store):
    stem = unique()
    lengths = (63, 64, 65, 192, 193, 255, 256, 1024)
    names = [stem.ljust(length - 1, "x") + end for length in lengths for end in "ab"]
    room = 1024 - len(stem) - 1
    for filler in ("/", "x/", "%", "\u00e9", "\U0001f512"):
        names += [stem + filler * (room // len(filler.encode())) + end for end in "ab"]
    assert_distinct_locks(store.connect(lock_prefix=None), store.connect(lock_prefix=None), names)
    assert_distinct_locks(store.connect(), store.connect(), names[-2:])


def test_names_that_differ_in_case_or_accent_never_have_two_holders(store):
    client, rival = store.connect(), store.connect()
    for pair in FOLDABLE:
        if not store.folds_names:
            assert_distinct_locks(client, rival, pair)
        with client.lock_all(pair, timeout=0):
            for name in pair:
                assert_taken(client, name)
                assert_taken(rival, name)


@pytest.mark.stores(shared=True)
def test_name_is_the_same_lock_in_every_language(store):
    client = store.connect()

    def exclude_each_other(language):
        worker = store.worker(language)
        for awkward in ["./a b/\n", "e\u0301\u00e9", "\U0001f512\uffff", "\u65e5" * 330]:
            name = language + awkward
            with client.lock(name):
                assert not worker.call("try_acquire", name)
            assert worker.call("try_acquire", name)
            assert_taken(client, name)
            worker.call("release", name)

    in_parallel(exclude_each_other, LANGUAGES)


def test_names_and_metadata_past_the_limits_are_refused(store, name):
    client = store.connect()
    for bad in ["", "a\0b", "x" * 1025, "\u00e9" * 513, "\ud800"]:
        with pytest.raises(crosslock.ConfigError):
            client.lock(bad).acquire()
    with pytest.raises(crosslock.ConfigError, match="metadata"):
        client.lock(name, metadata="\u00e9" * 2049).acquire()
    assert_free(client, name)


@pytest.mark.stores(networked=False)
def test_released_names_take_no_room_in_the_process(store):
    program = """
        import os
        import crosslock

        def use(numbers):
            for number in numbers:
                with crosslock.lock(f"{number:0200}"):
                    assert crosslock.lock(f"{number:0200}").try_acquire() is None
            resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
            return resident, len(os.listdir("/proc/self/fd"))

        before, after = use(range(500)), use(range(500, 5500))
        print(after[0] - before[0], after[1] - before[1])
    """
    grown, descriptors = map(int, run_python(program, store.url()).split())
    # The names alone would come to a megabyte.
    assert (grown < 500_000, descriptors) == (True, 0)


@pytest.mark.stores(*COUNTERS, sql=False)
def test_released_names_leave_nothing_in_the_store(store):
    client, rival = store.connect(), store.connect()

    def use(name):
        with client.lock(name) as held:
            assert_taken(rival, name)
            held.fencing_token()

    use("first")
    before = count_entries(store)
    with client.lock("first"):
        assert count_entries(store) > before
    for number in range(20):
        use(f"name-{number}")
    assert count_entries(store) == before
