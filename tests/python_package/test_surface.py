"""Exports, errors, arguments, and what importing costs."""

import copy
import inspect
import math
import pickle
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from multiprocessing import get_context

import pytest

import crosslock
from crosslock import ConfigError, LockError, LockTimeout, SelfDeadlock, StoreError, lock, testing, web
from support import Background

from .helpers import assert_runs_silently

ERRORS = {"LockError", "LockTimeout", "LockLost", "StoreError", "ConfigError", "Unsupported"}
ERRORS |= {"LimitExceeded", "SelfDeadlock"}
TYPES = {"Client", "Lock", "Held", "AsyncHeld", "HeldAll", "AsyncHeldAll", "Holder", "Leases"}
TYPES |= {"ZooKeeper", "ZooKeeperNode", "ZooKeeperTransaction", "Once", "Election"}
WAITING_CALLS = {"instance_id", "holder", "holders", "force_release", "transaction_lock", "clear_once"}
CALLS = {"lock", "lock_all", "semaphore", "leases", *WAITING_CALLS, *(f"{c}_async" for c in WAITING_CALLS)}
CALLS |= {"zookeeper", "once", "elect"}
HOLDING = {"ttl", "lost", "check", "on_lost", "wait_lost", "set_max_hold", "release"}


def public(thing):
    return {name for name in dir(thing) if name[0] != "_" and not inspect.ismodule(getattr(thing, name))}


def test_package_exports_exactly_its_api():
    assert set(crosslock.__all__) == public(crosslock) == {*ERRORS, *TYPES, *CALLS, "connect", "configure"}
    assert set(testing.__all__) == {"hold", "lose", "Server", "Proxy"}
    assert set(web.__all__) == {"ASGIMiddleware", "WSGIMiddleware"}


def test_classes_have_exactly_their_api():
    assert public(crosslock.Client) == {*CALLS, "close", "close_async"}
    assert public(crosslock.Lock) == {"acquire", "try_acquire", "acquire_async", "try_acquire_async"}
    assert (
        public(crosslock.Held) == public(crosslock.AsyncHeld) == {*HOLDING, "name", "slot", "fencing_token"}
    )
    assert public(crosslock.HeldAll) == public(crosslock.AsyncHeldAll) == {*HOLDING, "names"}


def test_everything_public_has_a_docstring():
    things = [getattr(module, name) for module in (crosslock, testing, web) for name in module.__all__]
    things += [
        getattr(kind, name)
        for kind in map(vars(crosslock).get, TYPES - {"Holder", "ZooKeeperNode"})
        for name in public(kind)
    ]
    assert [thing for thing in things if not thing.__doc__] == []


def test_import_loads_nothing_heavy_and_starts_nothing():
    assert_runs_silently("""
        import os, sys
        before = set(sys.modules)
        import crosslock
        loaded = {name.split(".")[0] for name in set(sys.modules) - before}
        assert loaded - sys.stdlib_module_names == {"crosslock"}, loaded
        assert not loaded & {"asyncio", "ssl", "socket", "multiprocessing", "subprocess", "json"}, loaded
        assert len(os.listdir("/proc/self/task")) == 1
    """)


def test_errors_are_also_the_standard_ones():
    assert all(issubclass(getattr(crosslock, name), LockError) for name in ERRORS)
    assert issubclass(LockTimeout, TimeoutError)
    assert issubclass(ConfigError, ValueError)
    assert not issubclass(StoreError, TimeoutError)
    assert not issubclass(SelfDeadlock, TimeoutError)


@pytest.mark.parametrize("kind_name", sorted(ERRORS))
def test_error_survives_pickling_and_copying(kind_name):
    fields = {"name": "é", **({"retryable": True} if kind_name == "StoreError" else {})}
    error = getattr(crosslock, kind_name)("it failed", **fields)
    for twin in (pickle.loads(pickle.dumps(error)), copy.deepcopy(error)):
        assert (type(twin), str(twin), vars(twin)) == (type(error), "it failed", fields)


def test_error_crosses_a_process_pool(tmp_path):
    url = tmp_path.as_uri()
    with crosslock.connect(url) as client, client.lock("job"):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            source = f"import crosslock; crosslock.connect({url!r}).lock('job', timeout=0).acquire()"
            error = pool.submit(exec, source).exception(60)
    assert (type(error), error.name) == (LockTimeout, "job")


@pytest.mark.parametrize(
    "make",
    [lock, lambda name, **options: crosslock.lock_all(iter([name]), **options)],
    ids=["lock", "lock_all"],
)
def test_lock_on_the_default_store_pickles_with_its_options(make):
    original = make("job", timeout=0, ttl=timedelta(seconds=5))
    with pickle.loads(pickle.dumps(original)) as held:
        assert held.ttl == 5
        with pytest.raises(LockTimeout):
            copy.deepcopy(original).acquire()


def test_what_belongs_to_one_process_says_what_to_do_instead_of_pickling(client):
    with lock("job") as held:
        remedies = {client: "connect", client.lock("job"): "connect", held: "lease"}
        for thing, remedy in {**remedies, crosslock.leases("owner", 5): "same owner"}.items():
            with pytest.raises(TypeError, match=remedy):
                pickle.dumps(thing)


def test_durations_may_be_timedeltas():
    with lock("job", timeout=timedelta(0), ttl=timedelta(seconds=2.5), max_hold=timedelta(days=1)) as held:
        assert held.ttl == 2.5
        with pytest.raises(LockTimeout):
            lock("job", timeout=timedelta(milliseconds=20)).acquire()
        assert held.wait_lost(timedelta(milliseconds=20)) is False
        held.set_max_hold(timedelta(hours=1))


@pytest.mark.parametrize("for_ever", [None, math.inf, timedelta.max, 1e300, 10**30])
def test_huge_durations_mean_for_ever(for_ever):
    with testing.hold("job"):
        waiter = Background(lock("job", timeout=for_ever, max_hold=for_ever).acquire)
        assert lock("job").try_acquire() is None
    with waiter.result() as held:
        held.set_max_hold(for_ever)
        ended = Background(held.wait_lost, for_ever)
    assert ended.result() is False


@pytest.mark.parametrize("value", [math.nan, -1, timedelta(seconds=-1), "5", True, [1], 1j])
def test_unusable_duration_is_refused_where_it_is_given(value):
    for option in ("timeout", "ttl", "max_hold"):
        with pytest.raises(ConfigError, match=option):
            lock("job", **{option: value})
    with lock("job") as held:
        with pytest.raises(ConfigError, match="timeout"):
            held.wait_lost(value)
        with pytest.raises(ConfigError, match="max_hold"):
            held.set_max_hold(value)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: lock(42), "must be a str, not int"),
        (lambda: lock(None), "must be a str, not NoneType"),
        (lambda: lock(b"job"), "must be a str, not bytes"),
        (lambda: lock("\ud800"), "surrogates"),
        (lambda: lock("job", metadata={"a": 1}), "metadata must be a str"),
        (lambda: crosslock.lock_all("job"), "list of names"),
        (lambda: crosslock.lock_all(["job", 1]), "must be a str"),
        (lambda: crosslock.semaphore("job", 1.5), "limit"),
        (lambda: crosslock.semaphore("job", True), "limit"),
        (lambda: crosslock.holder(42), "must be a str"),
        (lambda: crosslock.connect(b"memory://"), "must be a str"),
    ],
)
def test_argument_of_the_wrong_type_is_a_config_error(call, cause):
    with pytest.raises(ConfigError, match=cause):
        call()


def test_repr_tells_the_name_and_the_state():
    assert repr(lock("a\nb")) == "<crosslock.lock 'a\\nb'>"
    with lock("job") as held:
        assert repr(held) == "<crosslock.Held 'job' held>"
    assert repr(held) == "<crosslock.Held 'job' released>"
